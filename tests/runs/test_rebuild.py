import hashlib

from orchestrator.store import layout
from tests.support.installers import INSTALLERS
from tests.support.nights import COMPILE_ERROR, Project, commit, git, job, labelled_variants

RUN = ("run", "--date", "2026-03-01")
MARK = "import core.facts; print(core.facts.FACTS['mark'])"
BOTH = ["cpu", "xpu"]

pytestmark = labelled_variants


def published_files(store):
    keys = (entry.key for entry in store.list(layout.FILES) if entry.key.endswith(".whl"))
    return {key: hashlib.sha256(store.get(key).data).hexdigest() for key in keys}


def branch(source, name, files):
    git(source, "checkout", "--quiet", "-b", name)
    sha = commit(source, files)
    git(source, "checkout", "--quiet", "main")
    return sha


def test_installers_choose_a_replacement_made_from_the_nights_source(tmp_path, store):
    project = Project(tmp_path / "site", store)
    source = project.add("core", variants=BOTH, more='MARK = "old"')
    project.call(*RUN)
    project.call("run", "--date", "2026-03-02", "--plan-only", "--force")
    before = published_files(store)
    commit(source, {"broken": "a later commit"})
    project.recipe("core", variants=BOTH, more='MARK = "new"')

    jobs = project.jobs("rebuild", "core/*-xpu", "--date", "2026-03-01", "--reason", "bad image")

    entry = jobs[job("core", "xpu")]
    assert entry["wheel"] == "core-1.0.1.dev20260301+xpu-1-py3-none-any.whl"
    assert entry["rebuilds"][0]["reason"] == "bad image"
    assert entry["rebuilds"][0]["by"]
    for installer in INSTALLERS:
        for requirement in ("core", "core==1.0.1.dev20260301"):
            assert (
                project.install(requirement, installer=installer, variant="xpu").run(MARK) == "new"
            )
    assert project.install("core").run(MARK) == "old"
    assert before.items() < published_files(store).items()


def test_blocked_jobs_follow_by_themselves(pair):
    pair.fail("core-xpu")
    pair.call(*RUN, code=1)
    pair.mend("core-xpu")

    foreseen = pair.states("rebuild", "core/*-xpu", "--dry-run")
    assert list(foreseen) == [job("core", "xpu"), job("app", "xpu")]
    assert len(pair.builds()) == 3

    jobs = pair.jobs("rebuild", "--failed")
    assert jobs[job("core", "xpu")]["wheel"] == "core-1.0.1.dev20260301+xpu-py3-none-any.whl"
    assert pair.builds()[3:] == ["core-xpu", "app-xpu"]
    assert pair.install("app", variant="xpu", channel="complete").versions()
    assert "Nothing to rebuild" in pair.call("rebuild", "--failed").stdout


def test_built_dependents_are_redone_only_on_request(pair):
    pair.call(*RUN)

    pair.call("rebuild", "core/*-cpu")
    jobs = pair.jobs("rebuild", "core/*-cpu", "--dependents")

    assert pair.builds()[4:] == ["core-cpu", "core-cpu", "app-cpu"]
    assert "+cpu-2-" in jobs[job("core")]["wheel"]
    assert "+cpu-1-" in jobs[job("app")]["wheel"]


def test_a_failed_rebuild_leaves_the_old_wheel_alone(project):
    project.add("core")
    wheel = project.jobs(*RUN)[job("core")]["wheel"]
    project.fail("core-cpu")

    entry = project.jobs("rebuild", "core/*", code=1)[job("core")]

    assert (entry["state"], entry["wheel"]) == ("published", wheel)
    assert COMPILE_ERROR in entry["reason"]
    assert project.install("core").versions()


def test_a_rebuild_works_while_the_night_is_still_running(pair):
    pair.fail("core-cpu")
    pair.hold("core-xpu")
    with pair.started(*RUN, "--slots", "2") as night:
        night.wait_for("blocked")
        pair.mend("core-cpu")
        assert pair.states("rebuild", "--failed")[job("app")] == "published"
        pair.release("core-xpu")
        night.finish()

    assert sorted(pair.builds()) == ["app-cpu", "app-xpu", "core-cpu", "core-cpu", "core-xpu"]


def test_a_corrected_kind_applies_to_a_night_without_wheels(project):
    project.add("core", more='[[override]]\nselect = "*"\nbuild.kind = "native"')
    assert "build.kind" in project.jobs(*RUN, code=1)[job("core")]["reason"]
    project.recipe("core")

    assert project.states("rebuild", "--failed") == {job("core"): "published"}


