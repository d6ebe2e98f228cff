"""The migration gives one result, however it is killed, raced or repeated."""

import json
import threading

import pytest

from orchestrator.index.journal import read_index
from orchestrator.model.base import FORMAT
from orchestrator.model.run_id import RunId
from orchestrator.store import layout, runs
from orchestrator.store.base import in_parallel
from orchestrator.store.documents import DamagedError
from orchestrator.store.location import open_store
from orchestrator.store.migrations import upgrade
from orchestrator.store.migrations.upgrade import UpgradedStore, migrate
from orchestrator.store.migrations.views import Overlay, Routed
from tests.compatibility.stored import contents, edit, old_site

NIGHT = RunId.parse("2026-03-03")
JOB = "app/cp311-manylinux_x86_64-cpu"


class Killed(BaseException):
    pass


class Mortal(Routed):
    """Dies before the write that follows so many changes. `requests` are the keys that it used."""

    def __init__(self, base, changes=10**6):
        super().__init__(base)
        self.requests, self._left, self._lock = [], changes, threading.Lock()

    def reader(self, key):
        self.requests.append(key)
        return self.base

    def writer(self, key):
        if not self._left:
            raise Killed
        return self.reader(key)

    def put(self, key, data, *, expect=None):
        return self._counting(key, lambda: Routed.put(self, key, data, expect=expect))

    def delete(self, key):
        self._counting(key, lambda: Routed.delete(self, key))

    def _counting(self, key, write):
        with self._lock:
            before = self.base.get(key)
            answer = write()
            self._left -= self.base.get(key) != before
            return answer


class Overtaken(Mortal):
    """Stands still after so many requests, while another machine does the whole migration."""

    def __init__(self, base, after):
        super().__init__(base)
        self._after, self._lock = after, threading.RLock()

    def reader(self, key):
        with self._lock:
            if len(self.requests) == self._after:
                migrate(self.base)
            return super().reader(key)


def private(store):
    """The bytes of every key that is not public."""
    keys = [entry.key for entry in store.list("") if not entry.key.startswith(layout.PUBLIC)]
    return dict(zip(keys, (blob.data for blob in in_parallel(store.get, keys)), strict=True))


def filled(store, folder):
    data = contents(folder)
    in_parallel(lambda key: store.put(key, data[key]), data)
    return store


@pytest.fixture(scope="module", params=[1, 2])
def old(request, tmp_path_factory):
    """The folder of an old store, which tests only read."""
    return old_site(request.param, tmp_path_factory.mktemp("old") / "site") / "store"


@pytest.fixture(scope="module")
def migrated(old, tmp_path_factory):
    store = filled(open_store(str(tmp_path_factory.mktemp("migrated"))), old)
    migrate(store)
    return private(store)


def migrate_dying(store, changes):
    """Start the migration again and again, each time for so many writes. Returns how often."""
    for kills in range(10_000):
        try:
            migrate(Mortal(store, changes))
        except Killed:
            assert not store.stat(layout.FORMAT_MARKER)
        else:
            return kills
    raise AssertionError("it makes no progress")


def test_nothing_of_an_older_format_is_left(migrated):
    documents = [key for key in migrated if key.endswith(".json") and "sigstore" not in key]
    assert {json.loads(migrated[key])["format"] for key in documents} == {FORMAT}


def test_a_kill_at_every_write(old, migrated, folder_store):
    assert migrate_dying(filled(folder_store, old), 1) > 30
    assert private(folder_store) == migrated


@pytest.mark.parametrize("changes", [37, pytest.param(1, marks=pytest.mark.soak)])
def test_kills_on_s3(old, migrated, s3_location, changes):
    store = filled(open_store(s3_location), old)
    assert migrate_dying(store, changes) >= 37 // changes
    assert private(store) == migrated


def test_machines_that_migrate_at_once(old, migrated, s3_location):
    store = filled(open_store(s3_location), old)
    in_parallel(migrate, [open_store(s3_location) for _ in range(3)])
    assert private(store) == migrated


