"""Match the recipes in a folder with those that a store's runs have built.

A site has no name: it may move between machines and folders, and its recipes may be renamed. So it
is known by the projects that it builds.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.utils import canonicalize_name

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config, beside
from orchestrator.errors import FormatError, NightwheelError, UsageError
from orchestrator.model.plan import Plan, PlannedRecipe
from orchestrator.model.requirements import as_requirement
from orchestrator.model.run_id import RunId
from orchestrator.model.settings import BuildSettings
from orchestrator.plan.sources.git import is_remote
from orchestrator.plan.sources.origins import is_archive, is_from
from orchestrator.plan.sources.project import read_static
from orchestrator.plan.sources.reader import SourceReader
from orchestrator.store import runs
from orchestrator.store.base import Store
from orchestrator.text.words import some


def require_same_site(store: Store, config: Config) -> None:
    """Refuse recipes that share no project with the store's latest night, or a run since."""
    theirs: dict[str, PlannedRecipe] = {}
    last = None
    for last in _plans(store, runs.recent_run_ids(store)):
        theirs |= {recipe.project: recipe for recipe in last.recipes.values() if not recipe.error}
        if any(_is_same(r, other) for r in config.recipes.values() for other in theirs.values()):
            return
        # A night has all of its site's recipes, and other runs only some.
        if last.night.purpose.plan_grows and not any(r.error for r in last.recipes.values()):
            break
    if not last or not theirs:
        return
    reader, ours = SourceReader(store=store, night=last.night, dry_run=True), []
    for recipe in config.recipes.values():
        try:
            project = _stated_project(recipe) or reader.read(recipe, BuildSettings(), None).project
        except NightwheelError:
            return  # planning reports it
        if project in theirs:
            return
        ours.append(project)
    owners = [f"{name} (from {recipe.source.origin})" for name, recipe in theirs.items()]
    folder = next(iter(config.recipes.values())).path.parent.resolve()
    raise UsageError(
        f"the store {store.location} belongs to the site that builds {some(owners, 3)}, and the "
        f"recipes in {folder} build {some(ours, 3)}. Two sites would take each other's nights and "
        "prune each other's wheels, so give this one a store or a prefix of its own. If it is the "
        "same site with other projects, `nightwheel run --adopt-store` says so once"
    )


def known_projects(store: Store, config: Config) -> dict[str, set[str]]:
    """By recipe, the names of its project, as its files state them and as it was last planned."""
    found = {name: set(filter(None, [_stated_project(r)])) for name, r in config.recipes.items()}
    unseen = set(found)
    # Nights come first: each has all recipes, so one of them is usually enough.
    nights_last = sorted(runs.run_ids(store, None), key=lambda run_id: run_id.purpose.plan_grows)
    for plan in _plans(store, nights_last):
        planned = (name for name, recipe in plan.recipes.items() if not recipe.error)
        own = {name for name in planned if name in unseen and not plan.borrows(name)}
        for name in own:
            found[name].add(plan.recipes[name].project)
        for job in (job for job in plan.jobs if job.recipe in own):
            found[job.recipe].add(job.project)
        if not (unseen := unseen - own):
            break
    return found


def under_frozen_names(config: Config, plan: Plan) -> Config:
    """The configuration, in which a recipe that was renamed since the freeze has its old name."""
    old_names: dict[str, str] = {}
    for name, planned in plan.recipes.items():
        known = plan.recipes.keys() | old_names.keys()
        unfrozen = (recipe for recipe in config.recipes.values() if recipe.name not in known)
        same = (recipe for recipe in unfrozen if _is_same(recipe, planned))
        if name not in config.recipes and (new := next(same, None)):
            old_names[new.name] = name

    def as_frozen(names: Iterable[str]) -> tuple[str, ...]:
        return tuple(old_names.get(name, name) for name in names)

    recipes = (
        replace(
            recipe,
            name=old_names.get(recipe.name, recipe.name),
            file=recipe.file.replace(needs=as_frozen(recipe.needs), pins=as_frozen(recipe.pins)),
        )
        for recipe in config.recipes.values()
    )
    return replace(config, recipes={r.name: r for r in recipes}) if old_names else config


def _plans(store: Store, run_ids: Sequence[RunId]) -> Iterator[Plan]:
    """The readable plans of these runs, the last one first."""
    for run_id in reversed(run_ids):
        with suppress(FormatError):
            if plan := runs.read_plan(store, run_id):
                yield plan


def _is_same(recipe: Recipe, planned: PlannedRecipe) -> bool:
    """Whether the recipe builds the planned project, as far as shows without fetching."""
    if project := _stated_project(recipe):
        return project == planned.project
    if not is_from(recipe.source, planned.source.origin):
        return False
    return is_remote(recipe.source.git or "") or recipe.name == planned.project


def _stated_project(recipe: Recipe) -> str | None:
    table = recipe.source
    name, folder = table.project, table.path or table.git
    if not name and folder and not is_remote(folder):
        with suppress(NightwheelError, OSError):
            name = read_static(beside(recipe.path, folder) / table.subdirectory).name
    if not name and table.sdist and (requirement := as_requirement(table.sdist)):
        name = None if is_archive(table.sdist) else requirement.name
    return canonicalize_name(name) if name else None
