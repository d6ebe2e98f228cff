"""What is called good installs: after yanks, prunes and respins, and on every target."""

import json

import pytest

from orchestrator.model.target import Platform, Python
from orchestrator.store.base import delete_below
from orchestrator.system.interpreters import find_interpreters
from tests.support.nights import COMPILE_ERROR, HERE, commit, git, job, labelled_variants
from tests.support.picker import picked
from tests.support.projects import quick_project, write_files
from tests.support.tools import missing

pytestmark = labelled_variants


def night(number):
    return "--date", f"2026-03-{number:02}"


def public(project, key):
    return project.store.get(f"status/{key}").data.decode()


def offered(project, page="index.html"):
    return picked(public(project, page), "core")


def installable(project, *command, **options):
    return {
        name for name, entry in project.jobs(*command, **options).items() if entry["installable"]
    }


XPU = {job("core", "xpu"), job("app", "xpu")}


def test_a_yank_is_red_everywhere_until_a_rebuild_brings_back_what_fell_with_it(pair, listener):
    pair.site(f'alerts.urls = "{listener.webhook}"')
    pair.call("run", *night(1))
    commit(pair.folder / "sources/core", {"core/news.py": ""})
    wheel = pair.jobs("run", *night(2))[job("core")]["wheel"]
    pair.call("yank", wheel, "--reason", "wrong results")

    status = json.loads(pair.call("status", "--json", "--alert", code=1).stdout)
    assert set(status["withdrawn"]) == {job("core"), job("app")}
    assert {entry["id"] for entry in status["jobs"] if entry["installable"]} == XPU
    [group] = status["groups"]
    assert (group["verdict"], group["blocked"]) == ("yanked", [job("app")])
    assert group["cause"].endswith("wrong results")
    assert "2 of 4 required targets yanked" in public(pair, "index.html")
    assert "2 broken" in public(pair, "badge.svg")
    assert "2 newly broken" in listener.titles[0]
    assert "core-1.0.1.dev20260301%2Bcpu-" in offered(pair)["pip"]
    assert "wrong results" in offered(pair)["note"]
    asked = pair.call("check", "core==1.0.1.dev20260302", "--store", pair.store.location, code=None)
    assert "wrong results" in asked.stdout

    pair.call("run", *night(2), code=1)
    pair.call("rebuild", "--failed")
    assert len(pair.builds()) == 8
    pair.call("rebuild", job("core"))
    assert sorted(pair.builds()[8:]) == ["app-cpu", "core-cpu"]
    assert json.loads(public(pair, "night.json"))["complete"]
    assert pair.install("app", installer="pip").versions()["app"] == "1.0.1.dev20260302+cpu"


@pytest.mark.parametrize(
    "site", ["", "reuse.max-age = 0\nretention = { max-nights = 1, grace = 0 }"]
)
def test_a_yanked_wheel_stays_withdrawn_until_its_source_changes(pair, site):
    pair.site(site)
    pair.call("yank", pair.jobs("run", *night(1))[job("core")]["wheel"], "--reason", "crashes")

    for number in (2, 3, 4):
        jobs = pair.jobs("run", *night(number), code=1)
        assert {name for name, entry in jobs.items() if entry["installable"]} == XPU
        assert "crashes" in jobs[job("core")]["reason"]
        assert jobs[job("core")]["last_good"] is None
    assert [build for build in pair.builds() if "cpu" in build] == ["core-cpu", "app-cpu"]
    assert "pip" not in offered(pair)

    commit(pair.folder / "sources/app", {"app/news.py": ""})
    assert pair.states("run", *night(5), code=1)[job("app")] == "blocked"
    commit(pair.folder / "sources/core", {"core/mended.py": ""})
    assert len(installable(pair, "run", *night(6))) == 4


def test_yank_takes_files_versions_and_jobs_and_undoes_them_the_same_way(pair):
    wheels = {name: entry["wheel"] for name, entry in pair.jobs("run", *night(1)).items()}
    pair.call("run", *night(2))
    cases = {
        (wheels[job("core")], wheels[job("app")]): XPU,
        ("core==1.0.1.dev20260301",): set(),
        ("*-cpu", *night(2)): XPU,
        ("app", *night(1)): {job("core"), job("core", "xpu")},
    }
    for what, left in cases.items():
        said = json.loads(pair.call("yank", *what, "--dry-run", "--json").stdout)["yanked"]
        assert sorted(said) == sorted(wheels[name] for name in wheels.keys() - left)
        assert json.loads(public(pair, "night.json"))["complete"]
        pair.call("yank", *what)
        shown = json.loads(public(pair, "nights/2026-03-01/night.json"))["jobs"]
        assert {entry["id"] for entry in shown if entry["installable"]} == left
        pair.call("yank", "--undo", *what)
        assert json.loads(public(pair, "night.json"))["complete"]
    for wrong in (("core",), (wheels[job("core")], "core==9"), ("nothing/*", *night(1))):
        pair.call("yank", *wrong, code=2)
    assert len(installable(pair, "status")) == 4