@pytest.mark.parametrize(
    ("old", "step"),
    [(1, 5), (2, 97), *(pytest.param(old, 1, marks=pytest.mark.soak) for old in (1, 2))],
    indirect=["old"],
)
def test_a_machine_that_is_overtaken_at_any_request(old, migrated, step):
    migrate(alone := Mortal(Overlay(open_store(str(old)))))
    # A reader that is overtaken may lack the head's checkpoint, and then reads the journal.
    others = sorted(migrated.keys() - {layout.FORMAT_MARKER, layout.INDEX_HEAD})

    for after in range(0, len(alone.requests), step):
        migrate(Overtaken(store := Overlay(open_store(str(old))), after))
        assert private(store) == migrated, after

        reader = UpgradedStore(Overtaken(Overlay(open_store(str(old))), after))
        assert read_index(reader).head == read_index(store).head, after
        assert [key for key in others if reader.get(key).data != migrated[key]] == [], after


def test_a_reader_follows_the_store_once_another_command_has_migrated_it(old, monkeypatch):
    """`serve` must not go on serving the pages that it converted in memory."""
    monkeypatch.setattr(upgrade, "RECHECK_SECONDS", 0)
    page = "whl/nightly/cpu/core/index.html"
    reader = UpgradedStore(store := Overlay(open_store(str(old))))
    read_index(reader)
    assert reader.get(page).data != store.get(page).data

    UpgradedStore(store).put(page, b"tonight's page")

    assert reader.get(page).data == b"tonight's page"


@pytest.mark.parametrize("changes", [0, 1, 9, 14, 40])
def test_a_reader_sees_the_result_before_it_is_whole(old, migrated, folder_store, changes):
    with pytest.raises(Killed):
        migrate(Mortal(filled(folder_store, old), changes))

    seen = private(UpgradedStore(Mortal(folder_store, 0)))

    assert seen == {key: data for key, data in migrated.items() if key != layout.FORMAT_MARKER}


def test_it_may_be_repeated_and_a_current_store_costs_one_request(old, migrated, folder_store):
    migrate(filled(folder_store, old))
    migrate(folder_store)
    assert private(folder_store) == migrated

    store = UpgradedStore(counted := Mortal(folder_store))
    for _ in range(2):
        store.get("state/any")
        store.put("state/any", b"")
    assert counted.requests == [layout.FORMAT_MARKER, *["state/any"] * 4]


def test_a_worker_touches_only_its_own_keys(old, folder_store):
    store = UpgradedStore(counted := Mortal(filled(folder_store, old)))
    keys = [f"{layout.STAGING}probe", layout.snapshot("any")]
    store.put(keys[0], b"")
    store.get(keys[1])
    assert counted.requests == keys


@pytest.mark.parametrize(
    "damage",
    [
        lambda file: file.write_text("{"),
        lambda file: file.write_text("[]"),
        lambda file: edit(file, lambda _: None, attempts=[7], made="x", kept=3, jobs=[7]),
    ],
)
@pytest.mark.parametrize("key", [layout.record(NIGHT, JOB), layout.plan(NIGHT)])
def test_a_damaged_document_costs_only_itself(old, migrated, tmp_path, key, damage):
    store = filled(open_store(str(tmp_path)), old)
    store.copy(layout.plan(NIGHT), layout.plan_copy(NIGHT))  # which format 1 lacks
    damage(tmp_path / key)

    migrate(store)

    if key == layout.plan(NIGHT):
        with pytest.raises(DamagedError):
            runs.read_plan(store, NIGHT)
        store.copy(layout.plan_copy(NIGHT), key)
    night = runs.read_run(store, NIGHT)
    lost = {job for job, record in night.records.items() if record.damaged}
    assert (lost, len(night.records) > 3) == ({JOB} if JOB in key else set(), True)
    others = [each for each in migrated if each.startswith(layout.RECORDS) and each != key]
    assert all(store.get(each).data == migrated[each] for each in others)
