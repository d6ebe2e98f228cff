"""Which job compiles first, so that its other Pythons can follow on its cache.

Nothing here reads or writes. A leader is no need: whatever becomes of it, its followers build.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median

from orchestrator.model.attempt import Outcome
from orchestrator.model.job import Job
from orchestrator.model.site import PoolSettings, pool_name

#: A follower has at least this part of its compilations in common with its leader.
_SHARED = 0.25
#: Last night's times foretell tonight's no better than this, so less is not "longer".
_TOLERANCE = 1.1

#: By follower, its leader.
Leaders = dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """What a job is expected to take: `seconds` by itself, or `warm` once a job of its `group`
    has ended. A group is named after the job that would lead it.
    """

    pool: str
    needs: Sequence[str]
    seconds: float
    warm: float
    group: str | None = None


class Outlook:
    """Tonight's jobs, as last night foretells them.

    `jobs` are those still to be built, in dependency order. `needs` and `past` are by job id.
    """

    def __init__(
        self,
        jobs: Sequence[Job],
        needs: Mapping[str, Sequence[str]],
        past: Mapping[str, Outcome],
        pools: Mapping[str, PoolSettings],
    ) -> None:
        pool_of = {job.id: pool_name(pools, job.id, job.target_id) or "" for job in jobs}
        alike: dict[object, list[str]] = defaultdict(list)
        for job in jobs:
            if job.id in past and not job.is_sdist:
                target = job.target
                alike[job.recipe, target.platform, target.variant, pool_of[job.id]].append(job.id)
        usual = expected_seconds(jobs, past)
        shared = {job: times for ids in alike.values() for job, times in _shared(ids, past).items()}
        self._jobs: dict[str, Forecast] = {}
        for job in jobs:
            group, seconds, warm = shared.get(job.id, (None, usual[job.id], usual[job.id]))
            unbuilt = [need for need in needs[job.id] if need in self._jobs]
            self._jobs[job.id] = Forecast(
                pool=pool_of[job.id], needs=unbuilt, seconds=seconds, warm=warm, group=group
            )
        self._slots = {
            name: (name in pools and pools[name].slots)
            or _most_at_once(made for job, made in past.items() if pool_of.get(job) == name)
            or len(jobs)
            for name in set(pool_of.values())
        }

    def leaders(self, length: Callable[[Leaders], float] | None = None) -> Leaders:
        """As many followers as do not lengthen the night. `length` stands in for `self.length`."""
        length = length or self.length
        groups: dict[str, Leaders] = defaultdict(dict)
        for job_id, job in self._jobs.items():
            if job.group and job.group != job_id:
                groups[job.group][job_id] = job.group
        if not groups:
            return {}
        limit = _TOLERANCE * length({})

        def added(chosen: Leaders, candidates: list[Leaders]) -> Leaders:
            """By halves, because a large night has hundreds of groups, and most are alike."""
            tried = chosen | {job: leader for each in candidates for job, leader in each.items()}
            if length(tried) <= limit:
                return tried
            if not (half := len(candidates) // 2):
                return chosen
            return added(added(chosen, candidates[:half]), candidates[half:])

        return added({}, sorted(groups.values(), key=self._saving, reverse=True))

    def length(self, leaders: Leaders, stages: Mapping[str, int] | None = None) -> float:
        """The night's seconds, if the longest remaining path gets the next slot.

        With `stages`, a job also waits for all those of an earlier stage.
        """
        stage = defaultdict(int, stages or {})
        after: dict[str, list[str]] = defaultdict(list)
        for job_id, job in self._jobs.items():
            for earlier in (*job.needs, *filter(None, [leaders.get(job_id)])):
                after[earlier].append(job_id)
        unmet = Counter(later for jobs in after.values() for later in jobs)
        paths, left = self.paths(leaders), Counter(stage[job_id] for job_id in self._jobs)
        ready: dict[str, list[tuple[int, float, str]]] = defaultdict(list)
        running: list[tuple[float, str]] = []
        free, clock = dict(self._slots), 0.0
        filled: set[str | None] = set()
        new = [job_id for job_id in self._jobs if not unmet[job_id]]
        while True:
            for job_id in new:
                entry = (stage[job_id], -paths[job_id], job_id)
                heapq.heappush(ready[self._jobs[job_id].pool], entry)
            current = min(+left, default=0)
            for pool, queue in ready.items():
                while queue and free[pool] and (queue[0][0] <= current or not running):
                    job = self._jobs[job_id := heapq.heappop(queue)[2]]
                    seconds = job.warm if job.group in filled else job.seconds
                    heapq.heappush(running, (clock + seconds, job_id))
                    free[pool] -= 1
            if not running:
                return clock
            clock, ended = heapq.heappop(running)
            free[self._jobs[ended].pool] += 1
            filled.add(self._jobs[ended].group)
            left[stage[ended]] -= 1
            unmet.subtract(after[ended])
            new = [job_id for job_id in after[ended] if not unmet[job_id]]

    def paths(self, leaders: Leaders) -> dict[str, float]:
        """For each job, the longest time from its start to the end of all that wait for it."""
        paths: dict[str, float] = {}
        later: dict[str, float] = defaultdict(float)
        for job_id, job in reversed(self._jobs.items()):
            paths[job_id] = later[job_id] + (job.warm if job_id in leaders else job.seconds)
            for earlier in (*job.needs, *filter(None, [leaders.get(job_id)])):
                later[earlier] = max(later[earlier], paths[job_id])
        return paths

    def seconds(self, job_id: str) -> float:
        """How long the job is expected to take without another's cache."""
        return self._jobs[job_id].seconds

    def _saving(self, followers: Leaders) -> float:
        return sum(self._jobs[job].seconds - self._jobs[job].warm for job in followers)


