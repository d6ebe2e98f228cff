"""An attempt's log, read from the store, also while it grows."""

import time
from collections import Counter
from collections.abc import Iterator

from orchestrator.errors import RefusedError, UsageError
from orchestrator.model.attempt import ALSO
from orchestrator.model.record import Attempt, JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select_one
from orchestrator.runs import run_ids
from orchestrator.runs.records import leases
from orchestrator.runs.records.ledger import Ledger
from orchestrator.store import layout
from orchestrator.store.attempts import log_keys, prefixes_of_tests
from orchestrator.store.base import Store

_POLL = 1.0


def read_log(
    store: Store,
    run_id: RunId | None,
    selector: str,
    number: int | None,
    follow: bool,
    test: str | None = None,
) -> Iterator[bytes]:
    """The log of one attempt, or of one further test, in pieces; with `follow`, until it ends."""
    run = run_ids.read_run(store, run_id)
    record = run.record(run.jobs[select_one(selector, run.jobs)])
    ledger = Ledger(store, run.plan.night)
    while follow and not number and record.state == "pending" and _is_at_work(ledger):
        time.sleep(_POLL)
        record = ledger.fetch(record.id)
    if record.state == "reused" and not record.attempts and record.wheel:
        # The wheel was staged beside the log of the attempt that made it.
        yield from _Logs(store, record.wheel.key.rpartition("/")[0] + "/", test).rest()
        return
    attempt = _attempt(record, number)
    logs = _Logs(store, attempt.staging, test)
    while follow and _is_under_way(store, ledger.fetch(record.id), attempt):
        yield from logs.more()
        time.sleep(_POLL)
    yield from logs.rest()


class _Logs:
    """Reads an attempt's logs, or one `test`'s, from where the last call stopped."""

    def __init__(self, store: Store, staging: str, test: str | None) -> None:
        self._store, self._staging, self._test = store, staging, test
        self._first = staging + (f"{ALSO}{test}/" if test else "") + layout.LOG
        self._read: Counter[str] = Counter()

    def more(self) -> Iterator[bytes]:
        keys = log_keys(self._store, self._staging)
        for key in (key for key in keys if not self._test or key == self._first):
            entry = self._store.stat(key)
            if entry and entry.size > self._read[key]:
                for piece in self._store.stream(key, self._read[key]):
                    self._read[key] += len(piece)
                    yield piece

    def rest(self) -> Iterator[bytes]:
        yield from self.more()
        if self._read[self._first]:
            return
        if self._test:
            begun = [
                key.split("/")[-2] for key in prefixes_of_tests(self._store, self._staging)[:-1]
            ]
            raise UsageError(
                f"--test: the attempt has no log of a test '{self._test}'; "
                f"it has {', '.join(begun) or 'none'}"
            )
        raise RefusedError(f"{self._first} is not in the store: not written yet, or pruned")


def _attempt(record: JobRecord, number: int | None) -> Attempt:
    if not record.attempts:
        why = f": {record.explanation}" if record.explanation else ""
        raise RefusedError(f"{record.id} has no log, because it is {record.state}{why}")
    if number and number > len(record.attempts):
        raise UsageError(f"--attempt: the last one of {record.id} is {len(record.attempts)}")
    return record.attempts[(number or 0) - 1]


def _is_at_work(ledger: Ledger) -> bool:
    ledger.refresh()
    return any(leases.is_held(record) for record in ledger.records().values())


def _is_under_way(store: Store, record: JobRecord, attempt: Attempt) -> bool:
    """A remote build outlives its coordinator: then follow it for as long as its log grows."""
    if record.open_attempt != attempt:
        return False
    if leases.is_held(record):
        return True
    entry = store.stat(attempt.staging + layout.LOG)
    recent = entry is not None and time.time() - entry.modified.timestamp() < 60
    return recent and not store.stat(attempt.staging + layout.OUTCOME)
