"""The jobs for GitHub Actions, as matrices in the order in which they can run."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from orchestrator.config.load import Config
from orchestrator.model.families import LINUX_RUNNER
from orchestrator.model.graph import reachable
from orchestrator.model.job import Cell, Job, without
from orchestrator.model.plan import Run
from orchestrator.model.record import BUILT
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.plan.jobs import sharing
from orchestrator.plan.matrix import Matrix

#: The most jobs that GitHub lets one matrix make.
MOST_JOBS = 256
#: The stages of deploy/github/nightly.yml.
WORKFLOW_STAGES = 4


MatrixEntry = dict[str, object]
#: Each of its matrices is a value for `strategy.matrix`.
Stage = list[dict[str, list[MatrixEntry]]]


def of_matrix(matrix: Matrix) -> tuple[list[Cell], dict[str, str]]:
    """The builds in dependency order, and the serving job of each job that is served.

    A build is a job that is not served. Its `needs` are builds too, its sdist among them.
    """
    served = sharing.serving_jobs(list(matrix.cells.values()))
    return [
        _as_build(cell, served) for cell in matrix.cells.values() if cell.id not in served
    ], served


def of_night(night: Run) -> tuple[list[Cell], dict[str, str]]:
    """The builds that `run` would do now or after their needs, and the serving jobs."""
    served = {job.id: job.served_by for job in night.plan.jobs if job.served_by}
    builds: dict[str, Cell] = {}
    for job, _ in night:
        build = _as_build(job, served)
        missing = [n for n in build.needs if (r := night.record_by_id(n)) and r.state not in BUILT]
        if _is_open(night, job) and all(need in builds for need in missing):
            builds[job.id] = build
    return list(builds.values()), served


def stages(
    builds: list[Cell],
    chosen: Collection[str],
    pools: Mapping[str, PoolSettings],
    with_leaders: bool = False,
) -> list[Stage]:
    """The `chosen` builds and their needs in stages, each needing only earlier ones, none empty.

    `with_leaders` puts followers after their leader, if the workflow has enough stages for that.
    """
    builds = _with_needs(builds, chosen)
    hosted = {build.id: name for build in builds if (name := _hosted_pool(pools, build))}
    numbers = _stage_numbers(builds, hosted, {})
    if with_leaders and hosted:
        leaders = sharing.leaders((build for build in builds if build.id in hosted), pools)
        led = _stage_numbers(builds, hosted, leaders)
        numbers = led if max(led[job_id] for job_id in hosted) < WORKFLOW_STAGES else numbers
    entries: dict[int, list[MatrixEntry]] = defaultdict(list)
    for build in builds:
        if pool := hosted.get(build.id):
            entries[numbers[build.id]].append(_entry(build, pool, pools[pool]))
    return [[*_matrices(entries[stage])] for stage in sorted(entries)]


def machine_bound(config: Config) -> list[str]:
    """The recipes whose matrix depends on the machine, by `installed` or `host`."""
    return [
        name
        for name, recipe in config.recipes.items()
        if "installed" in recipe.matrix.python or "host" in recipe.matrix.platform
    ]


def _with_needs(builds: list[Cell], chosen: Collection[str]) -> list[Cell]:
    needs = {build.id: build.needs for build in builds}
    wanted = reachable(chosen, lambda job_id: needs.get(job_id, ()))
    return [build for build in builds if build.id in wanted]


def _stage_numbers(
    builds: list[Cell], hosted: Collection[str], leaders: Mapping[str, str]
) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for build in builds:
        earlier = (job for job in (*build.needs, leaders.get(build.id, "")) if job in numbers)
        numbers[build.id] = max((numbers[job] + (job in hosted) for job in earlier), default=0)
    return numbers


def _as_build(cell: Cell, served: Mapping[str, str]) -> Cell:
    return cell.replace(needs=tuple(served.get(need, need) for need in cell.built_from))


def _is_open(night: Run, job: Job) -> bool:
    """Whether the job is still to be built. A running one is, since its runner may have died."""
    record = night.record(job)
    never_tried = record.state == "failed" and not record.attempts
    unbuilt = never_tried or record.state in ("pending", "running", "blocked", "unroutable")
    return unbuilt and not job.served_by and not job.blocked


def _hosted_pool(pools: Mapping[str, PoolSettings], build: Cell) -> str | None:
    """The job's pool, if GitHub's runners are that: an external pool, or else a local one."""
    hosted = [name for name, pool in pools.items() if pool.can.claims_own_work]
    hosted = hosted or [name for name, pool in pools.items() if not pool.can.remote]
    name = pool_name(pools, build.id, build.target_id)
    return name if name in hosted else None


def _entry(build: Cell, name: str, pool: PoolSettings) -> MatrixEntry:
    target = build.target
    own = target.platform.row.hosted_runners[target.platform.arch]
    usual = LINUX_RUNNER if build.settings.build.builder == "cross" else own
    further: MatrixEntry = {
        "accelerator": str(without(target, build.axes).variant),
        "axis": {axis.name: axis.value for axis in build.axes},
    }
    return {
        "job": build.id,
        "pool": name,
        "runs-on": list(pool.runs_on) or [usual],
        "builder": build.settings.build.builder,
        "python": str(target.python),
        "platform": str(target.platform),
        "variant": str(target.variant),
        **(further if build.axes else {}),
    }


def _matrices(entries: list[MatrixEntry]) -> Iterator[dict[str, list[MatrixEntry]]]:
    for start in range(0, len(entries), MOST_JOBS):
        yield {"include": entries[start : start + MOST_JOBS]}
