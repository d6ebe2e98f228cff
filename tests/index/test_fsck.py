import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from orchestrator.index.catalog.document import catalog_key, read_catalog
from orchestrator.index.fsck.check import fsck
from orchestrator.index.publishing.publish import publish
from orchestrator.index.publishing.yank import undo_yank, yank
from orchestrator.index.retention.hold import hold, holds
from orchestrator.index.retention.prune import prune
from orchestrator.model.site import RetentionSettings
from tests.support.faults import serving
from tests.support.index import (
    BOTH,
    add,
    assert_installable,
    candidate,
    day,
    listed,
    pinned,
    run_night,
)

INDEXES = [f"{channel}/{name}" for channel in ("nightly", "complete") for name in ("cpu", "cu130")]


def everything_listed(store):
    return {(name, i): listed(store, name, i) for name in ("core", "app", "pure") for i in INDEXES}


def remove(store, *prefixes):
    for entry in [entry for prefix in prefixes for entry in store.list(prefix)]:
        store.delete(entry.key)


def found_and_repaired(store):
    """The kinds of error; also that looking changes nothing, and that a repair mends all."""
    before = list(store.list(""))
    errors = fsck(store).errors
    assert list(store.list("")) == before
    assert fsck(store, repair=True).ok
    assert fsck(store).ok
    return {error.kind for error in errors}


def test_pages_metadata_and_constraints_are_written_again(store, tmp_path):
    run_night(store, tmp_path, 1, BOTH)
    page = store.get("whl/nightly/cpu/core/index.html").data
    store.put("whl/nightly/cpu/core/index.html", page.replace(b'content="1">', b'content="99">'))
    store.put("whl/complete/cpu/index.html", b"\xff")
    remove(store, "json/nightly/cpu/app/", "constraints/latest/")
    store.delete(read_catalog(store, "app").files[0].metadata_key)
    assert found_and_repaired(store) == {"page", "metadata", "constraints"}
    assert_installable(store)
    assert pinned(store) == pinned(store, 1)


@pytest.mark.parametrize("damage", ["missing", "flipped", "short"])
def test_a_damaged_wheel_is_unlisted_until_it_is_published_again(folder_store, tmp_path, damage):
    core, app = candidate(tmp_path), candidate(tmp_path, "app", pins=["core"])
    add(folder_store, core, app)
    key, data = f"files/{core.sha256}/{core.filename}", core.origin.read_bytes()
    folder_store.put(key, data[:-1] + b"!" * (damage == "flipped"))
    if damage == "missing":
        folder_store.delete(key)
    assert fsck(folder_store, quick=True).ok == (damage == "flipped")
    assert found_and_repaired(folder_store) == {"file"}
    assert listed(folder_store) == {}
    assert "it is damaged" in listed(folder_store, "app")[app.filename]
    add(folder_store, core)
    assert undo_yank(folder_store, [core.filename]) == [core.filename, app.filename]
    assert fsck(folder_store).problems == []


@pytest.fixture
def lived_in(store, tmp_path):
    """A store with a pruned night, a hidden and a yanked replacement, a yank and a hold."""
    add(store, candidate(tmp_path, "pure", 90))
    for number in (1, 90):
        run_night(store, tmp_path, number, BOTH, variant="cu130")
    prune(store, RetentionSettings(), today=day(100).day)
    again = partial(candidate, tmp_path, night=90, variant="cu130", build=1)
    add(store, again(python="cp311"), again(python="cp312", tag="cp312-cp312-manylinux1_x86_64"))
    yank(store, add(store, candidate(tmp_path, "pure", 91)), "broken")
    hold(store, "pure<2", "for a paper")
    return store


def test_a_lost_catalog_is_rebuilt_with_its_yanks_pins_and_holds(lived_in, tmp_path):
    before = everything_listed(lived_in)
    remove(lived_in, "state/catalog/")
    wheel = candidate(tmp_path, night=99)
    assert "fsck --repair" in publish(lived_in, [wheel])[wheel.filename].refusal
    assert found_and_repaired(lived_in) == {"catalog"}
    assert everything_listed(lived_in) == before
    assert all(file.pins for file in read_catalog(lived_in, "app").files)
    assert [each.hold.reason for each in holds(lived_in)] == ["for a paper"]
    add(lived_in, wheel)
    assert wheel.filename in listed(lived_in)


