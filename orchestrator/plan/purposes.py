"""The steps of planning that differ by a run's purpose, and for a rerun of the same day.

`model/purposes.py` says what each purpose does. The planner calls these steps for every run.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from packaging.version import Version

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config
from orchestrator.errors import RefusedError, UsageError
from orchestrator.index import lookup
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan, PlannedRecipe
from orchestrator.model.record import BUILT
from orchestrator.model.run_id import RunId
from orchestrator.plan import versions
from orchestrator.plan.jobs import pinning
from orchestrator.plan.matrix import Matrix
from orchestrator.plan.past import Past
from orchestrator.plan.sources.reader import Reading, SourceReader

_USE_TIME = (
    'set `version.scheme = "time"`, or keep the version and its requirements with '
    "`nightwheel rebuild {name} --fresh-source`"
)


def config_for(config: Config, run_id: RunId) -> Config:
    """The configuration with the profile of the run's purpose, if that has one."""
    if not (profile := run_id.purpose.profile):
        return config
    recipes = (replace(r, profile=profile, _resolved={}) for r in config.recipes.values())
    return replace(config, recipes={recipe.name: recipe for recipe in recipes})


def matrix_for(plan: Plan, matrix: Matrix, own: Collection[str]) -> Matrix:
    """The part of the matrix that a commit run or a release run builds itself."""
    ours = matrix.only(own)
    wanted = {
        key: cell
        for key, cell in ours.cells.items()
        if plan.night.purpose.builds_sdists or not cell.is_sdist
    }
    return Matrix(wanted, ours.skipped)


def as_frozen(plan: Plan, name: str) -> Reading:
    """A recipe's source as an earlier run froze it, to use in place of reading it again."""
    needed = pinning.needed_recipes(job for job in plan.jobs if job.recipe == name)
    projects = frozenset(plan.recipes[need].project for need in needed if need in plan.recipes)
    return Reading(plan.recipes[name].replace(commits=(), reused_from=None), (), projects)


def kept_today(run_id: RunId, past: Past, recipe: Recipe) -> Reading | None:
    """In a rerun, the day's earlier source of a recipe that has only one version a day."""
    if not (run_id.purpose.follows_last_run and run_id.serial and recipe.version.scheme == "date"):
        return None
    last = past.last_plan(recipe.name)
    return as_frozen(last, recipe.name) if last and last.night.day == run_id.day else None


def versioned(plan: Plan, name: str, planned: PlannedRecipe) -> PlannedRecipe:
    """The recipe with this run's version: the nightly's, the release's or a commit's."""
    if plan.night.purpose.follows_last_run:
        return planned
    if release := plan.release:
        return planned.replace(version=release.versions[name], built_on=plan.night)
    return planned.replace(
        version=versions.of_commit(planned.version, plan.night), built_on=plan.night
    )


def finished(plan: Plan, job: Job) -> Job:
    """The job with a release's rules applied: the `version.unlabelled` variant loses its label.

    Raises RefusedError if a release would pin a development version.
    """
    if not (release := plan.release):
        return job
    for upstream in job.upstreams:
        if upstream.pin and Version(upstream.version).is_devrelease:
            raise RefusedError(
                f"{job.id} would require {upstream.project}=={upstream.version}, and a release "
                f"requires no .dev version; name a release under "
                f"[profile.{plan.night.purpose.profile}.upstream.{upstream.project}]"
            )
    is_chosen = job.label and job.label == release.unlabelled.get(job.recipe)
    return job.replace(version=job.public_version) if is_chosen else job


def require_rerun_versions(config: Config) -> None:
    """Refuse `--again` where no recipe could get a second version in a day."""
    if all(recipe.version.scheme == "date" for recipe in config.recipes.values()):
        advice = _USE_TIME.format(name=next(iter(config.recipes)))
        raise UsageError(f"--again: the scheme `date` has one version a day; {advice}")


def anew(reader: SourceReader, past: Past, name: str, new: PlannedRecipe) -> PlannedRecipe:
    """A recipe that is not reused. In a rerun it gets a version above the day's earlier ones.

    Raises UsageError if its version scheme cannot give one.
    """
    store, last = reader.store, past.last_night(name) if reader.night.serial else None
    if not last or last.plan.night.day != reader.night.day:
        return new
    old, new = last.plan.recipes[name], new.replace(built_on=reader.night)
    if new.scheme == "time":
        projects = {new.project, *(job.project for job in last.plan.jobs if job.recipe == name)}
        taken: Iterable[Version] = (v for each in projects for v in lookup.versions(store, each))
        return new.replace(version=versions.above(new.version, [Version(old.version), *taken]))
    has_wheels = any(record.state in BUILT for job, record in last if job.recipe == name)
    if Version(new.version) > Version(old.version) or not has_wheels:
        return new
    if new.scheme == "date":
        problem = f"{name} must be built anew, and its scheme `date` has one version a day"
        raise UsageError(f"--again: {problem}; {_USE_TIME.format(name=name)}")
    if new.source.digest != old.source.digest:
        problem = f"the source of {name} changed, and its version is not above {old.version}"
        raise UsageError(f"--again: {problem}; raise it, or {_USE_TIME.format(name=name)}")
    return new
