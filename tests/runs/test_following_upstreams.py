"""Upstreams that lag, come late, and take their files back."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest

from tests.check.local_index import serving
from tests.support.dying import killed_at
from tests.support.nights import PYTHON, job

TODAY = datetime.now(UTC).date()
RUN = "run", "--date", str(TODAY)


def nightly(days_ago):
    return f"2.0.dev{TODAY - timedelta(days=days_ago):%Y%m%d}"


@pytest.fixture
def index(tmp_path, monkeypatch):
    with serving(tmp_path / "wheels") as served:
        monkeypatch.setenv("PIP_INDEX_URL", f"{served.root}/usual/")
        monkeypatch.setenv("NIGHTWHEEL_CACHE_DIR", str(tmp_path / "cache"))
        yield served


def add(project, index, name, *upstreams, more="", **options):
    tables = "".join(f'[upstream.{each}]\nindex = "{index.url}"\n{more}\n' for each in upstreams)
    project.add(name, more=tables, **options)


def withdraw(index, wheel, how="deleted"):
    page = index.pages[f"/simple/{wheel.name.partition('-')[0]}/"]
    [entry] = (each for each in page if each["filename"] == wheel.name)
    if how == "yanked":
        entry["yanked"] = True
        return
    del index.blobs[f"/files/{wheel.name}"]
    if how == "deleted":
        page.remove(entry)


def used(jobs, recipe):
    return {each["project"]: each["version"] for each in jobs[job(recipe)]["upstreams"]}


def test_the_newest_set_that_installs_serves_every_recipe(project, index):
    index.wheel("usual", on="usual")
    index.wheel("vision", "0.1", requires=["base"])
    for days in range(4):
        index.wheel("base", nightly(days), requires=["absent" if days == 1 else "usual"])
    for days in range(1, 4):
        index.wheel("vision", nightly(days), requires=[f"base=={nightly(days)}"])
    add(project, index, "core", "base")
    add(project, index, "ext", "vision", needs=["core"])

    jobs = project.jobs(*RUN, "--dry-run")

    assert (used(jobs, "core"), used(jobs, "ext")) == ({"base": nightly(2)}, {"vision": nightly(2)})


def test_an_upstream_that_lags_far_holds_back_only_its_own_recipe(project, index):
    for days in (0, 9):
        index.wheel("base", nightly(days), requires=["known-only-to-the-builder"])
    index.wheel("vision", nightly(9), requires=[f"base=={nightly(9)}"])
    add(project, index, "core", "base")
    add(project, index, "ext", "base", "vision")

    jobs = project.jobs(*RUN, "--dry-run")

    assert (used(jobs, "core")["base"], used(jobs, "ext")["base"]) == (nightly(0), nightly(9))


def test_upstreams_that_never_fit_block_the_job_until_they_do(project, index):
    index.wheel("base", nightly(0))
    index.wheel("vision", nightly(1), requires=[f"base=={nightly(1)}"])
    add(project, index, "ext", "base", "vision")
    assert "base, vision install together" in project.jobs(*RUN, code=1)[job("ext")]["reason"]
    assert not project.jobs(*RUN, code=1)[job("ext")]["rebuilds"]

    index.wheel("vision", nightly(0), requires=[f"base=={nightly(0)}"])
    jobs = project.jobs(*RUN)

    assert set(used(jobs, "ext").values()) == {nightly(0)}
    assert "has arrived" in jobs[job("ext")]["rebuilds"][0]["reason"]


@pytest.mark.slow
def test_a_kill_while_choosing_again_is_made_good_by_the_next_run(project, index):
    add(project, index, "ext", "base")
    project.add("app", needs=["ext"])
    project.call(*RUN, code=1)
    index.wheel("base", nightly(0))
    store, blocked = project.store.location, project.folder / "blocked"
    shutil.copytree(store, blocked)
    for write in range(2, 5):  # after the plan, after its copy, and after the job's record
        assert killed_at(write, *RUN, cwd=project.folder)
        jobs = project.jobs(*RUN)
        assert {each["state"] for each in jobs.values()} == {"published"}
        assert len(jobs[job("ext")]["rebuilds"]) == 1
        shutil.rmtree(store)
        shutil.copytree(blocked, store)


def test_only_a_few_versions_are_read_for_a_dependency_that_none_finds(project, index):
    index.sidecars = index.ranges = False
    for days in range(30):
        index.wheel("base", nightly(days), requires=["known-only-to-the-builder"])
    add(project, index, "ext", "base")
    assert used(project.jobs(*RUN, "--dry-run"), "ext") == {"base": nightly(0)}
    assert len({path for path, _ in index.requests if path.endswith(".whl")}) <= 8


def test_targets_that_were_blocked_share_their_wheel_once_the_upstream_arrives(project, index):
    add(project, index, "ext", "base")
    recipe = project.recipes / "ext.toml"
    recipe.write_text(recipe.read_text().replace(f'"{PYTHON}"', f'["{PYTHON}", "3.15"]'))
    assert set(project.states(*RUN, code=1).values()) == {"blocked"}
    index.wheel("base", nightly(0))
    assert list(project.states(*RUN).values()) == ["published", "published"]
    assert len(project.builds()) == 1


@pytest.mark.parametrize(
    ("how", "command"), [("deleted", RUN), ("yanked", ("rebuild", "--failed")), ("listed", RUN)]
)
def test_a_withdrawn_upstream_is_chosen_again_for_a_job_without_a_wheel(
    project, index, how, command
):
    index.wheel("base", nightly(1))
    pulled = index.wheel("base", nightly(0))
    add(project, index, "ext", "base")
    project.fail("ext-cpu", once=True)
    project.call(*RUN, code=1)
    assert project.jobs(*RUN, code=1)[job("ext")]["attempts"] == 1
    withdraw(index, pulled, how)

    assert used(project.jobs(*command), "ext") == {"base": nightly(1)}


def test_a_job_keeps_to_the_version_that_its_siblings_wheel_pins(project, index):
    index.wheel("base", nightly(1), f"py{PYTHON.replace('.', '')}-none-any")
    add(project, index, "ext", "base")
    recipe = project.recipes / "ext.toml"
    recipe.write_text(recipe.read_text().replace(f'"{PYTHON}"', f'["{PYTHON}", "3.10"]'))
    before = project.states(*RUN, code=1)
    assert sorted(before.values()) == ["blocked", "published"]
    index.wheel("base", nightly(0))
    assert project.states(*RUN, code=1) == before
    index.wheel("base", nightly(1))
    assert set(project.states(*RUN).values()) == {"published"}


@pytest.mark.parametrize(("more", "late_days"), [("", 4), ('max-age = "4d"', 0)])
def test_every_report_names_the_upstream_and_whether_it_is_late(project, index, more, late_days):
    index.wheel("base", nightly(4))
    add(project, index, "ext", "base", more=more)
    [upstream] = project.jobs(*RUN)[job("ext")]["upstreams"]
    assert upstream["late_days"] == late_days
    page = project.store.get(f"status/nights/{TODAY}/index.html").data.decode()
    for report in (project.call("status").stdout, page):
        assert f"against base {nightly(4)}" in report
        assert ("is 4 days old" in report) == ("late upstream: base" in report) == bool(late_days)


def test_run_waits_for_a_late_upstream_and_no_longer_than_it_may(project, index):
    index.wheel("base", nightly(9))
    add(project, index, "ext", "base", more='wait = "1s"')
    yesterday = "--date", str(TODAY - timedelta(days=1))
    assert used(project.jobs("run", *yesterday, "--plan-only"), "ext") == {"base": nightly(9)}

    project.recipe("ext", more=f'[upstream.base]\nindex = "{index.url}"\nwait = "1h"')
    answer, asked = index.answer, []

    def arriving(path, headers):
        asked.append(path)
        if asked.count("/simple/base/") == 3 and path == "/simple/base/":
            index.wheel("base", nightly(0))
        return answer(path, headers)

    index.answer = arriving
    done = project.call(*RUN, "--plan-only", "--json")
    assert "waiting" in done.stderr
    assert json.loads(done.stdout)["jobs"][0]["upstreams"][0]["version"] == nightly(0)


def test_no_earlier_wheel_is_offered_in_place_of_a_stranded_one(project, index):
    pinned = index.wheel("base", nightly(2))
    add(project, index, "ext", "base")
    first, second, third = (("run", "--date", TODAY - timedelta(days=n)) for n in (2, 1, 0))
    project.call(*first)
    project.call(*second)
    withdraw(index, pinned)

    for night in (second, third):
        assert project.jobs(*night, code=1)[job("ext")]["last_good"] is None
        assert pinned.name.encode() not in project.store.get("status/index.html").data


@pytest.mark.parametrize("pin", ["true", "false"])
def test_a_night_without_its_upstream_reuses_nothing_and_follows_its_arrival(project, index, pin):
    old = index.wheel("base", nightly(1))
    add(project, index, "ext", "base", more=f"pin = {pin}")
    yesterday = TODAY - timedelta(days=1)
    project.call("run", "--date", yesterday)
    withdraw(index, old)
    assert project.states(*RUN, code=1) == {job("ext"): "blocked"}

    new = index.wheel("base", nightly(0))
    assert new.name in project.call(*RUN).stdout

    project.call("fsck", "--repair")
    page = project.store.get(f"status/nights/{yesterday}/index.html").data.decode()
    assert (f"/{old.name}" in page, f"/{new.name}" in page) == (False, pin == "false")


def test_a_deleted_upstream_is_told_by_every_command(project, index):
    pinned = index.wheel("base", nightly(1))
    add(project, index, "ext", "base")
    project.add("app", needs=["ext"])
    version = project.jobs(*RUN)[job("app")]["version"]
    index.faults = [401] * 9
    assert "cannot tell" in project.call("status", "--max-age", "2d").stderr
    index.faults = []
    withdraw(index, pinned)
    index.wheel("base", nightly(0))

    commands = [("status", "--max-age", "2d"), ("fsck",), ("hold", f"app=={version}"), RUN]
    for command in (*commands, ("status",)):
        assert (
            f"no longer installs: it pins base=={nightly(1)}"
            in project.call(*command, code=1).stdout
        )
    assert set(project.states("status", code=1).values()) == {"blocked"}

    restored = index.wheel("base", nightly(1))
    assert set(project.states(*RUN).values()) == {"published"}
    withdraw(index, restored, "listed")
    project.call("fsck", "--repair")
    assert project.states("status", code=1) == {job("ext"): "failed", job("app"): "blocked"}
    tomorrow = project.jobs("run", "--date", str(TODAY + timedelta(days=1)))
    assert used(tomorrow, "ext") == {"base": nightly(0)}
