"""The jobs that a run has not done with, and the order in which they get a slot."""

import heapq
from collections import defaultdict
from statistics import median

from orchestrator.night.coordinator import OpenNight
from orchestrator.night.scheduling.next_step import SetAside, Step


class Backlog:
    """Each unfinished job's last step, and for each pool a queue with the most urgent job first."""

    def __init__(self, night: OpenNight, job_ids: list[str]) -> None:
        self._order = {job_id: number for number, job_id in enumerate(job_ids)}
        self._urgency = night.graph.remaining_paths(_expected_seconds(night))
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
        while self.queues[pool]:
            *_, job_id = heapq.heappop(self.queues[pool])
            if self.unfinished.get(job_id) in ("start", "take over"):
                self.unfinished[job_id] = "wait"
                return job_id
        return None


def _expected_seconds(night: OpenNight) -> dict[str, float]:
    """A job without a past takes as long as its recipe's others; failing that, as any job."""
    jobs = [night.graph.jobs[job_id] for job_id in night.graph.needs]
    known = {job.id: made.seconds for job in jobs if (made := night.last_good(job))}
    by_recipe: dict[str, list[float]] = defaultdict(list)
    for job_id, seconds in known.items():
        by_recipe[night.graph.jobs[job_id].recipe].append(seconds)
    typical = {recipe: median(times) for recipe, times in by_recipe.items()}
    otherwise = median(known.values()) if known else 1.0
    return {job.id: known.get(job.id, typical.get(job.recipe, otherwise)) for job in jobs}
