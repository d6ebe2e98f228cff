"""Python by platform by accelerator by any further axes, for every recipe. Touches no source."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product

from packaging.utils import canonicalize_name

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config
from orchestrator.config.recipe import UpstreamTable
from orchestrator.config.site import Site
from orchestrator.errors import ConfigError, UsageError
from orchestrator.model.accelerator import CPU, TOOLKIT_NAMES
from orchestrator.model.axes import without
from orchestrator.model.identifiers import unknown_to_cibuildwheel
from orchestrator.model.implementations import CPYTHON
from orchestrator.model.plan import Skipped
from orchestrator.model.selector import any_matches
from orchestrator.model.settings import BuilderName, Settings
from orchestrator.model.target import SDIST, Platform, Python, Target
from orchestrator.plan import kinds, renaming
from orchestrator.plan.axes import Axes, combinations, mistakes, needed_job, with_axes
from orchestrator.system.interpreters import find_interpreters

MOST_COMBINATIONS = 50_000


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A job before its source is known."""

    recipe: str
    target: Target
    settings: Settings
    upstreams: Mapping[str, UpstreamTable]
    accelerated: bool
    required: bool
    needs: tuple[str, ...]
    axes: Axes = ()
    publish_as: str | None = None
    is_sdist: bool = False

    @property
    def id(self) -> str:
        """The id that its job will have."""
        return f"{self.recipe}/{SDIST}" if self.is_sdist else self.target_id

    @property
    def target_id(self) -> str:
        """Its id; for an sdist, that of the cell on whose target it is tried."""
        return f"{self.recipe}/{self.target}"

    @property
    def sdist_job(self) -> str | None:
        """The id of the cell from whose sdist it is built, if it is."""
        from_sdist = self.settings.build.from_sdist and not self.is_sdist
        return f"{self.recipe}/{SDIST}" if from_sdist else None


@dataclass(frozen=True)
class Matrix:
    """The combinations of all recipes: those to build and those left out.

    `cells` is by id, in dependency order.
    """

    cells: dict[str, Cell] = field(default_factory=dict)
    skipped: list[Skipped] = field(default_factory=list)

    def only(self, recipes: Collection[str]) -> "Matrix":
        """The combinations of these recipes."""
        return Matrix(
            {job_id: cell for job_id, cell in self.cells.items() if cell.recipe in recipes},
            [each for each in self.skipped if each.id.partition("/")[0] in recipes],
        )

    def with_needs(self, job_ids: Iterable[str]) -> set[str]:
        """These ids, and those of all that their cells need."""
        found = set(job_ids)
        for cell in reversed(self.cells.values()):
            if cell.id in found:
                found.update(filter(None, (*cell.needs, cell.sdist_job)))
        return found


def expand(config: Config) -> Matrix:
    """The matrix of a site's recipes. Raises UsageError past MOST_COMBINATIONS or for a mistake."""
    matrix, recipes = Matrix(), config.recipes
    for recipe in recipes.values():
        own: list[Cell] = []
        for cell in _cells(recipe, config):
            if reason := _left_out(recipe, cell) or missing_need(cell, matrix.cells.__contains__):
                matrix.skipped.append(Skipped(id=cell.id, reason=reason))
            else:
                own.append(cell)
            if len(own) + len(matrix.cells) + len(matrix.skipped) > MOST_COMBINATIONS:
                raise UsageError(f"the recipes have more than {MOST_COMBINATIONS:,} combinations")
        if sdist := sdist_cell(own):
            optional = any_matches(recipe.matrix.experimental, sdist.id)
            own.insert(0, replace(sdist, required=sdist.required and not optional))
        matrix.cells.update((cell.id, cell) for cell in own)
    if found := list(dict.fromkeys(_mistakes(matrix, config))):
        raise ConfigError(found)
    return matrix


def sdist_cell(cells: Iterable[Cell]) -> Cell | None:
    """The sdist of one recipe's cells, if any of them asks for one."""
    asking = [c for c in cells if c.settings.build.sdist or c.settings.build.from_sdist]
    return replace(min(asking, key=kinds.for_sdist), is_sdist=True) if asking else None


def missing_need(cell: Cell, is_job: Callable[[str], bool]) -> str | None:
    """Why a cell cannot be built for lack of a need's job; None if all are there."""
    for need in cell.needs:
        if not is_job(need):
            recipe, _, target = need.partition("/")
            return f"it needs {recipe}, which is not built for {target}"
    return None