def test_a_respin_switches_every_target_and_the_dependents(pair):
    pair.call(*RUN)
    sha = branch(pair.folder / "sources/core", "fix", {"core/fix.py": "FIXED = True"})

    jobs = pair.jobs("rebuild", "core/*-cpu", "--ref", "fix")

    assert all("-1-py3" in entry["wheel"] for entry in jobs.values())
    assert jobs[job("core", "xpu")]["commit"] == sha
    assert (
        pair.install("app", variant="xpu").run("import core.fix; print(core.fix.FIXED)") == "True"
    )

    pair.call("rebuild", "core/*-xpu")
    assert (
        pair.install("app", variant="xpu").run("import core.fix; print(core.fix.FIXED)") == "True"
    )


def test_a_respin_with_one_failure_lists_nothing(pair):
    before = pair.jobs(*RUN)
    files = published_files(pair.store)
    branch(pair.folder / "sources/core", "fix", {"core/fix.py": ""})
    pair.fail("app-xpu")

    done = pair.call("rebuild", "core", "--ref", "fix", code=1)

    assert f"{job('app', 'xpu')} got no wheel" in done.stderr
    assert published_files(pair.store) == files
    for name, entry in pair.jobs("status").items():
        assert (entry["wheel"], entry["commit"]) == (before[name]["wheel"], before[name]["commit"])


def test_a_respin_that_changes_the_dependencies_is_refused(project):
    source = project.add("core")
    project.call(*RUN)
    files = published_files(project.store)
    needing = (
        (source / "pyproject.toml")
        .read_text()
        .replace("cies = []", """cies = ["x; os_name == 'z'"]""")
    )
    branch(source, "fix", {"pyproject.toml": needing})

    done = project.call("rebuild", "core", "--ref", "fix", code=1)

    assert "dependency metadata" in done.stderr
    assert published_files(project.store) == files


def test_a_killed_respin_is_finished_by_the_next_run(pair):
    pair.call(*RUN)
    files = published_files(pair.store)
    branch(pair.folder / "sources/core", "fix", {"core/fix.py": ""})
    pair.hold("app-xpu")
    with pair.started("rebuild", "core", "--ref", "fix") as respin:
        pair.pid_of("app-xpu")
        respin.kill()
    assert published_files(pair.store) == files
    pair.release("app-xpu")

    assert all("-1-py3" in entry["wheel"] for entry in pair.jobs(*RUN).values())


def test_wrong_requests_are_refused_before_anything_changes(pair):
    assert "no night has run" in pair.call("rebuild", "--failed", code=2).stderr
    pair.call(*RUN, "--plan-only")

    for arguments, message in [
        ((), "name the jobs"),
        (("cor/*",), "matches no job"),
        (("*", "--ref", "main"), "takes one recipe"),
        (("core", "--ref", "nope"), "no branch, tag or commit 'nope'"),
        (("--failed", "--date", "2026-02-01"), "no night ran on 2026-02-01"),
    ]:
        assert message in pair.call("rebuild", *arguments, code=2).stderr
    assert not list(pair.store.list(layout.RECORDS))


def test_an_interrupted_rebuild_of_the_failed_is_finished_by_the_same_command(project):
    project.add("core")
    project.fail("core-cpu")
    project.call(*RUN, code=1)
    project.mend("core-cpu")
    project.hold("core-cpu")
    with project.started("rebuild", "--failed") as first:
        project.pid_of("core-cpu")
        first.kill()
    project.release("core-cpu")

    assert project.states("rebuild", "--failed") == {job("core"): "published"}


def test_a_refused_respin_leaves_a_staged_wheel_staged(project):
    source = project.add("core")
    wheel = project.jobs(*RUN, "--no-publish")[job("core")]["wheel"]
    branch(source, "bad", {"broken": COMPILE_ERROR})

    project.call("rebuild", "core", "--ref", "bad", code=1)

    assert project.jobs(*RUN)[job("core")]["wheel"] == wheel
    assert len(project.builds()) == 2


def test_respins_of_unrelated_recipes_do_not_disturb_each_other(project):
    for name in ("one", "two"):
        project.add(name)
    project.call(*RUN)
    for name in ("one", "two"):
        project.call("rebuild", name, "--ref", "main", "--plan-only")

    assert all("-1-py3" in entry["wheel"] for entry in project.jobs(*RUN).values())


def test_a_machine_that_cannot_do_a_rebuild_leaves_it_to_one_that_can(project):
    project.add("core")
    project.call(*RUN)
    project.call("rebuild", "core/*", "--plan-only")
    project.site("pools.none.select = []")
    assert project.states(*RUN) == {job("core"): "pending"}

    project.site("")
    project.fail("core-cpu")
    project.call(*RUN, "--only", "core/*", "--no-publish", code=1)
