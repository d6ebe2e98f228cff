"""Wait for upstreams before a freeze, and choose them again after it."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import count

from orchestrator.config.load import Config
from orchestrator.errors import UnreachableError
from orchestrator.model.base import format_duration, now
from orchestrator.model.graph import reachable
from orchestrator.model.job import Cell, Job
from orchestrator.model.plan import Plan, Run
from orchestrator.plan import purposes
from orchestrator.plan.jobs.draft import share_wheels
from orchestrator.plan.jobs.upstreams import Upstreams, tables_of
from orchestrator.plan.matrix import Matrix
from orchestrator.plan.past import Past
from orchestrator.plan.sources.project import admits
from orchestrator.text.logs import log

_LONGEST_PAUSE = 600


def wait_for_upstreams(config: Config, matrix: Matrix, plan: Plan, past: Past) -> None:
    """Wait while a required job has a late or missing upstream, until its `wait` has passed.

    A frozen plan waits only for its blocked jobs, and counts from its freeze.
    """
    waits = [
        (cell, project, table.wait)
        for cell in matrix.cells.values()
        for project, table in tables_of(config, cell).items()
        if table.wait and cell.required and _may_wait(cell, plan, past)
    ]
    for tries in count(1):
        waited = (now() - plan.frozen_at).total_seconds()
        waits = [(cell, project, wait) for cell, project, wait in waits if wait > waited]
        fresh = _fresh(config, matrix, {cell.recipe for cell, _, _ in waits}, plan)
        if not (awaited := {p: wait for cell, p, wait in waits if (cell.id, p) not in fresh}):
            return
        longest = max(awaited.values())
        log.info("waiting", on=", ".join(awaited), at_most=format_duration(longest - waited))
        time.sleep(min(longest - waited, 2**tries, longest / 10 + 1, _LONGEST_PAUSE))


def _may_wait(cell: Cell, plan: Plan, past: Past) -> bool:
    if plan.jobs:
        return any(job.blocked and job.id == cell.id for job in plan.jobs)
    last = past.last_recipe(cell.recipe)
    return admits(last.requires_python if last else None, cell.target.python.minor)


def _fresh(config: Config, matrix: Matrix, recipes: set[str], plan: Plan) -> set[tuple[str, str]]:
    """Each job of these recipes, with each of its upstreams that is there and is not late."""
    upstreams = Upstreams(config, matrix.cells.values(), plan.night.day)
    found: list[Job] = []
    for name in filter(recipes.__contains__, config.recipes):
        with suppress(UnreachableError):
            found += upstreams.resolve([c.as_job() for c in matrix.only([name]).cells.values()], {})
    return {(job.id, u.project) for job in found for u in job.upstreams if not u.late_days}


def with_upstreams_chosen_again(run: Run, job_ids: Collection[str], config: Config) -> Plan:
    """The plan with other upstreams for these jobs and their needs, where that helps.

    It helps if a missing or late one has arrived, or if one was withdrawn. Only jobs without a
    wheel change, and those of a variant change together.
    """
    free = [job for job in run.plan.jobs if _is_free(run, job, config)]
    needed = reachable(job_ids, lambda j: run.jobs[j].built_from if j in run.jobs else ())
    troubled = _troubled([job for job in free if not needed.isdisjoint([job.id, job.served_by])])
    variants = {job.target.variant for job in troubled}
    projects = {project for job in troubled for project in tables_of(config, job)}
    touched = {job.recipe for job in free if not projects.isdisjoint(tables_of(config, job))}
    touched |= {job.recipe for job in troubled}
    moving = {j.id: j for j in free if j.target.variant in variants and j.recipe in touched}
    jobs = {job.id: job for job in run.plan.jobs if job.id not in moving}
    upstreams = Upstreams(config, run.plan.jobs, run.plan.night.day)
    upstreams.remember(jobs.values())
    for name in filter(touched.__contains__, config.recipes):
        own = [job for job in moving.values() if job.recipe == name]
        bare = [job.replace(served_by=None, upstreams=(), blocked=None) for job in own]
        new = [purposes.finished(run.plan, job) for job in upstreams.resolve(bare, jobs)]
        frozen = [job for job in jobs.values() if job.recipe == name]
        jobs |= {job.id: job for job in share_wheels(new, frozen)}
    helped = {job.target.variant for job in troubled if _files(job) != _files(jobs[job.id])}
    if not helped:
        return run.plan
    current = {j.id: jobs[j.id] if j.target.variant in helped else j for j in run.plan.jobs}
    return run.plan.with_jobs(current, run.plan.skipped, run.plan.notes)


def _is_free(run: Run, job: Job, config: Config) -> bool:
    is_planned = not job.blocked or job.blocked.kind == "upstream"
    return is_planned and job.recipe in config.recipes and run.record(job).is_open


def _troubled(jobs: Sequence[Job]) -> list[Job]:
    """The jobs with an upstream that is missing, late, yanked, replaced or deleted."""
    bad = set()
    if choices := [(upstream, job.target) for job in jobs for upstream in job.upstreams]:
        from orchestrator.check.upstreams import offered

        for (upstream, target), file in offered(choices).items():
            is_same = file and (file.filename, file.sha256) == (upstream.filename, upstream.sha256)
            if upstream.late_days or not (file and is_same and file.yanked is None):
                bad.add((upstream, target))
    return [j for j in jobs if j.blocked or any((u, j.target) in bad for u in j.upstreams)]


def _files(job: Job) -> object:
    return None if job.blocked else [(each.filename, each.sha256) for each in job.upstreams]
