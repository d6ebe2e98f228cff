"""A crash at each write. Dying just after one write is dying just before the next."""

from contextlib import suppress
from itertools import count

import pytest

from orchestrator.index.changes import yank
from orchestrator.index.fsck.check import fsck
from orchestrator.index.journal import read_catalog
from orchestrator.index.pages.views import pages_of
from orchestrator.index.pages.writing import content, page_keys
from orchestrator.index.retention.prune import prune
from orchestrator.model.site import RetentionSettings
from orchestrator.store import layout
from orchestrator.store.location import open_store
from tests.support.faults import Crash, Watched
from tests.support.index import add, assert_installable, candidate, day, run_night


def first_publish(store, folder):
    wheels = [candidate(folder), candidate(folder, "app", pins=["core"])]
    add(store, wheels[0])
    return lambda dying: add(dying, wheels[1])


def rebuild(store, folder):
    add(store, candidate(folder), candidate(folder, "app", pins=["core"]))
    return lambda dying: add(dying, candidate(folder, build=1))


def pruning(store, folder):
    for night in (1, 2):
        add(store, candidate(folder, night=night), candidate(folder, "app", night, pins=["core"]))
    return lambda dying: prune(dying, RetentionSettings(grace=0), today=day(300).day)


def whole_night(store, folder):
    return lambda dying: run_night(dying, folder, 1, {"core": ["cp311"], "app": ["cp311"]})


def yanking(store, folder):
    core, _ = run_night(store, folder, 1, {"core": ["cp311"], "app": ["cp311"]})
    return lambda dying: yank(dying, [core], "broken")


class Life:
    """Lets so many writes through, and remembers what each key held before."""

    def __init__(self, store):
        self.store, self.writes_left, self.before = store, -1, {}

    @property
    def mortal(self):
        """The store as a new process has it."""
        return Watched(self.store, self._request)

    def _request(self, verb, key):
        if verb in Watched.WRITES and key != "state/probe":
            if self.writes_left == 0:
                raise Crash
            self.writes_left -= 1
            if key not in self.before:
                self.before[key] = self.store.get(key)

    def rewind(self):
        for key, blob in self.before.items():
            self.store.put(key, blob.data) if blob else self.store.delete(key)


def outcome(store):
    """Every key, what the catalogs hold, and whether each project's pages are up to date."""
    store = open_store(store.location)
    catalogs = [read_catalog(store, project) for project in ("core", "app")]
    for catalog, index in ((c, index) for c in catalogs for index in c.pages):
        for key in page_keys(store, f"{index}/{catalog.project}"):
            assert store.get(key).data == content(pages_of(catalog)(index), key)
    files = {file.filename: file.live for catalog in catalogs for file in catalog.files}
    logs = (layout.REQUESTS, layout.JOURNAL, layout.JOURNAL_COPIES)
    keys = [entry.key for entry in store.list("") if not entry.key.startswith(logs)]
    return keys, files, [c.complete for c in catalogs]


def crash_at_each_write(store, work, step=1):
    life = Life(store)
    work(life.mortal)
    assert fsck(open_store(store.location), quick=True).problems == []
    wanted = outcome(store)
    for writes in count(0, step):
        life.rewind()
        life.writes_left = writes
        with suppress(Crash):
            work(life.mortal)
            return writes
        assert_installable(store)
        life.writes_left = -1
        work(life.mortal)
        assert outcome(store) == wanted
    return None


@pytest.mark.parametrize("scene", [first_publish, rebuild, pruning])
@pytest.mark.parametrize(
    ("store", "step"),
    # A bucket gets each page twice, so an odd step falls both between and after the two.
    [("folder", 1), ("s3", 5), pytest.param("s3", 1, marks=pytest.mark.soak)],
    indirect=["store"],
)
def test_no_crash_leaves_a_dead_link_and_the_next_run_finishes(store, tmp_path, scene, step):
    assert crash_at_each_write(store, scene(store, tmp_path), step) >= 6


@pytest.mark.parametrize("scene", [whole_night, yanking])
def test_the_complete_channel_installs_after_any_crash(folder_store, tmp_path, scene):
    assert crash_at_each_write(folder_store, scene(folder_store, tmp_path)) >= 6
