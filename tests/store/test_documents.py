"""How stored documents evolve: the lowest format, unknown things carried, newer never damaged."""

import json
import shutil
from datetime import date
from typing import Annotated

import pytest

from orchestrator.index.catalog.registry import REGISTRY, declare_variants
from orchestrator.model.attempt import Assignment
from orchestrator.model.base import Document
from orchestrator.model.formats import NEWEST, Since
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.settings import BuildSettings
from orchestrator.store import documents, layout
from orchestrator.store.documents import DamagedError, NewerFormatError
from orchestrator.store.location import open_store
from tests.compatibility.stored import contents, edit, formats
from tests.support.cli import nightwheel, nightwheel_json
from tests.support.nights import Project, commit, job
from tests.support.projects import write_files

NIGHT = RunId(date(2026, 3, 1))
PLAN, RECORD = layout.plan(NIGHT), layout.record(NIGHT, job("core"))
CATALOG, RENDERED = "state/catalog/core.json", "state/rendered/core.json"
WHEEL = "core-1.0.1.dev20260301-py3-none-any.whl"
FINDING = {"rule": "future", "severity": "warning", "path": "", "message": "from the future"}
NOTE = {"note": [None, {"any": "thing"}]}


class Sample(Document):
    count: int = 0
    novel: Annotated[int, Since(2)] = 0
    runs: dict[RunId, int] = {}  # noqa: RUF012


@pytest.fixture(scope="module")
def first_night(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("first"))
    write_files(project.recipes, {"nightwheel.toml": 'store = "../store"'})
    project.add("core")
    project.call("run", "--date", NIGHT)
    return project.folder


@pytest.fixture
def site(first_night, tmp_path):
    return shutil.copytree(first_night, tmp_path / "site")


def stored(site, key):
    return json.loads((site / "store" / key).read_bytes())


def rewrite(site, key, change=lambda _: None, format=2, **top):
    edit(site / "store" / key, change, format=format, **top)


@pytest.mark.parametrize(
    ("document", "written"),
    [
        (Sample(), {"format": 1}),
        (Sample(count=1, novel=0), {"format": 1, "count": 1}),
        (Sample(novel=1), {"format": 2, "novel": 1}),
        (Sample(runs={NIGHT: 1}), {"format": 1, "runs": {"2026-03-01": 1}}),
        (Sample(runs={RunId(NIGHT.day, 1): 1}), {"format": 2, "runs": {"2026-03-01.1": 1}}),
        (Sample.model_validate({"unknown": None}), {"format": 2, "unknown": None}),
    ],
)
def test_it_has_the_lowest_format_and_no_defaults(document, written):
    assert json.loads(documents.encode(document)) == written
    assert documents.decode("key", documents.encode(document), Sample) == document


def test_the_format_falls_again_when_the_new_thing_goes(folder_store):
    documents.write(folder_store, "key", Sample(novel=1))
    documents.update(folder_store, "key", Sample, lambda old: old.replace(novel=0))
    assert folder_store.get("key").data == b'{"format":1}'


def test_the_stamp_of_a_document_within_another_is_no_unknown_key(site):
    before = stored(site, RECORD)
    rewrite(site, RECORD, lambda record: record["made"].update(format=1), format=1)
    record = documents.read(open_store(str(site / "store")), RECORD, JobRecord)
    assert json.loads(documents.encode(record)) == before


def test_a_plan_holds_only_the_settings_that_were_chosen(first_night):
    [planned] = stored(first_night, PLAN)["jobs"]
    assert planned["settings"].keys() == {"build"}
    assert planned["settings"]["build"].keys() == {"kind", "env"}


@pytest.mark.parametrize(
    "novelty",
    [
        lambda record: record.update(NOTE),
        lambda record: record["attempts"][0].update(NOTE),
        lambda record: record["attempts"][0]["outcome"]["wheel"].update(NOTE),
        lambda record: record["made"].update(findings=[FINDING]),
        lambda record: record["made"].update(findings=[FINDING | {"rule": "tags"} | NOTE]),
        lambda record: record["made"].update(diagnosis={"kind": "future"}),
        lambda record: record["made"].update(diagnosis={"kind": "link"} | NOTE),
        lambda record: record["made"].update(tested="future"),
    ],
)
def test_an_update_carries_unknown_keys_and_values_at_every_depth(site, novelty):
    rewrite(site, RECORD, novelty)
    before = stored(site, RECORD)
    store = open_store(str(site / "store"))
    documents.update(store, RECORD, JobRecord, lambda old: old.replace(revision=99))
    assert stored(site, RECORD) == before | {"revision": 99}


def test_a_document_that_is_made_anew_keeps_the_unknown_keys(folder_store):
    folder_store.put("key", b'{"format":2,"note":1}')
    documents.update(folder_store, "key", Sample, lambda _: Sample())
    assert folder_store.get("key").data == b'{"format":2,"note":1}'
    documents.update(folder_store, "key", Sample, lambda _: Sample(count=1))
    assert folder_store.get("key").data == b'{"format":2,"count":1,"note":1}'


