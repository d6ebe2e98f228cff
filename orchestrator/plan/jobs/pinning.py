"""What a job requires of other recipes: the versions that it pins, and their published names.

Pins may form a cycle with needs, so they are filled in once every recipe has its version.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from orchestrator.config.load import Config
from orchestrator.model.job import Cell, Job, Obstacle
from orchestrator.model.plan import PlannedRecipe
from orchestrator.plan.matrix import needed_job


def wanted(config: Config, name: str, recipes: Mapping[str, PlannedRecipe]) -> dict[str, str]:
    """The versions that a recipe pins, by project, as far as those recipes have one."""
    siblings = (recipes.get(pin) for pin in config.recipes[name].pins)
    return {each.project: each.version for each in siblings if each and each.declared}


def as_needs(config: Config, cell: Cell, required: Collection[str]) -> Cell:
    """The cell with its `required` pins added to its needs.

    Its wheel does not install without them, so they must be there to test it and to list it.
    """
    recipe = config.recipes[cell.recipe]
    more = [
        needed_job(pin, cell.target, cell.axes)
        for pin in (config.recipes[name] for name in recipe.pins if name in required)
        if (cell.accelerated or not pin.matrix.accelerator)
        and pin.axes.keys() <= recipe.axes.keys()
    ]
    return cell.replace(needs=(*cell.needs, *more)) if more else cell


def needed_recipes(jobs: Iterable[Job]) -> set[str]:
    """The recipes that any of these jobs needs."""
    return {need.partition("/")[0] for job in jobs for need in job.needs}


def pinned(
    config: Config,
    recipes: Mapping[str, PlannedRecipe],
    jobs: Mapping[str, Job],
    frozen: Mapping[str, Job],
    edited: Collection[str],
) -> dict[str, Job]:
    """The jobs that are not `frozen`, with their pins.

    A new target takes those of its recipe's other jobs, unless that recipe is to follow an edit.
    """
    kept = {job.recipe: job.pins for job in frozen.values() if job.recipe not in edited}
    found = {}
    for job in (job for job in jobs.values() if job.id not in frozen):
        pins = config.recipes[job.recipe].pins
        if job.recipe in kept:
            found[job.id] = job.replace(pins=kept[job.recipe])
        elif lost := [pin for pin in pins if pin in recipes and recipes[pin].error]:
            # An upstream that arrives must not set the job free without its pins.
            other = job.blocked if job.blocked and job.blocked.kind != "upstream" else None
            found[job.id] = job.replace(blocked=other or Obstacle(kind="pin", name=lost[0]))
        else:
            found[job.id] = job.replace(pins=wanted(config, job.recipe, recipes))
    return found


def waits(job: Job) -> bool:
    """Whether the job is blocked until a recipe that it pins has a version."""
    return job.blocked is not None and job.blocked.kind == "pin"


def with_published_names(jobs: Mapping[str, Job], frozen: Collection[str]) -> dict[str, Job]:
    """The jobs, where those that are not `frozen` know each `publish-as` of their needs and pins.

    A pin on a project with several names holds for each of them, and renames nothing.
    """
    published: dict[str, set[str]] = defaultdict(set)
    for job in jobs.values():
        published[job.own_name].add(job.project)
    found = dict(jobs)
    for job in (job for job in jobs.values() if job.id not in frozen):
        names = {own: new for n in job.needs if n in found for own, new in found[n].names.items()}
        pins: dict[str, str] = {}
        for own, version in job.pins.items():
            pins |= dict.fromkeys(sorted(published[own] or [own]), version)
            if len(published[own]) == 1 and own not in published[own]:
                names.setdefault(own, *published[own])
        if names or pins != job.pins:
            found[job.id] = job.replace(names=names | job.names, pins=pins)
    return found
