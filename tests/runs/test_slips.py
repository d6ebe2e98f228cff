"""A wrong date, another site's recipes, a renamed recipe, and one job that takes too much."""

import json
import os
import subprocess
from datetime import timedelta

import pytest

from orchestrator.config.site import Site
from orchestrator.index.fsck.check import fsck
from orchestrator.index.journal import read_catalog
from orchestrator.model.base import now
from orchestrator.model.run_id import RunId
from orchestrator.runs.cancel import discard
from orchestrator.runs.coordinator import Coordinator
from orchestrator.store import layout, runs
from tests.support.cli import COMMAND
from tests.support.faults import Crash, Watched
from tests.support.index import assert_installable, listed, pinned
from tests.support.nights import Project, commit, job, labelled_variants, posix_only
from tests.support.projects import write_files


def day(offset):
    return str(now().date() + timedelta(days=offset))


def version(offset):
    return f"1.0.1.dev{day(offset).replace('-', '')}"


def live(project, name="core"):
    return [file.version for file in read_catalog(project.store, name).files if file.live]


def front(project):
    return json.loads(project.store.get("status/night.json").data)


@pytest.fixture
def mistyped(project, listener):
    """Yesterday's night, and one a month ahead in which `core` and so `app` are new."""
    core = project.add("core")
    project.add("app", needs=["core"])
    project.add("still")
    project.site(
        f'alerts.urls = "{listener.webhook}"\nretention.max-age = "14d"\nreuse.max-age = "60d"'
    )
    project.call("run", "--date", day(-1))
    commit(core, {"core/news.py": ""})
    assert "discard --date" in project.call("run", "--date", day(31)).stderr
    return project


def test_a_future_night_prunes_nothing_and_hides_nothing(mistyped, listener):
    assert live(mistyped) == [version(-1), version(31)]
    assert len(runs.run_ids(mistyped.store)) == 2
    assert front(mistyped)["night"] == day(-1)
    assert f"discard --date {day(31)}" in front(mistyped)["notes"][0]
    assert day(-1) in mistyped.store.get("constraints/latest/cpu.txt").data.decode()
    assert listener.titles == ["a night in the future"]
    assert day(-1) in mistyped.call("rebuild", "core/*", "--dry-run").stdout
    mistyped.call("prune", "--max-nights", "1")
    assert live(mistyped) == [version(-1), version(31)]

    mistyped.fail("core-cpu")
    mistyped.call("run", code=1)
    status = mistyped.call("status", code=1).stdout
    assert f"Night {day(0)}" in status
    assert "lies in the future" in status
    assert listener.titles[1:] == ["2 newly broken"]


def test_discard_takes_the_run_back_and_keeps_its_names(mistyped):
    wrong = ("--date", day(31))
    leaving = [f"{name}-{version(31)}-py3-none-any.whl" for name in ("app", "core")]
    assert (
        json.loads(mistyped.call("discard", *wrong, "--dry-run", "--json").stdout)["unlisted"]
        == leaving
    )
    assert live(mistyped) == [version(-1), version(31)]
    mistyped.call("hold", f"app=={version(31)}")
    assert "is held" in mistyped.call("discard", *wrong, code=1).stderr
    mistyped.call("hold", f"app=={version(31)}", "--release")

    mistyped.call("discard", *wrong, "--reason", "a typo")

    assert mistyped.install("app").versions() == dict.fromkeys(("app", "core"), version(-1))
    assert [entry.key for entry in mistyped.store.list("") if day(31) in entry.key] == []
    assert front(mistyped)["notes"] == []
    assert str(read_catalog(mistyped.store, "still").files[0].used) == day(-1)
    assert "Sound" in mistyped.call("fsck").stdout
    assert "no night ran" in mistyped.call("discard", *wrong, code=2).stderr
    again = mistyped.jobs("run", *wrong)[job("core")]
    assert (again["build_number"], again["attempts"]) == (1, 1)


def test_discard_survives_a_kill_at_any_write(mistyped):
    """Each try gets one write further than the last, on whatever that one left."""
    for allowed in range(1, 200):
        writes = iter(range(allowed))

        def die(verb, key, writes=writes):
            if verb in Watched.WRITES and next(writes, None) is None:
                raise Crash

        try:
            dying = Coordinator(store=Watched(mistyped.store, die), site=Site())
            discard(dying, RunId.parse(day(31)), "", force=False, dry_run=False)
            break
        except Crash:
            assert_installable(mistyped.store)
    assert live(mistyped) == live(mistyped, "app") == [version(-1)]
    assert [entry.key for entry in mistyped.store.list("") if day(31) in entry.key] == []
    assert fsck(mistyped.store).problems == []