def _installed(site: Site) -> list[Python]:
    pools = (pool for pool in site.pools.values() if not pool.can.remote)
    found = find_interpreters([entry for pool in pools for entry in pool.interpreters])
    return [python for python in found if python.row is CPYTHON]


def _platforms(recipe: Recipe) -> list[Platform]:
    return [Platform.host() if entry == "host" else entry for entry in recipe.matrix.platform]


def _targets(recipe: Recipe, site: Site) -> Iterator[Target]:
    table = recipe.matrix
    pythons = [
        python
        for entry in table.python
        for python in (_installed(site) if entry == "installed" else [entry])
    ]
    platforms = _platforms(recipe)
    axes = product(
        dict.fromkeys(pythons), dict.fromkeys(platforms), dict.fromkeys(table.accelerator or [CPU])
    )
    return (Target(*combination) for combination in axes)


def _cells(recipe: Recipe, config: Config) -> Iterator[Cell]:
    for base in _targets(recipe, config.site):
        for axes in combinations(recipe, base):
            yield _cell(recipe, with_axes(base, axes), axes, config.recipes)


def _mistakes(matrix: Matrix, config: Config) -> Iterator[str]:
    for cell in matrix.cells.values():
        recipe = config.recipes[cell.recipe]
        if cell.is_sdist and cell.publish_as:
            problem = "an sdist builds under the project's own name, so it cannot have publish-as"
            yield f"{recipe.path}: build.sdist: {problem}"
        if recipe.axes or cell.upstreams:
            found = mistakes(recipe, cell.target, cell.axes, config.site.pools)
            yield from (f"{recipe.path}: {mistake}" for mistake in found)
    for name, mistake in renaming.mistakes(matrix.cells.values()):
        yield f"{config.recipes[name].path}: publish-as: {mistake}"


def _cell(recipe: Recipe, target: Target, axes: Axes, recipes: Mapping[str, Recipe]) -> Cell:
    resolved = recipe.resolve(target, axes)
    return Cell(
        recipe=recipe.name,
        target=target,
        settings=kinds.for_target(resolved.settings, target),
        upstreams=resolved.upstreams,
        accelerated=bool(recipe.matrix.accelerator),
        required=not any_matches(recipe.matrix.experimental, *recipe.names_of(target, axes)),
        needs=tuple(needed_job(recipes[need], target, axes) for need in recipe.needs),
        axes=axes,
        publish_as=resolved.publish_as and canonicalize_name(resolved.publish_as),
    )


def _left_out(recipe: Recipe, cell: Cell) -> str | None:
    names = recipe.names_of(cell.target, cell.axes)
    if reason := impossible(without(cell.target, cell.axes)):
        return reason
    reason = unknown(cell.target, cell.settings.build.builder) or _unmeant(recipe, cell.target)
    if reason and not any_matches(recipe.matrix.include, *names):
        return reason
    excluding = (selector for selector in recipe.matrix.exclude if any_matches([selector], *names))
    return next((f"excluded by '{selector}'" for selector in excluding), None)


def _unmeant(recipe: Recipe, target: Target) -> str | None:
    """Why a combination that exists is taken for a by-product of multiplying the matrix out."""
    toolkit = target.variant.toolkit
    if not toolkit or toolkit not in target.platform.row.rare_toolkits:
        return None
    others = (p for p in _platforms(recipe) if p.family != target.platform.family)
    if any(other.arch in other.row.toolkits.get(toolkit, ()) for other in others):
        return f"{TOOLKIT_NAMES[toolkit]} on {target.platform} must be asked for in matrix.include"
    return None


def impossible(target: Target) -> str | None:
    """Why no recipe can have this target."""
    family = target.platform.row
    if family.has_variant_label or target.variant == CPU:
        return None
    if target.variant.toolkit:
        return f"{TOOLKIT_NAMES[target.variant.toolkit]} does not exist on {family.display_name}"
    return f"{family.display_name} wheels carry no variant label, so only cpu is built there"


def unknown(target: Target, builder: BuilderName) -> str | None:
    """Why this target is taken not to exist; `matrix.include` overrules it."""
    platform, family = target.platform, target.platform.row
    if (toolkit := target.variant.toolkit) and platform.arch not in family.toolkits.get(
        toolkit, ()
    ):
        return f"{TOOLKIT_NAMES[toolkit]} does not exist on {platform}"
    if target.python.minor < (first := family.first_python.get(platform.arch, 0)):
        return f"{platform} has no Python {target.python}; its first is 3.{first}"
    return unknown_to_cibuildwheel(target) if builder == "cibuildwheel" else None
