"""The jobs for GitHub Actions, as matrices in the order in which they can run."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized

from orchestrator.config.load import Config
from orchestrator.model.attempt import separate_tests
from orchestrator.model.families import LINUX_RUNNER
from orchestrator.model.graph import reachable
from orchestrator.model.job import Cell, Job, without
from orchestrator.model.plan import Run
from orchestrator.model.record import BUILT
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.model.target import Python
from orchestrator.plan.jobs import sharing
from orchestrator.plan.matrix import Matrix

#: The most jobs that GitHub lets one matrix make.
MOST_JOBS = 256
#: The fewest stages of a workflow that `init --github` writes.
WORKFLOW_STAGES = 4


MatrixEntry = dict[str, object]
#: Each of its matrices is a value for `strategy.matrix`.
Stage = list[dict[str, list[MatrixEntry]]]


def of_matrix(matrix: Matrix) -> tuple[list[Cell], dict[str, str]]:
    """The builds in dependency order, and the serving job of each job that is served.

    A build is a job that is not served. Its `needs` are builds too, its sdist among them.
    """
    served = sharing.serving_jobs(list(matrix.cells.values()))
    builds = [_as_build(cell, served) for cell in matrix.cells.values() if cell.id not in served]
    return builds, served


def of_night(night: Run) -> tuple[list[Cell], dict[str, str]]:
    """The builds that `run` would do now or after their needs, and the serving jobs."""
    served = {job.id: job.served_by for job in night.plan.jobs if job.served_by}
    builds: dict[str, Cell] = {}
    for job in night.plan.jobs:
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
    served: Iterable[tuple[Cell, str]] = (),
) -> list[Stage]:
    """The `chosen` builds and their needs in stages, each needing only earlier ones, none empty.

    A wheel's tests on other external pools come in the stage after it, and before its dependents.
    `with_leaders` puts followers after their leader, if the workflow has enough stages for that.
    `served` are the served jobs, each with the id of its serving job.
    """
    needs = {build.id: build.needs for build in builds}
    wanted = reachable(chosen, lambda job_id: needs.get(job_id, ()))
    builds = [build for build in builds if build.id in wanted]
    sharers = defaultdict(list)
    for cell, serving in served:
        sharers[serving].append(cell)
    hosted = {build.id: name for build in builds if (name := _hosted_pool(pools, build))}
    rounds = {b.id: _rounds(b, sharers[b.id], hosted.get(b.id), pools) for b in builds}
    numbers = _stage_numbers(builds, rounds, {})
    if with_leaders and hosted:
        leaders = sharing.leaders((build for build in builds if build.id in hosted), pools)
        led = _stage_numbers(builds, rounds, leaders)
        fits = max(led[job_id] + len(rounds[job_id]) for job_id in led) <= WORKFLOW_STAGES
        numbers = led if fits else numbers
    entries: dict[int, list[MatrixEntry]] = defaultdict(list)
    for build in builds:
        for number, own in enumerate(rounds[build.id], numbers[build.id]):
            entries[number] += own
    return [[*_matrices(entries[stage])] for stage in sorted(entries)]


def machine_bound(config: Config) -> list[str]:
    """The recipes whose matrix depends on the machine, by `installed` or `host`."""
    return [
        name
        for name, recipe in config.recipes.items()
        if "installed" in recipe.matrix.python or "host" in recipe.matrix.platform
    ]


def _rounds(
    build: Cell, served: list[Cell], host: str | None, pools: Mapping[str, PoolSettings]
) -> list[list[MatrixEntry]]:
    """A build's entries in consecutive stages: its own, and one for each pool that tests it."""
    built_on = pool_name(pools, build.id, build.target_id)
    testers: dict[str, MatrixEntry] = {}
    for test in separate_tests(build.as_job(), map(Cell.as_job, served)) if built_on else ():
        name = test.pool_among(pools, build, built_on or "")
        if name != built_on and name in pools and pools[name].can.claims_own_work:
            testers.setdefault(name, _entry(test.job, name, pools[name], True) | {"job": build.id})
    own = [_entry(build, host, pools[host], False)] if host else []
    return [*filter(None, (own, [*testers.values()]))]


def _stage_numbers(
    builds: list[Cell], rounds: Mapping[str, Sized], leaders: Mapping[str, str]
) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for build in builds:
        after = [numbers[need] + len(rounds[need]) for need in build.needs if need in numbers]
        led = numbers.get(leaders.get(build.id, ""), -1) + 1
        numbers[build.id] = max([led, *after])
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
    hosted = [name for name, pool in pools.items() if pool.can.claims_own_work and pool.select]
    hosted = hosted or [name for name, pool in pools.items() if not pool.can.remote]
    name = pool_name(pools, build.id, build.target_id)
    return name if name in hosted else None


def _entry(build: Cell, name: str, pool: PoolSettings, tests: bool) -> MatrixEntry:
    target = build.target
    own = target.platform.row.hosted_runners[target.platform.arch]
    builder = build.settings.build.builder
    # A cross-built wheel is tested on its own platform, with that runner's Python.
    builder = "host" if tests and builder == "cross" else builder
    usual = LINUX_RUNNER if builder == "cross" else own
    further: MatrixEntry = {
        "accelerator": str(without(target, build.axes).variant),
        "axis": {axis.name: axis.value for axis in build.axes},
    }
    return {
        "job": build.id,
        "pool": name,
        "runs-on": list(pool.runs_on) or [usual],
        "builder": builder,
        "python": str(target.python),
        "platform": str(target.platform),
        "variant": str(target.variant),
        **(further if build.axes else {}),
        **_for_setup_python(target.python),
    }


def _for_setup_python(python: Python) -> MatrixEntry:
    """actions/setup-python knows GraalPy by its own release, and not by its Python's version."""
    release = re.match(r"graalpy(\d\d)(\d)", python.abi)
    return {"setup-python": f"graalpy-{release[1]}.{release[2]}"} if release else {}


def _matrices(entries: list[MatrixEntry]) -> Iterator[dict[str, list[MatrixEntry]]]:
    for start in range(0, len(entries), MOST_JOBS):
        yield {"include": entries[start : start + MOST_JOBS]}
