"""A commit run gives way to the night: it starts a job only in a slot that the night leaves."""

import time
from collections import Counter
from collections.abc import Mapping
from datetime import timedelta

from orchestrator.errors import NightwheelError
from orchestrator.model.base import now
from orchestrator.model.night import Night
from orchestrator.model.record import BUILT
from orchestrator.model.run_id import RunId, latest
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.night.records import leases
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling.graph import Graph
from orchestrator.store import nights
from orchestrator.store.base import Store
from orchestrator.text.logs import log

_LOOK_EVERY = 3
#: A night counts as at work for so long after its last change, as between two of its builds.
_PAUSE = timedelta(seconds=10)


class Precedence:
    """Watches the latest night, for the slots that it has or is waiting for.

    A night whose coordinator has died claims nothing once its leases have lapsed.
    """

    def __init__(self, store: Store, pools: Mapping[str, PoolSettings]) -> None:
        self._store, self._pools = store, pools
        self._ledger: Ledger | None = None
        self._night: tuple[Night, Graph] | None = None
        self._claimed: Counter[str | None] = Counter()
        self._next_look = 0.0

    def claimed(self, pool: str) -> int:
        """How many of the pool's slots the night is using or could use now."""
        if time.monotonic() >= self._next_look:
            was, self._next_look = self._claimed, time.monotonic() + _LOOK_EVERY
            try:
                self._claimed = self._look()
            except NightwheelError:
                self._claimed = Counter()  # the scheduler meets the same fault, and tells of it
            if self._claimed and not was:
                log.info("giving way to the night")
        return self._claimed[pool]

    def _look(self) -> Counter[str | None]:
        if not (watched := self._read(latest(nights.run_ids(self._store)))):
            return Counter()
        night, graph = watched
        records = {job_id: night.record(graph.jobs[job_id]) for job_id in graph.needs}
        running = [r.open_attempt for r in records.values() if leases.is_held(r)]
        changed = max([night.plan.frozen_at, *(r.updated for r in records.values() if r.updated)])
        if not any(running) and now() - changed > _PAUSE:
            return Counter()
        ready = (
            graph.jobs[record.id]
            for record in records.values()
            if record.state == "pending"
            and all(records[need].state in BUILT for need in graph.needs[record.id])
        )
        waiting = (pool_name(self._pools, job.id, job.target_id) for job in ready)
        return Counter([*(attempt.pool for attempt in running if attempt), *waiting])

    def _read(self, run_id: RunId | None) -> tuple[Night, Graph] | None:
        if run_id and not (self._ledger and self._ledger.night == run_id):
            plan = nights.read_plan(self._store, run_id)
            self._ledger = Ledger(self._store, run_id)
            self._night = (Night(plan, {}), Graph(plan.jobs)) if plan else None
        if not (run_id and self._ledger and self._night):
            return None
        self._ledger.refresh()
        return self._ledger.view(self._night[0].plan), self._night[1]
