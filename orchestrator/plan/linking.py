"""Cells of the matrix become jobs of a frozen recipe."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from orchestrator.model.job import Job
from orchestrator.model.plan import PlannedRecipe
from orchestrator.model.target import Target
from orchestrator.plan import kinds
from orchestrator.plan.matrix import Cell, missing_need
from orchestrator.plan.project import admits
from orchestrator.plan.upstreams import ResolvedUpstreams


def left_out(cell: Cell, recipe: PlannedRecipe, jobs: Mapping[str, Job]) -> str | None:
    """Why a cell gets no job, now that its source is known; None if it gets one."""
    if not admits(recipe.requires_python, cell.target.python.minor):
        return f"the project has requires-python {recipe.requires_python}"
    return missing_need(cell, jobs.__contains__)


def job_of(cell: Cell, recipe: PlannedRecipe, found: ResolvedUpstreams) -> Job:
    """The job for a cell, with its recipe's frozen version and its upstreams."""
    return Job(
        recipe=cell.recipe,
        target=cell.target,
        project=cell.publish_as or recipe.project,
        names={recipe.project: cell.publish_as} if cell.publish_as else {},
        version=kinds.full_version(recipe.version, cell),
        settings=cell.settings,
        accelerated=cell.accelerated,
        required=cell.required,
        needs=cell.needs,
        upstreams=found.upstreams,
        blocked=found.blocked,
        axes=cell.axes,
        is_sdist=cell.is_sdist,
    )


def with_version(job: Job, version: str) -> Job:
    """The job under another public version, with the local label that its target needs."""
    return job.replace(version=kinds.full_version(version, job))


def share_wheels(jobs: Sequence[Job], frozen: Sequence[Job]) -> list[Job]:
    """`jobs`, with those that share a wheel linked to their serving jobs, which may be `frozen`."""
    members = [job for job in (*frozen, *jobs) if not job.blocked and not job.served_by]
    served = kinds.serving_jobs(members, {job.id for job in frozen})
    covers: dict[str, tuple[Target, ...]] = defaultdict(tuple)
    for job in jobs:
        if job.id in served:
            covers[served[job.id]] += (job.target,)
    return [job.replace(served_by=served.get(job.id), covers=covers[job.id]) for job in jobs]