def test_a_pruned_night_offers_and_links_nothing(project):
    source = project.add("core")
    project.call("run", *night(1))
    commit(source, {"core/news.py": ""})
    project.call("run", *night(2))
    first = "nights/2026-03-01/"

    project.call("prune", *night(2), "--max-nights", "1")
    assert "Pruned: 0 of 1" in public(project, f"{first}index.html")
    assert "pip" not in offered(project, page=f"{first}index.html")
    assert "files/" not in public(project, f"{first}recipes/core.html")
    assert installable(project, "status", *night(1)) == set()

    project.call("prune", "--grace", "0")
    assert "no longer shown" in public(project, f"{first}index.html")
    assert not project.store.stat(f"status/{first}recipes/core.html")


@pytest.fixture
def pythons():
    """The oldest Python here, and the newest."""
    found = [python for python in find_interpreters() if not python.free_threaded]
    if len(found) < 2:
        missing("a second Python is not installed")
    return found[0], found[-1]


def recipe(project, name, pythons, kind, more="", **source):
    quick_project(project.folder / name, name, native=kind != "pure", **source)
    matrix = f"matrix.python = {json.dumps(list(map(str, pythons)))}"
    text = f'source.path = "../{name}"\n{matrix}\nbuild.kind = "{kind}"\n{more}'
    write_files(project.recipes, {f"{name}.toml": text})
    return [f"{name}/{python.tag}-{Platform.host()}-cpu" for python in pythons]


def test_a_pure_wheel_is_blocked_where_its_need_failed(project, pythons):
    _, new = pythons
    breaks = f'if sys.version_info[1] == {new.minor}: sys.exit("{COMPILE_ERROR}")'
    spare = f'matrix.experimental = "{new.tag}-*"'
    recipe(project, "core", pythons, "native", spare, script=breaks)
    first, second = recipe(project, "app", pythons, "pure", 'needs = "core"', dependencies=["core"])

    jobs = project.jobs("run", code=1)
    assert (jobs[first]["state"], jobs[first]["installable"]) == ("published", True)
    assert [jobs[second][key] for key in ("state", "installable", "tested")] == [
        "blocked",
        False,
        None,
    ]
    assert not project.install("app", channel="complete", ok=False).ok

    recipe(project, "core", pythons, "native", spare)
    jobs = project.jobs("rebuild", "core", "--fresh-source")
    assert (jobs[second]["installable"], jobs[second]["tested"]) == (True, "run")
    assert project.install("app", python=find_interpreters()[new], channel="complete").ok


@pytest.mark.parametrize("required", [True, False])
def test_a_shared_wheel_is_imported_on_each_python_that_is_here(project, pythons, required):
    old, new = pythons
    files = {
        "core/__init__.py": f"import sys\nif sys.version_info[1] == {new.minor}: import removed"
    }
    more = f'matrix.experimental = "{new.tag}-*"' * (not required)
    first, second, absent = recipe(
        project, "core", [*pythons, Python(30)], "pure", more, files=files
    )

    jobs = project.jobs("run", code=int(required))

    assert "No module named 'removed'" in jobs[second]["reason"]
    assert (jobs[second]["state"], jobs[second]["installable"]) == ("failed", False)
    assert project.install("core", python=find_interpreters()[old], ok=not required)
    if not required:
        assert [jobs[name]["tested"] for name in (first, absent)] == ["run", "inspected"]


