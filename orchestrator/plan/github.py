"""The jobs for GitHub Actions, as matrices in the order in which they can run."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from orchestrator.config.load import Config
from orchestrator.model.axes import AxisValue, without
from orchestrator.model.families import LINUX_RUNNER
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.record import BUILT
from orchestrator.model.settings import BuilderName
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.model.target import Target
from orchestrator.plan import kinds
from orchestrator.plan.leaders import Leaders, Outlook
from orchestrator.plan.matrix import Matrix
from orchestrator.plan.past import Past

#: The most jobs that GitHub lets one matrix make.
MOST_JOBS = 256
#: The stages of deploy/github/nightly.yml.
WORKFLOW_STAGES = 4


MatrixEntry = dict[str, object]
#: Each of its matrices is a value for `strategy.matrix`.
Stage = list[dict[str, list[MatrixEntry]]]


@dataclass(frozen=True)
class Build:
    """A job that somebody has to build. `needs` are serving jobs, never served ones."""

    id: str
    target: Target
    builder: BuilderName
    needs: tuple[str, ...]
    axes: Sequence[AxisValue] = ()

    @property
    def target_id(self) -> str:
        """Its id; for an sdist, that of the job on whose target it is tried."""
        return f"{self.id.partition('/')[0]}/{self.target}"


def of_matrix(matrix: Matrix) -> tuple[list[Build], dict[str, str]]:
    """The builds in dependency order, and the serving job of each job that is served."""
    served = kinds.serving_jobs(list(matrix.cells.values()))
    return [
        _build(cell, _serving_jobs((*cell.needs, cell.sdist_job), served))
        for cell in matrix.cells.values()
        if cell.id not in served
    ], served


def of_night(night: Night) -> tuple[list[Build], dict[str, str]]:
    """The builds that `run` would do now or after their needs, and the serving jobs."""
    served = {job.id: job.served_by for job in night.plan.jobs if job.served_by}
    builds: dict[str, Build] = {}
    for job, _ in night:
        needs = _serving_jobs((*job.needs, job.sdist_job), served)
        missing = [n for n in needs if (r := night.record_by_id(n)) and r.state not in BUILT]
        if _is_open(night, job) and all(need in builds for need in missing):
            builds[job.id] = _build(job, needs)
    return list(builds.values()), served


def stages(
    builds: list[Build],
    chosen: Collection[str],
    pools: Mapping[str, PoolSettings],
    leaders: Mapping[str, str] | None = None,
) -> list[Stage]:
    """The `chosen` builds and their needs in stages, each needing only earlier ones, none empty.

    A follower comes after its leader.
    """
    builds = _with_needs(builds, chosen)
    hosted = {build.id: name for build in builds if (name := _hosted_pool(pools, build))}
    numbers = _stage_numbers(builds, hosted, leaders or {})
    entries: dict[int, list[MatrixEntry]] = defaultdict(list)
    for build in builds:
        if pool := hosted.get(build.id):
            entries[numbers[build.id]].append(_entry(build, pool, pools[pool]))
    return [[*_matrices(entries[stage])] for stage in sorted(entries)]


def leaders_of(
    builds: list[Build],
    chosen: Collection[str],
    pools: Mapping[str, PoolSettings],
    night: Night,
    past: Past,
) -> Leaders:
    """The followers that neither lengthen a night of stages, nor take more than a workflow has."""
    builds = _with_needs(builds, chosen)
    hosted = {build.id for build in builds if _hosted_pool(pools, build)}
    jobs = [night.jobs[build.id] for build in builds]
    made = {
        job.id: record.made
        for job in jobs
        if job.id in hosted and (last := past.last_night(job.recipe))
        if (record := last.records.get(job.id)) and record.made
    }
    outlook = Outlook(jobs, {build.id: build.needs for build in builds}, made, pools)
    most = max([WORKFLOW_STAGES - 1, *_stage_numbers(builds, hosted, {}).values()])

    def length(leaders: Leaders) -> float:
        numbers = _stage_numbers(builds, hosted, leaders)
        return outlook.length(leaders, numbers) if max(numbers.values()) <= most else math.inf

    return outlook.leaders(length)


def machine_bound(config: Config) -> list[str]:
    """The recipes whose matrix would be another on each runner."""
    return [
        name
        for name, recipe in config.recipes.items()
        if "installed" in recipe.matrix.python or "host" in recipe.matrix.platform
    ]


def _with_needs(builds: list[Build], chosen: Collection[str]) -> list[Build]:
    wanted = set(chosen)
    for build in reversed(builds):
        if build.id in wanted:
            wanted.update(build.needs)
    return [build for build in builds if build.id in wanted]


def _stage_numbers(
    builds: list[Build], hosted: Collection[str], leaders: Mapping[str, str]
) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for build in builds:
        earlier = (job for job in (*build.needs, leaders.get(build.id, "")) if job in numbers)
        numbers[build.id] = max((numbers[job] + (job in hosted) for job in earlier), default=0)
    return numbers


def _build(job: kinds.JobLike, needs: tuple[str, ...]) -> Build:
    return Build(job.id, job.target, job.settings.build.builder, needs, job.axes)


def _serving_jobs(needs: Iterable[str | None], served: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(served.get(need, need) for need in needs if need)


def _is_open(night: Night, job: Job) -> bool:
    """A running job counts, because its runner may have died."""
    record = night.record(job)
    never_tried = record.state == "failed" and not record.attempts
    unbuilt = never_tried or record.state in ("pending", "running", "blocked", "unroutable")
    return unbuilt and not job.served_by and not job.blocked


def _hosted_pool(pools: Mapping[str, PoolSettings], build: Build) -> str | None:
    """A site without an external pool has GitHub's runners as its local ones."""
    hosted = [name for name, pool in pools.items() if pool.can.claims_own_work]
    hosted = hosted or [name for name, pool in pools.items() if not pool.can.remote]
    name = pool_name(pools, build.id, build.target_id)
    return name if name in hosted else None


def _entry(build: Build, name: str, pool: PoolSettings) -> MatrixEntry:
    target = build.target
    own = target.platform.row.hosted_runners[target.platform.arch]
    usual = LINUX_RUNNER if build.builder == "cross" else own
    further: MatrixEntry = {
        "accelerator": str(without(target, build.axes).variant),
        "axis": {axis.name: axis.value for axis in build.axes},
    }
    return {
        "job": build.id,
        "pool": name,
        "runs-on": list(pool.runs_on) or [usual],
        "builder": build.builder,
        "python": str(target.python),
        "platform": str(target.platform),
        "variant": str(target.variant),
        **(further if build.axes else {}),
    }


def _matrices(entries: list[MatrixEntry]) -> Iterator[dict[str, list[MatrixEntry]]]:
    for start in range(0, len(entries), MOST_JOBS):
        yield {"include": entries[start : start + MOST_JOBS]}
