"""The steps of planning that differ by a run's purpose.

`model/purposes.py` says what each purpose does. The planner calls these steps for every run.
"""

from collections.abc import Collection
from dataclasses import replace

from packaging.version import Version

from orchestrator.config.load import Config
from orchestrator.errors import RefusedError
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan, PlannedRecipe
from orchestrator.model.run_id import RunId
from orchestrator.plan import versions
from orchestrator.plan.jobs import pinning
from orchestrator.plan.matrix import Matrix
from orchestrator.plan.sources.reader import Reading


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