def test_discarding_the_latest_night_brings_back_what_it_replaced(project):
    project.add("core")
    project.call("run", "--date", day(-1))
    project.call("run")
    project.call("rebuild", "core/*")
    project.call("discard", "--date", day(0))

    [file] = [file for file in read_catalog(project.store, "core").files if file.live]
    assert (file.name.build, front(project)["night"]) == ((), day(-1))
    project.call("discard", "--date", day(-1))
    assert not project.install("core", ok=False).ok
    assert not [*project.store.list(layout.STATUS), *project.store.list(layout.CONSTRAINTS)]


@pytest.mark.parametrize("yanked", ["core", "app"])
def test_discard_brings_back_no_wheel_that_was_yanked_since_or_lost_its_need(project, yanked):
    project.add("core")
    project.add("app", needs=["core"])
    wheel = project.jobs("run", "--date", day(-1))[job(yanked)]["wheel"]
    project.call("run")
    project.call("rebuild", "app")
    project.call("yank", wheel, "--reason", "wrong results")
    project.call("discard", "--date", day(0))

    assert live(project, "app") == []
    assert fsck(project.store).problems == []
    project.call("yank", "--undo", wheel)
    assert project.install("app").versions() == dict.fromkeys(("app", "core"), version(-1))


def test_discard_takes_wheels_that_a_later_night_reuses_only_by_force(project):
    project.add("core")
    for offset in (-1, 0):
        project.call("run", "--date", day(offset))

    said = project.call("discard", "--date", day(-1), code=1).stderr
    assert "reuse" in said
    assert "--force" in said
    assert live(project) == [version(-1)]
    project.call("discard", "--date", day(-1), "--force")
    assert live(project) == []


def test_a_running_night_is_not_discarded(project):
    project.add("core")
    project.hold("core-cpu")
    with project.started("run"):
        project.pid_of("core-cpu")
        assert "nightwheel cancel" in project.call("discard", "--date", day(0), code=1).stderr


def test_a_distant_date_needs_force_and_a_past_one_warns(project):
    project.add("core")
    assert "today's source" in project.call("run", "--date", day(-30), "--plan-only").stderr
    far = ("run", "--date", day(365), "--plan-only")
    assert "add --force" in project.call(*far, code=2).stderr
    assert len(runs.run_ids(project.store)) == 1
    project.call(*far, "--force")
    assert project.jobs("run", "--only", "core/*")[job("core")]["version"] == version(-30)


def at_a_terminal(project, answer, *arguments):
    """The exit code, and what the person saw."""
    person, terminal = os.openpty()
    os.write(person, answer)
    done = subprocess.run(
        [*COMMAND, *arguments],
        cwd=project.folder,
        stdin=terminal,
        stderr=terminal,
        stdout=subprocess.PIPE,
        check=False,
    )
    said = os.read(person, 10_000).decode()
    for descriptor in (person, terminal):
        os.close(descriptor)
    return done.returncode, said


@posix_only
@pytest.mark.parametrize(("answer", "code"), [(b"\n", 1), (b"y\n", 0)])
def test_a_terminal_asks_about_a_future_date(project, answer, code):
    project.add("core")

    ended, said = at_a_terminal(project, answer, "run", "--date", day(3), "--plan-only")

    assert f"Build {day(3)}?" in said
    assert (ended, len(runs.run_ids(project.store))) == (code, 1 - code)


@posix_only
@pytest.mark.parametrize(("answer", "code"), [(b"\n", 1), (b"y\n", 0)])
def test_a_terminal_asks_before_a_discard_takes_a_reused_wheel(project, answer, code):
    project.add("core")
    for offset in (-1, 0):
        project.call("run", "--date", day(offset))

    ended, said = at_a_terminal(project, answer, "discard", "--date", day(-1))

    assert f"Discard {day(-1)} with them?" in said
    assert (ended, len(live(project))) == (code, code)


def test_a_second_site_on_the_store_is_refused(project, tmp_path):
    project.add("alpha")
    (project.recipes / "alpha.toml").rename(project.recipes / "core.toml")
    project.call("run", "--date", day(-1))
    second = Project(tmp_path / "second", project.store)
    second.add("beta")
    (second.recipes / "beta.toml").rename(second.recipes / "core.toml")

    for command in (["run", "--date", day(-1)], ["run"], ["rebuild", "core/*"], ["prune"]):
        said = second.call(*command, code=2).stderr
        assert "builds alpha (from ../sources/alpha)" in said
        assert f"{second.recipes.resolve()} build beta" in said
    assert second.states("run", "--adopt-store") == {job("core"): "published"}
    second.call("run")
    assert "builds beta" in project.call("prune", code=2).stderr


