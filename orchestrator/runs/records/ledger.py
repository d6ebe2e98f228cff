"""A run's job records: changed by compare-and-swap, and watched for others' changes."""

import queue
import threading
import time
from collections.abc import Callable, Collection

from orchestrator.model.base import now
from orchestrator.model.plan import Plan, Run
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout, runs
from orchestrator.store.base import Store

Transition = Callable[[JobRecord], JobRecord | None]
#: For more records than this, one listing tells which have changed.
_ASKED_SINGLY = 4


class Ledger:
    """A run's job records as this process knows them.

    Keeps the newest state seen of each record, and puts its id on `news`. With `only`, it watches
    just those jobs. `disturbed` is when it last found another's change, by the monotonic clock.
    `has_lost` says that a record which it knew has been deleted, as `discard` does.
    """

    def __init__(self, store: Store, night: RunId, only: Collection[str] | None = None) -> None:
        self.store, self.night, self.only = store, night, only
        self.disturbed, self.has_lost = time.monotonic(), False
        self.news: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._records: dict[str, JobRecord] = {}
        self._lock = threading.Lock()

    def __getitem__(self, job_id: str) -> JobRecord:
        return self._records.get(job_id) or JobRecord(id=job_id, night=self.night)

    def records(self) -> dict[str, JobRecord]:
        """The records that are stored, by job id."""
        with self._lock:
            return dict(self._records)

    def view(self, plan: Plan) -> Run:
        """The plan joined with the records, at this moment."""
        return Run(plan, self.records())

    def change(self, job_id: str, change: Transition, *, blindly: bool = False) -> JobRecord:
        """Apply a transition to the stored record.

        `change` returns None to write nothing. Returns the record as it is then stored.
        With `blindly` it is first tried on the record as last seen, which saves reading it.
        """

        def revise(stored: JobRecord | None) -> JobRecord | None:
            record = stored or JobRecord(id=job_id, night=self.night)
            changed = change(record)
            if changed is None or changed == record:
                return None
            return changed.replace(writes=record.writes + 1, updated=now())

        key = layout.record(self.night, job_id)
        stored = documents.update(self.store, key, JobRecord, revise, blindly=blindly)
        if stored is None:
            self._forget(job_id)
            return JobRecord(id=job_id, night=self.night)
        self._see(stored)
        return stored

    def fetch(self, job_id: str) -> JobRecord:
        """The record as it is stored now."""
        return self.change(job_id, lambda record: None)

    def refresh(self, among: Collection[str] | None = None) -> None:
        """Read the watched records that changed since the last call.

        If it watches only some, those that are not `among` these jobs are passed over.
        """
        if self.only is None:
            self.refresh_all()
            return
        asked = [job for job in self.only if among is None or job in among]
        keys = [layout.record(self.night, job_id) for job_id in asked]
        if len(keys) > _ASKED_SINGLY:
            self._read_changed(set(keys).__contains__)
        else:
            self._take(runs.read_records(self.store, keys))

    def refresh_all(self) -> None:
        """Read every record that has changed, also of jobs that are not watched."""
        self._read_changed(lambda key: True)

    def _read_changed(self, is_wanted: Callable[[str], bool]) -> None:
        listed = [e for e in self.store.list(layout.records(self.night)) if is_wanted(e.key)]
        self._take(runs.read_listed_records(self.store, self.night, listed))

    def _take(self, records: dict[str, JobRecord]) -> None:
        if sum(map(self._see, records.values())):
            self.disturbed = time.monotonic()

    def _see(self, record: JobRecord) -> bool:
        with self._lock:
            known = self._records.get(record.id)
            # A damaged record has no writes, so it never hides one that we have read.
            if known and record.writes <= known.writes:
                return False
            self._records[record.id] = record
        self.news.put(record.id)
        return True

    def _forget(self, job_id: str) -> None:
        with self._lock:
            if self._records.pop(job_id, None):
                self.has_lost = True
                self.news.put(job_id)
