"""The dashboard follows the index, also where a command was killed or overtaken in between."""

import json
import shutil

import pytest

from orchestrator.report.reporter import Reporter
from orchestrator.store import runs
from tests.support.dying import killed_at
from tests.support.faults import interrupted
from tests.support.nights import commit, job


def test_a_repeated_prune_without_grace_leaves_no_page_that_offers_a_deleted_wheel(project):
    source, store = project.add("core"), project.store.location
    old = project.jobs("run", "--date", "2026-01-01")[job("core")]["wheel"]
    commit(source, {"core/more.py": ""})
    project.call("run", "--date", "2026-01-02")
    shutil.copytree(store, project.folder / "before")
    prune = "prune", "--date", "2026-01-02", "--max-nights", "1", "--grace", "0"
    for write in (3, 8, 13):
        assert killed_at(write, *prune, cwd=project.folder)
        project.call(*prune)
        assert not [entry for entry in project.store.list("files/") if old in entry.key]
        page = project.store.get("status/nights/2026-01-01/index.html")
        assert f"/{old}".encode() not in page.data
        shutil.rmtree(store)
        shutil.copytree(project.folder / "before", store)


@pytest.mark.parametrize("action", [lambda: None, lambda: 1 / 0], ids=["whole", "cut short"])
def test_a_night_that_is_discarded_while_its_pages_are_written_does_not_come_back(project, action):
    project.add("core")
    for day in ("2026-01-01", "2026-01-02"):
        project.call("run", "--date", day)
    read_before = runs.read_run(project.store, runs.run_ids(project.store)[-1])
    project.call("discard", "--date", "2026-01-02")

    Reporter(interrupted(project.store, "status/index.html", action)).update(read_before)

    assert json.loads(project.store.get("status/night.json").data)["night"] == "2026-01-01"
    assert not list(project.store.list("status/nights/2026-01-02/"))


def test_an_earlier_nights_page_does_not_offer_what_was_yanked_while_it_was_written(project):
    source, page = project.add("core"), "status/nights/2026-01-01/index.html"
    old = project.jobs("run", "--date", "2026-01-01")[job("core")]["wheel"]
    commit(source, {"core/more.py": ""})
    project.call("run", "--date", "2026-01-02")
    project.store.delete(page)

    overtaken = interrupted(project.store, page, lambda: project.call("yank", old))
    Reporter(overtaken).refresh(runs.run_ids(project.store))

    assert f"/{old}".encode() not in project.store.get(page).data
