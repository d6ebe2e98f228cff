"""The release and the current code share stores, recipes, workers and their users' scripts."""

import json
from contextlib import ExitStack

import pytest

from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout, nights
from orchestrator.store.location import open_store
from tests.compatibility.release import CURRENT, VARIANTS
from tests.compatibility.stored import contents, edit, formats
from tests.support.fleet import Fleet, running_temporal
from tests.support.nights import commit, job, labelled_variants, posix_only
from tests.support.tools import ROOT

pytestmark = labelled_variants

LAST = RunId.parse("2026-03-03")


def states(report):
    return {entry["id"]: entry["state"] for entry in report["jobs"]}


PRUNED = "its wheel has been pruned"


def paths(value, above=""):
    """Every key of a JSON value, at any depth."""
    if isinstance(value, list):
        return {path for item in value for path in paths(item, above)}
    if isinstance(value, dict):
        below = (paths(item, f"{above}.{key}") for key, item in value.items())
        return {f"{above}.{key}" for key in value}.union(*below)
    return set()


def lacking(released, current):
    found = {name: set(old) - set(current.get(name, ())) for name, old in released.items()}
    return {name: lost for name, lost in found.items() if lost or name not in current}


def assert_opens_and_continues(version, life, site, webhook):
    assert version.json("fsck", cwd=site)["problems"] == []
    assert version.json("hold", cwd=site) == life.answers["hold"]
    written = life.answers["status --date 2026-03-02"]["jobs"]
    read = version.json("status", "--date", "2026-03-02", cwd=site, code=None)["jobs"]
    for old, new in zip(written, read, strict=True):
        for key in ("id", "state", "version", "wheel", "rebuilds"):
            assert new[key] == old[key]
        # The release does not look at the catalog, and so says nothing of a pruned wheel.
        assert len({old["reason"].replace(PRUNED, ""), new["reason"].replace(PRUNED, "")}) == 1
    assert any("expected ';'" in entry["reason"] for entry in read)

    reused = version.call("run", "--date", "2026-03-04", "--json", cwd=site)
    assert set(states(json.loads(reused.stdout)).values()) == {"reused"}
    assert "damaged" not in reused.stderr

    told = len(webhook.messages)
    commit(site / "sources/app", {"broken": "no good"})
    assert states(version.json("run", "--date", "2026-03-05", cwd=site, code=1)) == {
        job("core"): "reused",
        **{job("app", variant): "failed" for variant in VARIANTS},
    }
    assert len(webhook.messages) == told + 1
    assert version.json("fsck", cwd=site)["problems"] == []


def test_its_store_opens_whole_and_its_wheels_are_reused(released_life, webhook, tmp_path):
    assert_opens_and_continues(CURRENT, released_life, released_life.copy(tmp_path), webhook)


def test_what_we_change_in_its_store_stays_format_1(release, released_life, tmp_path):
    site = released_life.copy(tmp_path)
    CURRENT.call("rebuild", "core", "--ref", "main", cwd=site)
    assert set(formats(site / "store").values()) == {1}
    assert set(states(release.json("status", cwd=site)).values()) == {"published"}


def test_a_store_that_uses_nothing_new_is_all_format_1(current_life):
    found = formats(current_life.folder / "store")
    assert {key: number for key, number in found.items() if number != 1} == {}
    kinds = {key.split("/")[1] for key in found}
    assert kinds >= {"plans", "records", "staging", "catalog", "rendered", "removed", "history"}
    assert kinds >= {"alerts.json", "constraints.json", "projects"}


def test_it_opens_and_continues_our_store(release, current_life, webhook, tmp_path):
    site = current_life.copy(tmp_path)
    # Its links have an attribute that ours lack.
    assert {p["key"][:4] for p in release.json("fsck", "--repair", cwd=site)["problems"]} == {
        "whl/"
    }
    assert_opens_and_continues(release, current_life, site, webhook)


@pytest.fixture
def newer_site(current_life, tmp_path):
    """We have rewritten catalogs with an advisory key, and `app` has an unknown target."""
    site = current_life.copy(tmp_path)
    for project in ("core", "app"):
        edit(site / f"store/state/catalog/{project}.json", lambda c: c["files"][-1].update(note=1))
        CURRENT.call("hold", f"{project}==1.0.1.dev20260303", "--reason", "new", cwd=site)
        assert formats(site / "store")[f"state/catalog/{project}.json"] == 2
    future = {"target": "xx399-plan9_mips-cpu", "state": "published"}
    edit(site / "store/status/projects/app.json", lambda status: status["targets"].append(future))
    return site


