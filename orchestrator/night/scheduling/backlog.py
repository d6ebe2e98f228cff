"""The jobs that a run has not done with, and the order in which they get a slot."""

import heapq
import math
import time
from collections import Counter, defaultdict

from orchestrator.model.record import BUILT
from orchestrator.night.coordinator import OpenNight
from orchestrator.night.scheduling.next_step import SetAside, Step
from orchestrator.plan.leaders import Leaders, Outlook, expected_seconds
from orchestrator.text.logs import log

#: Followers give up on a leader that has run for twice its expected time and this many seconds.
_GRACE = 60


class Backlog:
    """Each unfinished job's last step, and for each pool a queue with the most urgent job first.

    A follower stays in its queue while its leader's first attempt is to come or under way.
    """

    def __init__(self, night: OpenNight, job_ids: list[str]) -> None:
        self._order = {job_id: number for number, job_id in enumerate(job_ids)}
        self._ledger = night.ledger
        jobs = [night.graph.jobs[job_id] for job_id in night.graph.needs]
        past = {job.id: made for job in jobs if (made := night.last_good(job))}
        self._urgency = night.graph.remaining_paths(expected_seconds(jobs, past))
        self._leaders: Leaders = {}
        self._patience: dict[str, float] = {}
        if night.site.compiler_cache and not (night.trial or night.plan.release):
            due = [j for j in jobs if j.id in self and night.ledger[j.id].state not in BUILT]
            self._follow(Outlook(due, night.graph.needs, past, night.coordinator.pools))
        self._deadlines: dict[str, float] = {}
        self._attempts = {job: len(night.ledger[job].attempts) for job in self._patience}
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
        if taken and taken in self._patience:
            self._deadlines.setdefault(taken, time.monotonic() + self._patience[taken])
        return taken

    def _follow(self, outlook: Outlook) -> None:
        self._leaders = outlook.leaders()
        if self._leaders:
            self._urgency |= outlook.paths(self._leaders)
        for leader, followers in Counter(self._leaders.values()).items():
            self._patience[leader] = 2 * outlook.seconds(leader) + _GRACE
            log.info("leading", job=leader, followers=followers)

    def _is_leading(self, job_id: str | None) -> bool:
        """Not if it has ended once, is overdue, or is in somebody else's hands."""
        if not job_id or self.unfinished.get(job_id) not in ("start", "wait"):
            return False
        ended = any(a.outcome for a in self._ledger[job_id].attempts[self._attempts[job_id] :])
        return not ended and time.monotonic() < self._deadlines.get(job_id, math.inf)
