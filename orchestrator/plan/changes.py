"""What differs from a recipe's last night: whether its wheels still serve, and what to warn of."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from packaging.version import Version

from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan, PlannedRecipe
from orchestrator.model.record import LISTED, JobRecord
from orchestrator.plan.versions import heading_for


def reason_to_build(
    name: str, recipes: Mapping[str, PlannedRecipe], jobs: Sequence[Job], last: Night
) -> str | None:
    """Why `name`, with these jobs, needs a new version; None if it can keep that of `last`."""
    if reason := difference(name, recipes, jobs, last):
        return reason
    new, old = recipes[name], last.plan.recipes[name]
    if (new.scheme, heading_for(new.version)) != (old.scheme, heading_for(old.version)):
        return f"its version is now made otherwise: {new.version}"
    if not any(record.state in LISTED for job, record in last if job.recipe == name):
        return "its last night has no wheel"
    return None


def difference(
    name: str,
    recipes: Mapping[str, PlannedRecipe],
    jobs: Sequence[Job],
    last: Night,
    unchanged: Collection[str] = (),
) -> str | None:
    """How what goes into the recipe's wheels differs from `last`.

    `unchanged` are needs whose new version, if they have one, holds nothing new.
    """
    if _content(recipes[name]) != _content(last.plan.recipes[name]):
        return "its source changed"
    for need in _needed(jobs):
        old = last.plan.recipes.get(need)
        # Under the scheme `project`, new wheels may have the old version.
        same = old and (recipes[need].version, recipes[need].built_on) == (
            old.version,
            old.built_on,
        )
        if not old or not (same or need in unchanged):
            return f"{need} has a new version"
    before = {job.id: (job, record) for job, record in last if job.recipe == name}
    for job in jobs:
        if job.id in before and not job.is_sdist and (reason := _difference(job, *before[job.id])):
            return reason
    return None


def _needed(jobs: Sequence[Job]) -> list[str]:
    return sorted({need.partition("/")[0] for job in jobs for need in job.needs})


def warnings(name: str, new: PlannedRecipe, jobs: Sequence[Job], last: Plan) -> Iterator[str]:
    """What people should know about how a recipe differs from its last night."""
    old = last.recipes[name]
    if Version(new.version) < Version(old.version):
        yield (
            f"{name}: version {new.version} is lower than {old.version} of {last.night}, "
            "so installers will keep choosing the older nightly"
        )
    if new.version == old.version and not new.reused_from and _content(new) != _content(old):
        yield (
            f"{name}: its source changed and its version is still {new.version}, so the new "
            "wheels replace the old by their build number, and `install -U` passes over them"
        )
    archs = {job.id: job.settings.archs for job in last.jobs if job.recipe == name}
    for job in jobs:
        kept = {(arch.name, ptx) for arch in job.settings.archs for ptx in (False, arch.ptx)}
        for arch in archs.get(job.id, ()):
            if (arch.name, arch.ptx) not in kept:
                yield f"{name}: {job.target.variant} dropped {arch}, which {last.night} had"


def _content(recipe: PlannedRecipe) -> object:
    return recipe.project, recipe.declared, recipe.source.digest, recipe.source.subdirectory


def _difference(new: Job, old: Job, record: JobRecord) -> str | None:
    if _recipe_of(new) != _recipe_of(old):
        return "its settings changed"
    # A job that was blocked, yet had a wheel, had it from an upstream older than that night's.
    had_none = old.blocked and record.state not in LISTED
    if not new.blocked and not had_none and _upstreams(new) != _upstreams(old):
        return "an upstream changed"
    return None


def _recipe_of(job: Job) -> object:
    return job.project, job.settings, job.needs, job.accelerated, job.axes


def _upstreams(job: Job) -> object:
    return {(u.project, u.version, u.sha256 or u.filename, u.pin) for u in job.upstreams}
