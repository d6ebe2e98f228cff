"""Decide, from its record and those of its needs, what is to happen with each job next."""

import heapq
import time
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Literal

from orchestrator.model.base import now
from orchestrator.model.record import BROKEN, BUILT, JobRecord
from orchestrator.model.site import PoolSettings
from orchestrator.night.records import leases, retries, transitions
from orchestrator.night.scheduling.assignments import Assigner
from orchestrator.night.scheduling.routing import Router
from orchestrator.pools.base import Pool
from orchestrator.pools.external import ExternalPool
from orchestrator.text.logs import log

#: `ready` for a pool, `waiting` for a need, `timed` until a lease or a wait runs out, or `done`.
Place = Literal["ready", "waiting", "timed", "done"]


class Board:
    """Holds the jobs that are not done. Without `build` only finished attempts are taken up.

    `requested` are the jobs whose rebuild this process asked for.
    """

    def __init__(
        self,
        assigner: Assigner,
        router: Router,
        job_ids: Collection[str],
        priority: Mapping[str, float],
        *,
        build: bool = True,
        requested: Collection[str] = (),
    ) -> None:
        self._assigner, self._router, self._priority = assigner, router, priority
        self._build, self._requested = build, requested
        self._ledger, self._graph = assigner.ledger, assigner.graph
        self._order = {job_id: number for number, job_id in enumerate(job_ids)}
        self.open: dict[str, Place] = dict.fromkeys(job_ids, "waiting")
        self.timed: set[str] = set()
        self.queues: dict[Pool, list[tuple[float, int, str]]] = defaultdict(list)
        self._started = now()
        self._deadlines: dict[tuple[str, int, int], float] = {}
        self._first_expiry: dict[str, datetime] = {}

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._order

    def consider(self, job_id: str) -> None:
        record = self._ledger[job_id]
        if record.state == "running":
            place, pool = self._running(record)
        elif transitions.is_waiting(record):
            place, pool = self._waiting(record)
        else:
            place, pool = "done", None
        if pool and self.open.get(job_id) != "ready":
            # An attempt to take over comes first: its build may be using a slot already.
            urgency = float("inf") if record.state == "running" else self._priority[job_id]
            heapq.heappush(self.queues[pool], (-urgency, self._order[job_id], job_id))
        self.open[job_id] = place
        (self.timed.add if place == "timed" else self.timed.discard)(job_id)
        if place == "done":
            del self.open[job_id]

    def take(self, pool: Pool) -> str | None:
        """The most urgent job that is still ready."""
        while self.queues[pool]:
            *_, job_id = heapq.heappop(self.queues[pool])
            if self.open.get(job_id) == "ready":
                self.open[job_id] = "waiting"
                if pool.name not in self._router.down:
                    return job_id
                self._ledger.news.put(job_id)
        return None

    def _running(self, record: JobRecord) -> tuple[Place, Pool | None]:
        if leases.is_held(record):
            return ("timed" if self._build or self._may_lapse(record) else "done"), None
        name = record.attempts[-1].pool
        # Of a pool that has left the site file, only a stored outcome can be taken up.
        pool = self._router.named(name) or ExternalPool(name, PoolSettings())
        device_pool = self._assigner.job(record.id).settings.test.device_pool
        return ("done", None) if self._router.down.keys() & {name, device_pool} else ("ready", pool)

    def _may_lapse(self, record: JobRecord) -> bool:
        """An owner elsewhere shows that it lives by renewing its lease."""
        assert record.lease
        first = self._first_expiry.setdefault(record.id, record.lease.expires)
        return leases.is_alive(record.lease.owner) is None and record.lease.expires == first

    def _waiting(self, record: JobRecord) -> tuple[Place, Pool | None]:
        job = self._assigner.job(record.id)
        if job.blocked:
            unplanned = self._assigner.plan.recipes[job.recipe].error
            return self._set_aside(record, "failed" if unplanned else "blocked", job.blocked)
        needs = [self._ledger[need] for need in self._graph.all_needs(record.id)]
        for need in needs:
            if need.state in BROKEN and need.id not in self.open:
                return self._set_aside(
                    record, "blocked", f"it needs {need.id}, which is {need.state}"
                )
        if record.state == "blocked" and not any(need.state in BROKEN for need in needs):
            self._ledger.change(record.id, transitions.unblock)
        if unbuilt := [need.id for need in needs if need.state not in BUILT]:
            return ("waiting" if any(need in self.open for need in unbuilt) else "done"), None
        return self._route(record)

    def _route(self, record: JobRecord) -> tuple[Place, Pool | None]:
        last = record.last_outcome
        if record.state == "unroutable" and last and record.attempts[-1].claimed >= self._started:
            return "done", None
        pool = self._router.pool_for(record.id)
        if not pool:
            return self._refuse(record, "no pool of the site file selects it")
        if isinstance(pool, ExternalPool):
            return self._await_external(record, pool)
        if not self._build:
            return "done", None
        if refusal := self._router.refusal(pool, self._assigner.job(record.id)):
            return self._refuse(record, f"pool '{pool.name}': {refusal}")
        due = retries.not_before(record, self._assigner.site.retries)
        return ("timed", None) if due and due > now() else ("ready", pool)

    def _refuse(self, record: JobRecord, reason: str) -> tuple[Place, None]:
        """Somebody else's rebuild is left to them: their machine may be able to do it."""
        if (record.kept or record.respin) and record.id not in self._requested:
            return "done", None
        return self._set_aside(record, "unroutable", reason)

    def _await_external(self, record: JobRecord, pool: ExternalPool) -> tuple[Place, None]:
        turn = (record.id, len(record.attempts), len(record.rebuilds))
        deadline = self._deadlines.setdefault(turn, time.monotonic() + pool.settings.wait)
        if self._build and time.monotonic() < deadline:
            return "timed", None
        return self._set_aside(record, "unroutable", pool.gave_up(waited=self._build))

    def _set_aside(
        self, record: JobRecord, state: Literal["failed", "blocked", "unroutable"], reason: str
    ) -> tuple[Place, None]:
        # Two machines may give different reasons; neither should answer the other's write.
        fresh = record.updated is not None and record.updated >= self._started
        if record.state != state or (record.reason != reason and not fresh):
            self._ledger.change(record.id, lambda r: transitions.set_aside(r, state, reason))
            log.error(state, job=record.id, why=reason)
        return "done", None