def test_commit_runs_of_a_recipe_that_is_gone_do_not_make_the_store_anothers(project):
    project.add("core")
    other = project.add("other")
    project.call("run", "--date", day(-1), "--plan-only")
    commit(other)
    project.call("run", "--commit", "other=main", "--plan-only")
    (project.recipes / "other.toml").unlink()

    assert project.states("run", "--date", day(0)) == {job("core"): "published"}


def test_a_recipe_that_is_renamed_during_a_night_is_still_the_same(project):
    project.add("core")
    project.fail("core-cpu")
    project.call("run", code=1)
    project.mend("core-cpu")
    project.recipe("core", more='MARK = "mended"')
    (project.recipes / "core.toml").rename(project.recipes / "renamed.toml")

    assert project.states("run", code=1) == {job("core"): "failed"}
    assert project.states("rebuild", "--failed") == {job("core"): "published"}
    assert "mended" in project.install("core").run("from core.facts import *; print(FACTS)")
    assert project.states("run") == {job("core"): "published"}


def test_cancel_takes_a_deleted_recipe_out_of_the_night(project):
    for name in ("core", "gone", "other"):
        project.add(name)
    project.add("app", needs=["gone"])
    for name in ("gone", "other"):
        project.fail(f"{name}-cpu")
    project.call("run", code=1)
    for name in ("gone", "app"):
        (project.recipes / f"{name}.toml").unlink()

    assert "nightwheel cancel 'gone/*'" in project.call("run", code=1).stderr
    project.call("cancel", "gone/*", "other/*")
    assert project.states("status", code=1) == {job("core"): "published", job("other"): "failed"}
    project.mend("other-cpu")
    project.call("rebuild", "--failed")
    assert front(project)["complete"]


@posix_only
def test_a_build_that_prints_without_end_fails_at_once(project):
    endless = 'before = "echo first words; yes again"\nmax-log = "100kB"'
    project.add("core", more=f'[[override]]\nselect = "*"\n[override.build]\n{endless}')

    entry = project.jobs("run", code=1)[job("core")]

    assert (entry["state"], entry["attempts"]) == ("failed", 1)
    assert "build.max-log" in entry["reason"]
    log = project.call("logs", "core/*").stdout
    assert len(log) < 101_000
    assert log.index("first words\n") < log.index("bytes are left out") < log.rindex("again\n")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("".join(f"k{n} = 1\n" for n in range(20_000)), "20,000 mistakes"),
        ("a" + ".a" * 20_000 + " = 1", "more than 64 parts"),
        ('x = { "a b"' + ' . "a b"' * 5000 + " = 1 }", "more than 64 parts"),
        ('build.timeout = "99999999999999999999d"', "is too long"),
        ("build.timeout = inf", "is not a duration"),
        (f'verify.max-size = "{"9" * 400}GB"', "is not a size"),
    ],
    ids=["keys", "dots", "quoted dots", "duration", "infinity", "size"],
)
def test_a_recipe_past_a_limit_is_refused(project, text, said):
    write_files(project.recipes, {"core.toml": text})
    assert said in project.call("matrix", code=2).stderr


@posix_only
def test_a_reason_that_is_not_text_is_refused(project):
    project.add("core")
    for command in ("rebuild", "cancel"):
        said = project.call(command, "core/*", "--reason", os.fsdecode(b"caf\xe9"), code=2).stderr
        assert "not UTF-8" in said


def test_a_discard_brings_back_no_wheel_of_yanked_inputs(project):
    project.add("core")
    for day in ("2026-03-01", "2026-03-02"):
        project.call("run", "--date", day)
    project.call("rebuild", "core")
    project.call("yank", "core==1.0.1.dev20260301", "--reason", "wrong results")

    project.call("discard", "--date", "2026-03-02")

    assert list(listed(project.store).values()) == ["wrong results"]
    assert project.states("run", "--date", "2026-03-03", code=1) == {job("core"): "failed"}


@labelled_variants
def test_a_version_stays_complete_when_the_run_that_added_a_target_is_discarded(project):
    project.add("core", variants=["cpu"])
    project.call("run", "--date", "2026-03-01")
    project.recipe("core", variants=["cpu", "xpu"])
    project.call("run", "--date", "2026-03-02")

    project.call("discard", "--date", "2026-03-02")

    assert len(listed(project.store, index="complete/cpu")) == 1
    assert pinned(project.store) == ["core==1.0.1.dev20260301"]