def test_it_refuses_newer_catalogs_and_repairs_nothing_away(release, newer_site):
    before = contents(newer_site / "store")
    problems = release.json("fsck", "--repair", cwd=newer_site, code=1)["problems"]
    assert len(problems) == 2
    assert all("upgrade Nightwheel" in p["message"] and not p["repaired"] for p in problems)
    wheel = "core-1.0.1.dev20260303-py3-none-any.whl"
    for command in (["yank", wheel, "--reason", "no"], ["prune", "--max-age", "0"]):
        assert "upgrade Nightwheel" in release.call(*command, cwd=newer_site, code=3).stderr
    assert contents(newer_site / "store") == before


def test_its_check_still_says_yes_and_no(release, newer_site):
    for requirement, code in (("app", 0), ("app>=2", 1)):
        for version in (release, CURRENT):
            question = [requirement, "--store", "store", "--accelerator", "xpu"]
            version.call("check", *question, cwd=newer_site, code=code)


def _with_rule(record):
    finding = {"rule": "future", "severity": "warning", "path": "", "message": "new"}
    record["made"]["findings"] = [finding]


def _with_kind(record):
    record["attempts"][0]["outcome"]["diagnosis"] = {"kind": "future"}


@pytest.mark.parametrize(
    "novelty",
    [_with_rule, _with_kind, lambda r: r.update(note=1), lambda r: r.update(night=f"{LAST}.1")],
    ids=["rule", "failure kind", "advisory key", "serial"],
)
def test_it_refuses_each_new_thing_as_newer(release, current_life, tmp_path, novelty):
    site = current_life.copy(tmp_path)
    store, key = open_store(str(site / "store")), layout.record(LAST, job("core"))
    edit(site / "store" / key, novelty)
    documents.write(store, key, documents.read(store, key, JobRecord))
    before = store.get(key).data

    said = release.call("rebuild", "core", cwd=site, code=3).stderr
    assert "upgrade Nightwheel" in said
    assert "damaged" not in said
    assert store.get(key).data == before


def test_its_recipes_give_the_same_jobs(released_life, current_life):
    def jobs(life):
        plan = nights.read_plan(open_store(str(life.folder / "store")), LAST)
        here = json.dumps(str(life.folder))[1:-1]
        return [each.model_dump_json().replace(here, "") for each in plan.jobs]

    assert len(jobs(released_life)) == 3
    assert jobs(current_life) == jobs(released_life)


@pytest.mark.parametrize("example", ["", "cross", "gpu", "pytorch", "spacy"])
def test_its_example_recipes_give_the_same_matrix(release, example, monkeypatch):
    recipes = release.python.parents[2] / "source/recipes" / example
    question = ["matrix", "--recipes", recipes]
    # The release knows no such variable, and takes every Python of the machine as `installed`.
    monkeypatch.delenv("NIGHTWHEEL_INTERPRETERS")
    old, new = (version.json(*question, cwd=ROOT) for version in (release, CURRENT))
    assert old["jobs"]
    for was, now in zip(old["jobs"], new["jobs"], strict=True):
        assert {key: now[key] for key in was} == was


def test_every_json_field_is_still_there(released_life, current_life):
    old, new = (
        {line: paths(answer) for line, answer in life.answers.items()}
        for life in (released_life, current_life)
    )
    assert {".jobs.state", ".counts.failed"} <= old["status"]
    assert lacking(old, new) == {}


def test_every_command_and_flag_is_still_there(release):
    old = release.describe("flags")
    assert {"--fresh-source", "--json"} <= set(old["rebuild"])
    assert lacking(old, CURRENT.describe("flags")) == {}


def test_every_name_of_the_api_is_still_there(release):
    old = release.describe("api")
    assert "requirements" in old["Question"]
    old["VerifySettings"].remove("but")  # an undocumented helper of all models, now `replace`
    assert lacking(old, CURRENT.describe("api")) == {}


@posix_only
def test_as_a_worker_it_refuses_our_jobs_until_it_is_upgraded(release, folder_store, tmp_path):
    pytest.importorskip("temporalio")
    with running_temporal(tmp_path / "temporal") as server, ExitStack() as processes:
        fleet = Fleet(tmp_path, folder_store, server.environment, processes)
        fleet.add("core")
        worker = fleet.worker(command=release.command)
        assert "install the same version" in fleet.jobs("run", code=1)[job("core")]["reason"]
        worker.kill()
        fleet.worker()
        assert fleet.states("run") == {job("core"): "published"}
