"""Brings a store to today's format before it is used.

A marker says that a store is at that format. A store without one is migrated, whole, before the
first write to it. Until then it is read through an overlay that holds the migration in memory.
"""

import threading
import time
from functools import partial

from orchestrator.model.base import FORMAT
from orchestrator.store import documents, layout
from orchestrator.store.base import Store, delete_below
from orchestrator.store.migrations import index, plain, runs
from orchestrator.store.migrations.views import Overlay, Routed
from orchestrator.store.migrations.wheel_tests import forget_settings

#: Keys that say nothing of the format. A worker's credentials may reach only these.
_OF_WORKERS = (layout.STAGING, layout.SNAPSHOTS, layout.COMPILER_CACHE)
#: What `doctor` writes, which must not upgrade a store that it only examines.
_PROBES = (layout.PROBE, f"{layout.STATUS}probe-", ".gitignore")
#: A reader of an older store asks this often whether another command has migrated it since.
RECHECK_SECONDS = 1.0


def migrate(store: Store) -> None:
    """Convert whatever is of an older format, and then write the marker.

    It is safe to kill at any write, to repeat, and to run on several machines at once.
    """
    index.fence(store)
    _convert(store)
    store.put(layout.FORMAT_MARKER, plain.encode({}))


def _convert(store: Store) -> None:
    runs.migrate(store)
    delete_below(store, "state/record-packs/")
    plain.convert(store, plain.keys_below(store, "state/history/"), partial(forget_settings, store))
    plain.convert(store, ["state/alerts.json"])
    plain.convert(store, ["state/third-party.json"])
    index.migrate(store)


def is_current(store: Store) -> bool:
    """Whether the marker says that the store is at today's format. Raises NewerFormatError."""
    marker = plain.read(store, layout.FORMAT_MARKER)
    if marker:
        documents.refuse_newer(layout.FORMAT_MARKER, marker.format)
    return marker is not None and marker.format == FORMAT


class UpgradedStore(Routed):
    """A store of any released format, seen as one of today's. Reading it never writes to it."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self._view: Store | None = None
        self._checked, self._lock = 0.0, threading.Lock()

    def reader(self, key: str) -> Store:
        if key.startswith((*layout.PUBLIC, *_OF_WORKERS)) and not self._view:
            return self.base
        with self._lock:
            is_due = time.monotonic() - self._checked >= RECHECK_SECONDS
            if not self._view or (is_due and self._view is not self.base):
                current = self.base if is_current(self.base) else None
                self._view = current or self._view or self._migrated_in_memory()
                self._checked = time.monotonic()
            return self._view

    def writer(self, key: str) -> Store:
        if key.startswith(_PROBES) or (key.startswith(_OF_WORKERS) and not self._view):
            return self.base
        with self._lock:
            if self._view is not self.base and not is_current(self.base):
                migrate(self.base)
            self._view = self.base
            return self.base

    def _migrated_in_memory(self) -> Store:
        overlay = Overlay(self.base)
        # An empty store is not fenced, so that it still looks empty.
        if any(self.base.list(layout.STATE)):
            index.fence(overlay)
        _convert(overlay)
        return overlay