@pytest.mark.parametrize("store", ["folder"], indirect=True)
@pytest.mark.parametrize("damaged", [None, "catalog/core", "rendered/core", "index", "constraints"])
def test_the_pages_stay_the_same_whatever_state_is_lost(lived_in, damaged):
    before = everything_listed(lived_in)
    lived_in.put(f"state/{damaged}.json", b"{") if damaged else remove(lived_in, "state/")
    assert found_and_repaired(lived_in)
    assert everything_listed(lived_in) == before


@pytest.mark.parametrize("store", ["folder"], indirect=True)
def test_the_html_pages_keep_the_yanks_when_all_else_is_lost(lived_in):
    before = everything_listed(lived_in)
    remove(lived_in, "state/", "json/")
    assert found_and_repaired(lived_in)
    assert everything_listed(lived_in) == before


def test_a_name_that_came_and_went_since_the_backup_stays_reserved(folder_store, tmp_path):
    add(folder_store, candidate(tmp_path))
    backup = {entry.key: folder_store.get(entry.key).data for entry in folder_store.list("state/")}
    add(folder_store, gone := candidate(tmp_path, night=2), candidate(tmp_path, night=3))
    prune(folder_store, RetentionSettings(max_nights=1, grace=0), today=day(3).day)
    remove(folder_store, "state/")
    for key, data in backup.items():
        folder_store.put(key, data)

    assert found_and_repaired(folder_store)

    other = candidate(tmp_path / "other", night=2, requires=["other"])
    assert (other.filename, other.sha256 != gone.sha256) == (gone.filename, True)
    assert publish(folder_store, [other])[other.filename].refusal


def test_the_files_alone_are_enough(folder_store, tmp_path):
    add(folder_store, candidate(tmp_path, variant="cu130"), candidate(tmp_path, "pure"))
    add(folder_store, candidate(tmp_path, variant="cu130", build=1))
    before = everything_listed(folder_store)
    remove(folder_store, "state/", "whl/", "json/")
    assert found_and_repaired(folder_store) == {"catalog"}
    assert everything_listed(folder_store) == before


def test_a_catalog_from_an_old_backup_is_caught_up(folder_store, tmp_path):
    add(folder_store, candidate(tmp_path))
    backup = folder_store.get(catalog_key("core")).data
    add(folder_store, candidate(tmp_path, night=2))
    folder_store.put(catalog_key("core"), backup)
    assert found_and_repaired(folder_store) == {"catalog"}
    assert len(read_catalog(folder_store, "core").files) == len(listed(folder_store)) == 2


def test_a_newer_catalog_is_never_repaired(folder_store, tmp_path):
    add(folder_store, candidate(tmp_path))
    folder_store.put(catalog_key("core"), b'{"format": 99}')
    [error] = fsck(folder_store, repair=True).errors
    assert "upgrade Nightwheel" in error.message
    assert folder_store.get(catalog_key("core")).data == b'{"format": 99}'


def test_a_file_outside_the_catalog_is_a_warning_and_stays_unlisted(folder_store, tmp_path):
    add(folder_store, candidate(tmp_path))
    stray = candidate(tmp_path, night=2)
    folder_store.upload(f"files/{stray.sha256}/{stray.filename}", stray.origin)
    checked = fsck(folder_store, repair=True)
    assert (checked.ok, [problem.kind for problem in checked.problems]) == (True, ["orphan"])
    assert stray.filename not in listed(folder_store)


def test_an_anonymous_reader_gets_the_index_or_is_told_of(store, tmp_path):
    add(store, candidate(tmp_path, variant="cu130"))
    assert fsck(store, public_url=store.url).problems == []
    errors = fsck(store, public_url=f"{store.url}elsewhere").errors
    assert {(error.kind, error.message[:10]) for error in errors} == {("public", "answers 40")}
    assert len(errors) == len(INDEXES) + 2


def test_a_stale_mirror_and_an_open_state_folder_are_errors(folder_store, tmp_path):
    class Mirror(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    add(folder_store, candidate(tmp_path))
    shutil.copytree(Path(folder_store.location), tmp_path / "mirror")
    yank(folder_store, [candidate(tmp_path).filename])
    with serving(partial(Mirror, directory=tmp_path / "mirror")) as url:
        errors = {error.key: error.message for error in fsck(folder_store, public_url=url).errors}
    assert errors.keys() == {f"{url}/whl/nightly/cpu/core/", f"{url}/state/"}
    assert "a cache may hold an old copy" in errors[f"{url}/whl/nightly/cpu/core/"]