def test_commands_carry_unknown_keys_and_an_unknown_rule_stops_nothing(site):
    places = {
        PLAN: [lambda d: d["jobs"][0], lambda d: d["recipes"]["core"]],
        RECORD: [lambda d: d["attempts"][0]["outcome"]],
        CATALOG: [lambda d: d["files"][0], lambda d: d["pages"]["nightly/cpu"]],
        "state/constraints.json": [lambda d: d["nights"][str(NIGHT)]],
    }
    keys = [key for key in formats(site / "store") if key.startswith("state/")]
    for key in keys:
        rewrite(site, key, **NOTE)
        for place in places.get(key, ()):
            rewrite(site, key, lambda document, place=place: place(document).update(NOTE))
    rewrite(site, RECORD, lambda record: record["made"].update(findings=[FINDING]))

    assert "from the future" in nightwheel("status", "--json", cwd=site).stdout
    nightwheel("run", "--date", NIGHT, cwd=site)
    nightwheel("rebuild", "core", "--ref", "main", cwd=site)
    commit(site / "sources/core", {"core/more.py": ""})
    nightwheel("run", "--date", "2026-03-02", cwd=site)
    nightwheel("yank", WHEEL, "--reason", "old", cwd=site)
    (site / "store/whl/nightly/cpu/core/index.html").unlink()
    (site / "store/whl/nightly/cpu/index.html").unlink()
    problems = nightwheel_json("fsck", "--repair", cwd=site)["problems"]

    assert {problem["repaired"] for problem in problems} == {True}
    for key in keys:
        document = stored(site, key)
        assert (key, document["format"], document.get("note")) == (key, 2, NOTE["note"])
        for place in places.get(key, ()):
            assert place(document).get("note") == NOTE["note"], (key, place(document))


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"format": NEWEST + 1}, NewerFormatError),
        ({"format": NEWEST + 1, "id": []}, NewerFormatError),
        ({"format": 2, "state": "future"}, NewerFormatError),
        ({"format": 1, "state": "future"}, DamagedError),
        ({"format": 2, "id": []}, DamagedError),
        ({"format": "two"}, DamagedError),
    ],
)
def test_newer_is_told_from_damaged(fields, error):
    data = json.dumps({"id": "a", "night": str(NIGHT)} | fields).encode()
    with pytest.raises(error):
        documents.decode("key", data, JobRecord)


@pytest.mark.parametrize(
    ("newer", "damaged"),
    [
        (CATALOG, None),
        (CATALOG, RENDERED),
        (RENDERED, CATALOG),
        (REGISTRY, None),
        ("state/constraints.json", None),
    ],
)
def test_fsck_neither_repairs_a_newer_document_nor_calls_it_sound(site, newer, damaged):
    rewrite(site, newer, format=NEWEST + 1)
    if damaged:
        (site / "store" / damaged).write_text("{")
    before = contents(site / "store")
    done = nightwheel("fsck", "--repair", cwd=site, code=None)
    assert done.returncode != 0
    assert "upgrade Nightwheel" in " ".join((done.stdout + done.stderr).split())
    assert contents(site / "store") == before


def test_a_newer_catalog_costs_only_its_project_and_is_not_called_damaged(site, capsys):
    rewrite(site, CATALOG, format=NEWEST + 1)
    before = stored(site, CATALOG)
    registry = declare_variants(open_store(str(site / "store")), ["xpu"])
    said = capsys.readouterr().err

    assert "xpu" in registry.variants
    assert "upgrade Nightwheel" in said
    assert "is damaged" not in said
    assert stored(site, CATALOG) == before


def test_an_unknown_setting_is_refused_as_newer(site):
    rewrite(site, PLAN, lambda plan: plan["jobs"][0]["settings"]["build"].update(future=True))
    plan = stored(site, PLAN)
    with pytest.raises(NewerFormatError, match=r"build\.future"):
        documents.decode(PLAN, json.dumps(plan).encode(), Plan)
    assignment = {"format": 2, "night": str(NIGHT), "attempt": 1, "staging": "state/staging/a/"}
    assignment |= {"job": plan["jobs"][0], "source": plan["recipes"]["core"]["source"]}
    with pytest.raises(NewerFormatError, match=r"build\.future"):
        documents.decode("key", json.dumps(assignment).encode(), Assignment)

    assert "upgrade Nightwheel" in nightwheel("run", "--date", NIGHT, cwd=site, code=3).stderr
    assert stored(site, PLAN) == plan


def test_an_unknown_target_leaves_the_explanation_of_the_others(site):
    def change(status):
        status["targets"][0].update(NOTE, state="failed", reason="no nvcc")
        status["targets"].insert(0, {"target": "xx399-plan9_mips-cpu", "state": "published"})

    rewrite(site, layout.project_status("core"), change, format=1)
    question = ["core>=2", "--store", "store", "--json"]
    assert "no nvcc" in nightwheel("check", *question, cwd=site, code=1).stdout


@pytest.mark.parametrize("value", [Sample(), BuildSettings(), Sample.model_validate({"cuont": 1})])
def test_replace_refuses_a_wrong_name(value):
    with pytest.raises(TypeError, match="has no field cuont"):
        value.replace(cuont=2)
