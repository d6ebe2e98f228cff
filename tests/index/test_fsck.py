import shutil
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest

from orchestrator.errors import FormatError
from orchestrator.index.changes import discard, hold, holds, promote, undo_yank, yank
from orchestrator.index.fsck.check import fsck
from orchestrator.index.journal import read_catalog, read_index
from orchestrator.index.publish import publish
from orchestrator.index.retention.prune import prune
from orchestrator.model.site import RetentionSettings
from orchestrator.store import layout
from orchestrator.store.location import open_store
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
    store = open_store(store.location)
    before = list(store.list(""))
    errors = fsck(store).errors
    assert list(store.list("")) == before
    assert fsck(store, repair=True).ok
    assert fsck(store).ok
    return {error.kind for error in errors}


def test_pages_metadata_and_constraints_are_written_again(store, tmp_path):
    run_night(store, tmp_path, 1, BOTH)
    page = store.get("whl/nightly/cpu/core/index.html").data
    store.put("whl/nightly/cpu/core/index.html", page.replace(b"core-", b"cone-"))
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


@pytest.mark.parametrize("store", ["folder"], indirect=True)
@pytest.mark.parametrize("how", ["damaged", "lost"])
def test_any_one_entry_or_checkpoint_costs_nothing(lived_in, tmp_path, how):
    wanted = read_index(lived_in)
    prefixes = (layout.JOURNAL, layout.JOURNAL_COPIES, layout.CATALOG)
    keys = [layout.INDEX_HEAD, *(e.key for prefix in prefixes for e in lived_in.list(prefix))]
    for key in keys:
        lived_in.put(key, b"{") if how == "damaged" else lived_in.delete(key)

        index = read_index(open_store(lived_in.location))

        assert (index.head, index.catalogs()) == (wanted.head, wanted.catalogs())
        # A lost checkpoint is no fault, and comes back with a later change.
        is_fault = how == "damaged" or "journal" in key
        assert found_and_repaired(lived_in) == ({"catalog"} if is_fault else set())


@pytest.mark.parametrize("lost", ["state/", "journal/"])
def test_the_index_goes_on_without_either_folder(lived_in, tmp_path, lost):
    before = everything_listed(lived_in)
    remove(lived_in, lost)
    store = open_store(lived_in.location)

    [name] = add(store, candidate(tmp_path, "other", 99))

    assert listed(store, "other") == {name: False}
    assert everything_listed(store) == before
    [held] = holds(store)
    assert held.action.reason == ("" if lost == "state/" else "for a paper")
    assert found_and_repaired(store) == (set() if lost == "state/" else {"catalog"})


def test_the_journal_holds_nothing_private(folder_store, tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.index.draft.who", lambda: "secret person")
    [name] = add(folder_store, replace(candidate(tmp_path, python="cp311"), channel="test"))
    yank(folder_store, [name], "shown by installers")
    undo_yank(folder_store, [name], "secret")
    hold(folder_store, "core>0.dev0", "secret")
    promote(folder_store, [name], "secret", dry_run=False)
    discard(folder_store, day(2), None, "secret", force=False, dry_run=False)

    keys = [entry.key for entry in folder_store.list("")]
    telling = [key for key in keys if b"secret" in folder_store.get(key).data]
    assert len(telling) == 5
    assert all(key.startswith(layout.REQUESTS) for key in telling)


@pytest.mark.parametrize("lost", ["the last entries", "an entry in the middle", "everything"])
def test_files_of_lost_entries_keep_their_names_and_return_as_yanked(folder_store, tmp_path, lost):
    [first] = add(folder_store, candidate(tmp_path))
    backup = {entry.key: folder_store.get(entry.key).data for entry in folder_store.list("state/")}
    second, third = (add(folder_store, candidate(tmp_path, night=n))[0] for n in (2, 3))
    remove(folder_store, "state/", *["journal/"] * (lost != "an entry in the middle"))
    for key, data in backup.items() if lost != "everything" else ():
        folder_store.put(key, data)
    if lost == "an entry in the middle":
        folder_store.put(layout.journal_entry(2)[0], b"{")
    other = candidate(tmp_path / "other", night=2, requires=["other"])
    with pytest.raises(FormatError, match="fsck --repair"):
        publish(open_store(folder_store.location), [other])
    for entry in list(folder_store.list(f"files/{other.sha256}/")):
        folder_store.delete(entry.key)

    assert "catalog" in found_and_repaired(folder_store)

    store = open_store(folder_store.location)
    live = {"the last entries": [first], "an entry in the middle": [first, third]}.get(lost, [])
    assert {name: why is False for name, why in listed(store).items()} == {
        name: name in live for name in (first, second, third)
    }
    assert "already published" in publish(store, [other])[second].refusal
    assert undo_yank(store, [second]) == [second]


def test_a_promoted_file_that_was_away_is_never_deleted_and_comes_back(folder_store, tmp_path):
    wheels = candidate(tmp_path, python="cp311"), candidate(tmp_path, "app", pins=["core"])
    core, app = add(folder_store, *(replace(wheel, channel="test") for wheel in wheels))
    promote(folder_store, [core, app], "", dry_run=False)
    key = f"files/{wheels[0].sha256}/{core}"
    folder_store.delete(key)
    assert found_and_repaired(folder_store) == {"file"}
    folder_store.upload(key, wheels[0].origin)

    assert prune(folder_store, RetentionSettings(grace=0), today=day(9000).day).deleted == []

    assert found_and_repaired(folder_store) == {"file"}
    assert listed(folder_store, "core", "release/cpu") == {core: False}
    assert listed(folder_store, "app", "release/cpu") == {app: False}


def test_a_name_that_came_and_went_since_the_backup_stays_reserved(folder_store, tmp_path):
    add(folder_store, candidate(tmp_path))
    backup = {entry.key: folder_store.get(entry.key).data for entry in folder_store.list("state/")}
    add(folder_store, gone := candidate(tmp_path, night=2), candidate(tmp_path, night=3))
    prune(folder_store, RetentionSettings(max_nights=1, grace=0), today=day(3).day)
    remove(folder_store, "state/")
    for key, data in backup.items():
        folder_store.put(key, data)

    other = candidate(tmp_path / "other", night=2, requires=["other"])
    assert (other.filename, other.sha256 != gone.sha256) == (gone.filename, True)
    assert publish(open_store(folder_store.location), [other])[other.filename].refusal


def test_a_newer_catalog_is_never_repaired(folder_store, tmp_path):
    add(folder_store, candidate(tmp_path))
    folder_store.put(layout.catalog("core"), b'{"format": 99}')
    [error] = fsck(open_store(folder_store.location), repair=True).errors
    assert "upgrade Nightwheel" in error.message
    assert folder_store.get(layout.catalog("core")).data == b'{"format": 99}'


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
    [problem] = fsck(store, public_url=f"{store.url}elsewhere").problems
    assert (problem.kind, problem.severity) == ("public", "error")
    assert "for every page and file; check `public-url`" in problem.message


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