def expected_seconds(jobs: Sequence[Job], past: Mapping[str, Outcome]) -> dict[str, float]:
    """A job without a past takes as long as its recipe's others; failing that, as any job."""
    known = {job.id: past[job.id].seconds for job in jobs if job.id in past}
    by_recipe: dict[str, list[float]] = defaultdict(list)
    for job in jobs:
        if job.id in known:
            by_recipe[job.recipe].append(known[job.id])
    typical = {recipe: median(times) for recipe, times in by_recipe.items()}
    otherwise = median(known.values()) if known else 1.0
    return {job.id: known.get(job.id, typical.get(job.recipe, otherwise)) for job in jobs}


def _shared(ids: list[str], past: Mapping[str, Outcome]) -> dict[str, tuple[str, float, float]]:
    """The leader and the two times of each of the jobs that share compilations with another.

    The slowest of a group is the one that last compiled what they share.
    """
    found: dict[str, tuple[str, float, float]] = {}
    for position, leader in enumerate(ids):
        shares = {job: _share(past[job], past[leader]) for job in ids[position:]}
        group = [job for job, share in shares.items() if share >= _SHARED and job not in found]
        if leader in group and len(group) > 1:
            slowest = max((past[job] for job in group), key=lambda made: made.seconds)
            shares[leader] = shares[group[1]]
            for job in group:
                estimate = slowest.seconds - shares[job] * slowest.steps.get("build", 0)
                found[job] = (leader, slowest.seconds, min(past[job].seconds, estimate))
    return found


def _share(made: Outcome, other: Outcome) -> float:
    """How much of one build's compilations the other had too, by the size of their results."""
    common = sum(size for key, size in made.compilations.items() if key in other.compilations)
    return common and common / sum(made.compilations.values())


def _most_at_once(outcomes: Iterable[Outcome]) -> int:
    """A pool without `slots` is taken to have as many as it was seen to use."""
    changes = sorted(pair for o in outcomes for pair in ((o.started, 1), (o.finished, -1)))
    return max(accumulate(change for _, change in changes), default=0)