def test_two_recipes_of_one_project_share_a_version(project):
    project.add("core", variants=["cpu"])
    other = (project.recipes / "core.toml").read_text().replace('["cpu"]', '["xpu"]')
    write_files(project.recipes, {"other.toml": other})
    project.call("run", *night(1))
    write_files(project.recipes, {"other.toml": other + 'MARK = "changed"'})

    jobs = project.jobs("run", *night(2))

    assert {entry["version"].partition("+")[0] for entry in jobs.values()} == {"1.0.1.dev20260302"}
    assert project.install("core", variant="xpu", channel="complete").versions() == {
        "core": "1.0.1.dev20260302+xpu"
    }
    assert b"core==1.0.1.dev20260302" in project.store.get("constraints/latest/xpu.txt").data

    write_files(project.recipes, {"third.toml": other.replace("xpu", "npu")})
    project.call("run", *night(2))
    (project.recipes / "third.toml").rename(project.folder / "third.toml")
    project.call("run", *night(3))
    write_files(project.recipes, {"fourth.toml": other.replace("xpu", "tpu")})
    assert (
        project.jobs("run", *night(3))[job("fourth", "tpu")]["version"] == "1.0.1.dev20260302+tpu"
    )


def test_a_respin_that_mends_the_night_leaves_its_trace(project):
    source = project.add("core")
    commit(source, {"broken": COMPILE_ERROR})
    project.call("run", *night(1), code=1)
    assert "has moved" not in project.call("rebuild", "--failed", code=1).stderr
    commit(source, {"broken": None})
    for repeated in (["run", *night(1)], ["rebuild", "--failed", *night(1)]):
        assert "`nightwheel rebuild core --fresh-source`" in project.call(*repeated, code=1).stderr

    assert json.loads(project.call("rebuild", "core", "--fresh-source", "--json").stdout)[
        "fixed"
    ] == [job("core")]
    assert "has moved" not in project.call("run", *night(1)).stderr
    project.call("run", *night(2))
    assert "2026-03-01: complete, 1 mended" in public(project, "index.html")
    assert "2026-03-01</a> mended" in public(project, "nights/2026-03-02/recipes/core.html")


def test_a_refused_respin_keeps_the_cause_and_says_what_will_work(pair):
    pair.fail("core-xpu")
    pair.call("run", *night(1), code=1)
    commit(pair.folder / "sources/core", {"core/news.py": ""})
    pair.fail("core-cpu", "native.c:9:1: error: another fault")
    pair.hold("core-xpu")

    done = pair.call("rebuild", "core", "--fresh-source", "--json", "--slots", "2", code=1)

    assert "None" not in done.stderr
    [group] = json.loads(done.stdout)["groups"]
    assert (group["jobs"], group["cause"]) == ([job("core", "xpu")], COMPILE_ERROR)
    assert "another fault" in group["refusal"]
    assert not [each for each in group["commands"] if "--fresh-source" in each["line"]]
    assert "Try a further fix" in public(pair, "index.html")


def test_a_respin_is_not_refused_for_a_target_that_was_failing_before(pair):
    pair.fail("core-xpu")
    pair.call("run", *night(1), code=1)
    commit(pair.folder / "sources/core", {"core/news.py": ""})

    done = pair.call("rebuild", "core", "--fresh-source", code=1)

    assert "refused" not in done.stderr
    assert pair.install("app").run("import core.news") == ""


def test_no_respin_is_offered_for_a_recipe_that_names_a_commit(project):
    sha = commit(project.add("core"), {"broken": COMPILE_ERROR})
    recipe = project.recipes / "core.toml"
    recipe.write_text(f'source.ref = "{sha[:12]}"\n' + recipe.read_text())
    assert "--ref" not in project.call("run", code=1).stdout


def test_a_recipes_name_is_a_selector_and_the_default_store_ignores_itself(project):
    project.add("core")
    project.add("other")
    (project.recipes / "nightwheel.toml").unlink()
    git(project.folder, "init", "--quiet")

    assert project.states("run", "--only", "core") == {
        job("core"): "published",
        job("other"): "pending",
    }
    assert f"core/{HERE}" in project.call("logs", "core").stdout
    assert ".nightwheel" not in git(project.folder, "status", "--porcelain")


@pytest.mark.parametrize("fault", ["cut", "lost", "restored"])
def test_a_yank_stays_red_whatever_befalls_its_catalog(project, fault):
    project.add("core")
    project.add("other")
    wheel = project.jobs("run", *night(1))[job("core")]["wheel"]
    backup = {
        entry.key: project.store.get(entry.key).data for entry in project.store.list("state/")
    }
    project.call("yank", wheel, "--reason", "wrong results")
    for key, data in backup.items():
        if fault == "restored":
            project.store.put(key, data)
        elif key.startswith("state/catalog/") and fault == "cut":
            project.store.put(key, data[:20])
        elif key.startswith("state/catalog/"):
            project.store.delete(key)

    status = project.call("status", "--json", code=1)
    assert json.loads(status.stdout)["withdrawn"] == [job("core")]
    assert installable(project, "run", *night(1), code=1) == {job("other")}
    assert "1 broken" in public(project, "badge.svg")


