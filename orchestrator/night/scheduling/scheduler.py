"""Start each job when its needs are staged and its pool has a slot, until all have ended."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from orchestrator.night.records import leases
from orchestrator.night.scheduling.assignments import Assigner
from orchestrator.night.scheduling.attempts import Attempts, Underway
from orchestrator.night.scheduling.board import Board
from orchestrator.night.scheduling.periodic import Periodic
from orchestrator.night.scheduling.routing import Router
from orchestrator.pools.base import Pool, Stop

_TICK = 0.25
_POLL = 1.0
_TIME_TO_STOP = 90


class Scheduler:
    """One thread per attempt; everything else happens in the caller's, as records change.

    When the store fails, no new job starts, but those under way may finish.
    """

    def __init__(self, assigner: Assigner, router: Router, board: Board) -> None:
        self._ledger, self._graph, self._lease = (
            assigner.ledger,
            assigner.graph,
            assigner.site.lease,
        )
        self._attempts, self._router, self._board = Attempts(assigner, router), router, board
        self._underway: dict[str, tuple[Underway, threading.Thread]] = {}
        self._ended: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._error: BaseException | None = None
        self._next_tick = 0.0

    def run(self) -> None:
        with (
            Periodic("renew the claims", self._renew, self._lease / 4, punctual=True),
            Periodic("read the job records", self._ledger.refresh, _POLL) as watching,
        ):
            try:
                self._loop(watching)
            finally:
                self._stop_all()
        for error in filter(None, (self._error, *self._router.down.values())):
            raise error

    def _loop(self, watching: Periodic) -> None:
        changed = list(self._board.open)
        while True:
            self._guarded(self._advance, changed)
            if not self._underway:
                self._error = self._error or (watching.error if self._board.open else None)
                if self._error or (not self._board.open and self._ledger.news.empty()):
                    return
            changed = self._news()

    def _guarded(self, step: Callable[[list[str]], None], changed: list[str]) -> None:
        try:
            step(changed)
        except Exception as error:
            self._error = self._error or error

    def _advance(self, changed: list[str]) -> None:
        while not self._ended.empty():
            changed.append(self._ended.get())
            del self._underway[changed[-1]]
        for work, _ in self._underway.values():
            self._check_claim(work)
        if not self._error:
            self._reconsider(changed)
            for pool in list(self._board.queues):
                self._fill(pool)

    def _reconsider(self, changed: list[str]) -> None:
        """A job that ends may decide its dependents even though no record changes."""
        waiting = list(reversed(dict.fromkeys(changed)))
        while waiting:
            job_id = waiting.pop()
            if job_id in self._board and job_id not in self._underway:
                self._board.consider(job_id)
                waiting += self._graph.dependents[job_id]

    def _news(self) -> list[str]:
        changed = []
        with suppress(queue.Empty):
            changed.append(self._ledger.news.get(timeout=_TICK))
            while True:
                changed.append(self._ledger.news.get_nowait())
        if time.monotonic() >= self._next_tick:
            self._next_tick = time.monotonic() + _TICK
            changed += self._board.timed
        return changed

    def _fill(self, pool: Pool) -> None:
        slots = self._router.slots(pool)
        while slots.acquire(blocking=False):
            job_id = self._board.take(pool)
            if job_id is None:
                slots.release()
                return
            self._start(job_id, pool, slots)

    def _start(self, job_id: str, pool: Pool, slots: threading.Semaphore) -> None:
        @cache
        def free_slot() -> None:
            slots.release()
            self._ledger.news.put(job_id)

        work = Underway(job_id, pool, Stop(), free_slot)
        adopt = self._ledger[job_id].state == "running"
        step = self._attempts.adopt if adopt else self._attempts.begin
        thread = threading.Thread(target=self._carry_out, args=(step, work), daemon=True)
        self._underway[job_id] = (work, thread)
        thread.start()

    def _carry_out(self, step: Callable[[Underway], None], work: Underway) -> None:
        try:
            step(work)
        except BaseException as error:
            self._error = self._error or error
        finally:
            work.free_slot()
            self._ended.put(work.job_id)
            self._ledger.news.put(work.job_id)

    def _check_claim(self, work: Underway) -> None:
        """A closed attempt was cancelled or replaced; an open one of another's was taken over."""
        if work.number is None:
            return
        record = self._ledger[work.job_id]
        if not record.open_attempt or record.open_attempt.number != work.number:
            work.stop.cancel()
        elif not leases.is_mine(record):
            work.stop.leave()

    def _renew(self) -> None:
        for work, _ in list(self._underway.values()):
            if work.number is not None:
                self._attempts.renew(work.job_id)

    def _stop_all(self) -> None:
        for work, _ in self._underway.values():
            work.stop.leave()
        deadline = time.monotonic() + _TIME_TO_STOP
        for _, thread in self._underway.values():
            thread.join(max(0, deadline - time.monotonic()))
