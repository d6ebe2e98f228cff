"""An attempt's log, read from the store, also while it grows."""

import time
from collections.abc import Iterator

from orchestrator.errors import RefusedError, UsageError
from orchestrator.model.record import Attempt, JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select_one
from orchestrator.night import run_ids
from orchestrator.night.records import leases
from orchestrator.night.records.ledger import Ledger
from orchestrator.store import layout
from orchestrator.store.base import Store

#: Below an attempt's staging prefix: its second part, on a device pool.
DEVICE_TESTS = "device/"

_POLL = 1.0


def log_keys(attempt: Attempt) -> tuple[str, str]:
    """The build's log, and that of its tests on a device pool."""
    return attempt.staging + layout.LOG, attempt.staging + DEVICE_TESTS + layout.LOG


def read_log(
    store: Store, run_id: RunId | None, selector: str, number: int | None, follow: bool
) -> Iterator[bytes]:
    """The log of one attempt, in pieces; with `follow`, until the attempt ends."""
    night = run_ids.read_night(store, run_id)
    record = night.record(night.jobs[select_one(selector, night.jobs)])
    ledger = Ledger(store, night.plan.night)
    while follow and not number and record.state == "pending" and _night_is_running(ledger):
        time.sleep(_POLL)
        record = ledger.fetch(record.id)
    if record.state == "reused" and not record.attempts and record.wheel:
        # The wheel was staged beside the log of the attempt that made it.
        yield from _Tail(store, record.wheel.key.rpartition("/")[0] + f"/{layout.LOG}").whole()
        return
    attempt = _attempt(record, number)
    tails = [_Tail(store, key) for key in log_keys(attempt)]
    while follow and _is_under_way(store, ledger.fetch(record.id), attempt):
        yield from (piece for tail in tails for piece in tail.more())
        time.sleep(_POLL)
    yield from tails[0].whole()
    yield from tails[1].more()


class _Tail:
    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key, self._read = store, key, 0

    def more(self) -> Iterator[bytes]:
        entry = self._store.stat(self._key)
        if entry and entry.size > self._read:
            for piece in self._store.stream(self._key, self._read):
                self._read += len(piece)
                yield piece

    def whole(self) -> Iterator[bytes]:
        yield from self.more()
        if not self._read:
            raise RefusedError(f"{self._key} is not in the store: not written yet, or pruned")


def _attempt(record: JobRecord, number: int | None) -> Attempt:
    if not record.attempts:
        why = f": {record.explanation}" if record.explanation else ""
        raise RefusedError(f"{record.id} has no log, because it is {record.state}{why}")
    if number and number > len(record.attempts):
        raise UsageError(f"--attempt: the last one of {record.id} is {len(record.attempts)}")
    return record.attempts[(number or 0) - 1]


def _night_is_running(ledger: Ledger) -> bool:
    ledger.refresh()
    return any(leases.is_held(record) for record in ledger.records().values())


def _is_under_way(store: Store, record: JobRecord, attempt: Attempt) -> bool:
    """A remote build outlives its coordinator: then follow it for as long as its log grows."""
    if record.open_attempt != attempt:
        return False
    if leases.is_held(record):
        return True
    entry = store.stat(log_keys(attempt)[0])
    recent = entry is not None and time.time() - entry.modified.timestamp() < 60
    return recent and not store.stat(attempt.staging + layout.OUTCOME)