def test_an_undo_leaves_yanked_what_a_rebuild_has_replaced_since(project):
    project.add("core")
    project.add("app", needs=["core"])
    requirement = f"core=={project.jobs('run', *night(1))[job('core')]['version']}"
    project.call("yank", requirement, "--reason", "wrong results")
    rebuilt = project.jobs("rebuild", "core")
    project.call("yank", requirement, "--reason", "a false alarm")

    restored = json.loads(project.call("yank", "--undo", requirement, "--json").stdout)["restored"]
    assert restored == [rebuilt[job(name)]["wheel"] for name in ("core", "app")]
    project.call("yank", "app", *night(1))
    assert not project.install("app", ok=False).ok


def test_a_lost_wheel_is_a_cause_whose_one_command_mends_the_night(project):
    project.add("core")
    project.add("app", needs=["core"])
    core = project.jobs("run", *night(1))[job("core")]
    project.store.delete(f"files/{core['sha256']}/{core['wheel']}")
    project.call("fsck", "--repair")

    [group] = json.loads(public(project, "night.json"))["groups"]
    assert (group["jobs"], group["blocked"]) == ([job("core")], [job("app")])
    assert group["cause"].endswith("it is damaged")
    assert "no longer on the pages" in project.call("yank", "--undo", core["wheel"], code=1).stderr
    [command] = group["commands"]
    project.call(*command["line"].split()[1:])
    assert json.loads(public(project, "night.json"))["complete"]
    assert project.install("app").versions()["core"] == core["version"]


@pytest.mark.parametrize("damaged", ["state/plans/", "state/records/", "state/catalog/"])
def test_damage_does_not_bring_a_yanked_source_back(project, damaged):
    project.add("core")
    project.call("yank", project.jobs("run", *night(1))[job("core")]["wheel"])
    [entry] = project.store.list(damaged)
    project.store.put(entry.key, b"")
    project.call("run", *night(2), code=None)
    project.call("fsck", "--repair")

    assert installable(project, "run", *night(2), code=1) == set()
    assert len(project.builds()) == 1


@pytest.mark.parametrize(("rebuilt", "other"), [(1, 2), (2, 1)])
def test_a_rebuild_shows_on_the_other_night_that_has_the_wheel(project, rebuilt, other):
    project.add("core")
    project.call("run", *night(1))
    project.call("run", *night(2))

    wheel = project.jobs("rebuild", "core", *night(rebuilt))[job("core")]["wheel"]

    [entry] = json.loads(public(project, f"nights/2026-03-0{other}/night.json"))["jobs"]
    assert "-1-py3" in wheel
    assert (entry["wheel"], entry["installable"]) == (wheel, True)


def test_a_hold_that_lists_a_wheel_again_mends_its_nights_page(project):
    core = project.add("core")
    project.call("run", *night(1))
    commit(core, {"core/news.py": ""})
    project.call("run", *night(2))
    project.call("prune", *night(2), "--max-nights", "1")
    assert json.loads(public(project, "nights/2026-03-01/night.json"))["health"] == "pruned"
    project.call("hold", "core==1.0.1.dev20260301")
    assert json.loads(public(project, "nights/2026-03-01/night.json"))["health"] == "complete"


def test_neither_a_new_name_nor_a_pause_brings_a_yanked_source_back(project):
    project.add("core")
    project.call("yank", project.jobs("run", *night(1))[job("core")]["wheel"])
    project.call("prune", *night(5), "--max-age", "1d", "--grace", "0")
    (project.recipes / "core.toml").rename(project.recipes / "kernel.toml")

    for day in (5, 6):
        assert installable(project, "run", *night(day), code=1) == set()
    assert len(project.builds()) == 1


def test_a_yank_takes_a_dependent_whose_catalog_is_damaged(project):
    project.add("core")
    project.add("app", needs=["core"])
    core = project.jobs("run", *night(1))[job("core")]["wheel"]
    project.store.put("state/catalog/app.json", b"")
    project.call("yank", core)
    project.call("fsck", "--repair")
    assert installable(project, "status", code=1) == set()
    project.call("yank", "--undo", core)
    assert installable(project, "status") == {job("core"), job("app")}

    delete_below(project.store, "status/")
    project.call("fsck", "--repair")
    assert json.loads(public(project, "night.json"))["health"] == "complete"
