"""Stored documents have one format: a newer one is refused, and an unknown key is damage."""

import json
import shutil
from datetime import date

import pytest

from orchestrator.model.base import FORMAT, Document
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.settings import BuildSettings
from orchestrator.store import documents, layout
from orchestrator.store.documents import DamagedError, NewerFormatError
from orchestrator.store.location import open_store
from tests.compatibility.stored import contents, edit
from tests.support.cli import nightwheel
from tests.support.nights import Project, job
from tests.support.projects import write_files

NIGHT = RunId(date(2026, 3, 1))
PLAN, RECORD = layout.plan(NIGHT), layout.record(NIGHT, job("core"))
WHEEL = "core-1.0.1.dev20260301-py3-none-any.whl"
FINDING = {"rule": "future", "severity": "warning", "path": "", "message": "from the future"}
NOTE = {"note": [None, {"any": "thing"}]}


class Sample(Document):
    count: int = 0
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


def rewrite(site, key, change=lambda _: None, format=FORMAT, **top):
    edit(site / "store" / key, change, format=format, **top)


@pytest.mark.parametrize(
    ("document", "written"),
    [
        (Sample(count=0), {"format": 3}),
        (Sample(count=1), {"format": 3, "count": 1}),
        (Sample(runs={RunId(NIGHT.day, 1): 1}), {"format": 3, "runs": {"2026-03-01.1": 1}}),
    ],
)
def test_it_has_the_format_and_no_defaults(document, written):
    assert json.loads(documents.encode(document)) == written
    assert documents.decode("key", documents.encode(document), Sample) == document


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
def test_an_unknown_key_or_word_is_damage_at_every_depth(site, novelty):
    rewrite(site, RECORD, novelty)
    with pytest.raises(DamagedError, match=r"note|rule|kind|tested"):
        documents.read(open_store(str(site / "store")), RECORD, JobRecord)


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"format": FORMAT + 1}, NewerFormatError),
        ({"format": FORMAT + 1, "id": []}, NewerFormatError),
        ({"format": FORMAT, "state": "future"}, DamagedError),
        ({"format": FORMAT, "id": []}, DamagedError),
        ({"format": "two"}, DamagedError),
        ({"format": float("inf")}, DamagedError),
    ],
)
def test_newer_is_told_from_damaged(fields, error):
    data = json.dumps({"id": "a", "night": str(NIGHT)} | fields).encode()
    with pytest.raises(error):
        documents.decode("key", data, JobRecord)


@pytest.mark.parametrize(
    "newer", [layout.catalog("core"), layout.INDEX_HEAD, *layout.journal_entry(1)]
)
def test_fsck_neither_repairs_a_newer_document_nor_calls_it_sound(site, newer):
    rewrite(site, newer, format=FORMAT + 1)
    before = contents(site / "store")
    done = nightwheel("fsck", "--repair", cwd=site, code=None)
    assert done.returncode != 0
    assert "upgrade Nightwheel" in " ".join((done.stdout + done.stderr).split())
    assert contents(site / "store") == before


def test_an_unknown_target_leaves_the_explanation_of_the_others(site):
    def change(status):
        status["targets"][0].update(NOTE, state="failed", reason="no nvcc")
        status["targets"].insert(0, {"target": "xx399-plan9_mips-cpu", "state": "published"})

    rewrite(site, layout.project_status("core"), change, format=1)
    question = ["core>=2", "--store", "store", "--json"]
    assert "no nvcc" in nightwheel("check", *question, cwd=site, code=1).stdout


@pytest.mark.parametrize("value", [Sample(), BuildSettings()])
def test_replace_refuses_a_wrong_name(value):
    with pytest.raises(TypeError, match="has no field cuont"):
        value.replace(cuont=2)
