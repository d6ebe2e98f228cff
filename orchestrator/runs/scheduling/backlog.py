"""The jobs that a run has not done with, and the order in which they get a slot.

A commit run gives way to the night: it starts a job only in a slot that the night leaves.
"""

import heapq
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import timedelta
from statistics import median

from orchestrator.errors import NightwheelError
from orchestrator.model.attempt import Outcome
from orchestrator.model.base import now
from orchestrator.model.job import Job
from orchestrator.model.record import BUILT
from orchestrator.model.run_id import latest
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.plan.jobs import sharing
from orchestrator.runs.coordinator import OpenRun
from orchestrator.runs.records import leases
from orchestrator.runs.scheduling.next_step import SetAside, Step
from orchestrator.store import runs
from orchestrator.store.base import Store
from orchestrator.text.logs import log


class Backlog:
    """Each unfinished job's last step, and for each pool a queue with the most urgent job first.

    Of the jobs that share a compiler cache, one leads. The others stay in their queue until its
    first attempt has ended, so that they find the cache filled.
    """

    def __init__(self, run: OpenRun, job_ids: list[str]) -> None:
        self._order = {job_id: number for number, job_id in enumerate(job_ids)}
        self._ledger = run.ledger
        jobs = [run.graph.jobs[job_id] for job_id in run.graph.needs]
        past = {job.id: made for job in jobs if (made := run.last_good(job))}
        self._urgency = run.graph.remaining_paths(_expected_seconds(jobs, past))
        self._leaders: dict[str, str] = {}
        cache = run.site.compiler_cache
        if cache and cache.lead and run.plan.night.purpose.uses_caches and not run.trial:
            due = [j for j in jobs if j.id in self and run.ledger[j.id].state not in BUILT]
            self._leaders = sharing.leaders(due, run.coordinator.pools)
        self._attempts = {job: len(run.ledger[job].attempts) for job in self._leaders.values()}
        self.unfinished: dict[str, Step] = dict.fromkeys(job_ids, "wait")
        #: Those whose next step may change with time alone.
        self.timed: set[str] = set()
        self.queues: dict[str, list[tuple[float, int, str]]] = defaultdict(list)

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._order

    def enter(self, job_id: str, step: Step, pool: str | None) -> None:
        """Note a job's step, and queue it if that needs a slot."""
        if pool and step in ("start", "take over") and self.unfinished.get(job_id) != step:
            # An attempt to take over comes first: its build may be using a slot already.
            urgency = float("inf") if step == "take over" else self._urgency[job_id]
            heapq.heappush(self.queues[pool], (-urgency, self._order[job_id], job_id))
        (self.timed.add if step in ("look again", "await claim") else self.timed.discard)(job_id)
        self.unfinished[job_id] = step
        if step == "leave" or isinstance(step, SetAside):
            del self.unfinished[job_id]

    def take(self, pool: str) -> str | None:
        """The most urgent job that is still ready for the pool."""
        queue, held, taken = self.queues[pool], [], None
        while queue and not taken:
            *_, job_id = entry = heapq.heappop(queue)
            step = self.unfinished.get(job_id)
            if step == "start" and self._is_leading(self._leaders.get(job_id)):
                held.append(entry)
            elif step in ("start", "take over"):
                self.unfinished[taken := job_id] = "wait"
        for entry in held:
            heapq.heappush(queue, entry)
        return taken

    def _is_leading(self, job_id: str | None) -> bool:
        """Whether this command is to build the job, and no attempt of it has ended since."""
        if not job_id or self.unfinished.get(job_id) not in ("start", "wait"):
            return False
        return not any(a.outcome for a in self._ledger[job_id].attempts[self._attempts[job_id] :])


def _expected_seconds(jobs: Sequence[Job], past: Mapping[str, Outcome]) -> dict[str, float]:
    """Each job's last duration. A new job gets the median of its recipe, or else of all jobs."""
    known = {job.id: past[job.id].seconds for job in jobs if job.id in past}
    by_recipe: dict[str, list[float]] = defaultdict(list)
    for job in jobs:
        if job.id in known:
            by_recipe[job.recipe].append(known[job.id])
    typical = {recipe: median(times) for recipe, times in by_recipe.items()}
    otherwise = median(known.values()) if known else 1.0
    return {job.id: known.get(job.id, typical.get(job.recipe, otherwise)) for job in jobs}


_LOOK_EVERY = 3
#: A night counts as at work for so long after its last change, as between two of its builds.
_PAUSE = timedelta(seconds=10)


class Precedence:
    """Watches the latest night, for the slots that it has or is waiting for.

    A night whose coordinator has died claims nothing once its leases have lapsed.
    """

    def __init__(self, store: Store, pools: Mapping[str, PoolSettings]) -> None:
        self._store, self._pools = store, pools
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
        run_id = latest(runs.run_ids(self._store))
        if not (night := runs.read_run(self._store, run_id) if run_id else None):
            return Counter()
        records = night.records.values()
        running = [r.open_attempt.pool for r in records if r.open_attempt and leases.is_held(r)]
        changed = max([night.plan.frozen_at, *(r.updated for r in records if r.updated)])
        if not running and now() - changed > _PAUSE:
            return Counter()
        waiting = (
            pool_name(self._pools, job.id, job.target_id)
            for job, record in night
            if record.state == "pending" and not job.served_by
            if all(r.state in BUILT for r in map(night.record_by_id, job.built_from) if r)
        )
        return Counter([*running, *waiting])
