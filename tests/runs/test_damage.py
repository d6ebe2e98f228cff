"""Each kind of document is damaged in turn, and a backup is restored."""

import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from orchestrator.index import lookup
from orchestrator.index.fsck.check import INDEX_KINDS
from orchestrator.index.journal import Entry, read_catalog
from orchestrator.model.base import Document, now
from orchestrator.runs.damage import NIGHT_KINDS
from orchestrator.store.location import open_store
from tests.support.nights import HERE, Project, commit, job

DAYS = [str(now().date() - timedelta(days=back)) for back in (3, 2, 1, 0)]
FIRST, SECOND, THIRD, TODAY = DAYS
ATTEMPT = f"staging/{SECOND}/core/{HERE}-cpu/1"
DOCUMENTS = {
    "an earlier plan": f"plans/{SECOND}.json",
    "a plan's copy": f"plan-copies/{SECOND}.json",
    "an earlier record": f"records/{SECOND}/{job('core')}.json",
    "an outcome": f"{ATTEMPT}/outcome.json",
    "an assignment": f"{ATTEMPT}/assignment.json",
    "a sheet": f"history/{SECOND}.json",
    "the alerts": "alerts.json",
    "the third-party pages": "third-party.json",
    "a catalog": "catalog/core.json",
    "the head of the index": "index.json",
    "the spare copy of an entry": "journal/0000000001.json",
    "a request": "requests/1.json",
}


@pytest.fixture(scope="module")
def two_nights(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("damage"))
    core = project.add("core")
    project.add("other")
    project.call("run", "--date", FIRST)
    commit(core, {"core/news.py": ""})
    project.call("run", "--date", SECOND)
    project.call("prune", "--max-nights", "1", "--grace", "0")
    return project


@pytest.fixture
def site(two_nights, tmp_path):
    """A copy of that store, and a change to `other` for the next night."""
    site = Project(
        tmp_path, open_store(str(shutil.copytree(two_nights.store.location, tmp_path / "store")))
    )
    shutil.copytree(two_nights.folder / "sources", tmp_path / "sources")
    for name in ("core", "other"):
        shutil.copy(two_nights.recipes / f"{name}.toml", site.recipes)
    commit(tmp_path / "sources/other", {"other/news.py": ""})
    site.state = Path(site.store.location, "state")
    return site


def damage(site, key):
    file = site.state / key
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(file.read_bytes()[:-20] if file.exists() else b"")


def page(site, project="core"):
    files = json.loads(site.store.get(f"json/nightly/cpu/{project}/index.json").data)["files"]
    return {file["filename"]: (file["hashes"]["sha256"], file["yanked"]) for file in files}


def test_fsck_knows_every_kind_of_document():
    checked = {kind.model for kind in (*INDEX_KINDS, *NIGHT_KINDS)} | {Entry}
    ours = {
        kind for kind in Document.__subclasses__() if kind.__module__.startswith("orchestrator")
    }
    assert {kind.__name__ for kind in ours - checked} <= {"ProjectStatus"}


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_damage_costs_only_what_the_document_describes_and_is_repaired(site, kind):
    key, before = DOCUMENTS[kind], page(site)
    damage(site, key)
    assert f"state/{key}: is damaged" in site.call("fsck", code=1).stdout

    done = site.call("run", "--date", THIRD, "--json")
    other = next(j for j in json.loads(done.stdout)["jobs"] if j["id"] == job("other"))
    assert other["state"] == "published"

    site.call("fsck", "--repair")
    assert page(site).items() >= before.items()
    assert "Sound" in site.call("fsck").stdout
    assert THIRD in site.store.get("constraints/latest/cpu.txt").data.decode()


def test_a_damaged_record_costs_its_job_and_gets_its_wheel_back(site, listener):
    site.site(f'alerts.urls = "{listener.webhook}"')
    site.add("app", needs=["core"])
    damage(site, f"records/{SECOND}/{job('core')}.json")
    night = ("--date", SECOND)

    jobs = site.jobs("run", *night, code=3)
    assert [entry["state"] for entry in jobs.values()] == ["failed", "reused", "pending"]
    assert "fsck --repair" in jobs[job("core")]["reason"]
    assert "run could not do its work" in listener.titles
    site.call("status", code=1)
    assert "attempt 1" in site.call("logs", "other/*").stdout
    site.call("rebuild", "other/*")
    assert "fsck --repair" in site.call("rebuild", "--failed", code=3).stderr

    site.call("fsck", "--repair")
    jobs = site.jobs("run", *night)
    assert {entry["state"] for entry in jobs.values()} == {"published"}
    assert [jobs[job("core")]["wheel"]] == list(page(site))


@pytest.mark.parametrize("has_copy", [True, False])
def test_tonights_plan_comes_back_from_its_copy_or_is_frozen_anew(site, has_copy):
    frozen = site.jobs("status")[job("other")]["commit"]
    damage(site, f"plans/{SECOND}.json")
    if not has_copy:
        shutil.rmtree(site.state / "plan-copies")
    before = page(site)
    assert "fsck --repair" in site.call("run", "--date", SECOND, code=3).stderr

    site.call("fsck", "--repair")
    jobs = site.jobs("run", "--date", SECOND)
    assert (jobs[job("other")]["commit"] == frozen) == has_copy
    assert all(page(site)[name][0] == sha256 for name, (sha256, _) in before.items())


def test_a_restored_backup_does_not_rewind_the_index(site, tmp_path):
    shutil.copytree(site.state, tmp_path / "backup")
    [pruned_since] = page(site, "other")
    commit(tmp_path / "sources/core", {"core/more.py": ""})
    site.add("late")
    site.call("run", "--date", THIRD)
    site.call("yank", next(iter(page(site))), "--reason", "wrong results")
    site.call("hold", "core>=1.0.dev0")
    site.call("prune", "--max-nights", "1", "--grace", "0")
    public = {name: page(site, name) for name in ("core", "other", "late")}
    latest = site.store.get("constraints/latest/cpu.txt").data
    shutil.rmtree(site.state)
    shutil.copytree(tmp_path / "backup", site.state)

    assert "core>=1.0.dev0 holds" in site.call("hold").stdout
    assert "Sound" in site.call("fsck").stdout
    site.call("prune")
    assert {name: page(site, name) for name in public} == public
    assert site.store.get("constraints/latest/cpu.txt").data == latest
    assert pruned_since not in read_catalog(site.store, "other").by_name()
    assert lookup.was_deleted(site.store, pruned_since)

    site.call("run", "--date", THIRD)
    assert all(page(site)[name][0] == sha256 for name, (sha256, _) in public["core"].items())
    assert site.install("core", "other", "late", channel="complete").ok
    assert "Sound" in site.call("fsck").stdout
