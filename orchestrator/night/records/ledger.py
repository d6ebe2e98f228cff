"""A night's job records: changed by compare-and-swap, and watched for others' changes."""

import queue
import threading
import time
from collections.abc import Callable, Collection

from orchestrator.model.base import now
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout, nights
from orchestrator.store.base import ABSENT, Store

Transition = Callable[[JobRecord], JobRecord | None]
#: For more records than this, one listing tells which have changed.
_ASKED_SINGLY = 4


class Ledger:
    """A night's job records as this process knows them.

    Keeps the newest revision seen of each record, and puts its id on `news`. With `only`, it
    watches just those jobs. `disturbed` is when it last found another's change, by the monotonic
    clock.
    """

    def __init__(self, store: Store, night: RunId, only: Collection[str] | None = None) -> None:
        self.store, self.night, self.only = store, night, only
        self.disturbed = time.monotonic()
        self.news: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._records: dict[str, JobRecord] = {}
        self._stamps: dict[str, str] = {}
        self._written: dict[str, documents.Stored[JobRecord]] = {}
        self._lock = threading.Lock()

    def __getitem__(self, job_id: str) -> JobRecord:
        return self._records.get(job_id) or JobRecord(id=job_id, night=self.night)

    def records(self) -> dict[str, JobRecord]:
        """The records that are stored, by job id."""
        with self._lock:
            return dict(self._records)

    def view(self, plan: Plan) -> Night:
        """The plan joined with the records, at this moment."""
        return Night(plan, self.records())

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
            return changed.replace(revision=record.revision + 1, updated=now())

        key = layout.record(self.night, job_id)
        unwritten = None if job_id in self._records else documents.Stored[JobRecord](None, ABSENT)
        known = self._written.get(job_id, unwritten) if blindly else None
        stored = documents.swap(self.store, key, JobRecord, revise, known)
        if stored.document is None:
            return JobRecord(id=job_id, night=self.night)
        self._written[job_id] = stored
        self._see(stored.document)
        # On S3 a listing's stamp is the etag, so `refresh` need not read our own write.
        self._stamps[key] = stored.etag
        return stored.document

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
            self._take(nights.read_records(self.store, keys))

    def refresh_all(self) -> None:
        """Read every record that has changed, also of jobs that are not watched."""
        self._read_changed(lambda key: True)

    def _read_changed(self, is_wanted: Callable[[str], bool]) -> None:
        listed = (e for e in self.store.list(layout.records(self.night)) if is_wanted(e.key))
        changed = [entry for entry in listed if self._stamps.get(entry.key) != entry.stamp]
        self._take(nights.read_listed_records(self.store, self.night, changed))
        self._stamps |= {entry.key: entry.stamp for entry in changed}

    def _take(self, records: dict[str, JobRecord]) -> None:
        if sum(map(self._see, records.values())):
            self.disturbed = time.monotonic()

    def _see(self, record: JobRecord) -> bool:
        with self._lock:
            known = self._records.get(record.id)
            # A damaged record has revision 0, so it never hides one that we have read.
            if known and record.revision <= known.revision:
                return False
            self._records[record.id] = record
        self.news.put(record.id)
        return True
