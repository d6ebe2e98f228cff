"""A night's job records: changed by compare-and-swap, and watched for others' changes."""

import queue
import threading
from collections.abc import Callable

from orchestrator.model.base import now
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout, nights
from orchestrator.store.base import Store

Transition = Callable[[JobRecord], JobRecord | None]


class Ledger:
    """A night's job records as this process knows them.

    Keeps the newest revision seen of each record, and puts its id on `news`.
    """

    def __init__(self, store: Store, night: RunId) -> None:
        self.store, self.night = store, night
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
        known = self._written.get(job_id) if blindly else None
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

    def refresh(self) -> None:
        """Read the records that changed since the last call."""
        listed = {entry.key: entry.stamp for entry in self.store.list(layout.records(self.night))}
        changed = [key for key, stamp in listed.items() if self._stamps.get(key) != stamp]
        for record in nights.read_records(self.store, changed).values():
            self._see(record)
        self._stamps |= {key: listed[key] for key in changed}

    def _see(self, record: JobRecord) -> None:
        with self._lock:
            known = self._records.get(record.id)
            # A damaged record has revision 0, so it never hides one that we have read.
            if known and record.revision <= known.revision:
                return
            self._records[record.id] = record
        self.news.put(record.id)
