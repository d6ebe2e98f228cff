"""The matrix: each recipe by Python, platform, accelerator and its own axes. Reads no source."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice, product

from packaging.utils import canonicalize_name

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config
from orchestrator.config.site import Site
from orchestrator.errors import ConfigError, UsageError
from orchestrator.model.accelerator import CPU, TOOLKIT_NAMES, Variant
from orchestrator.model.graph import reachable
from orchestrator.model.implementations import CPYTHON
from orchestrator.model.job import AxisValue, Cell, joined, without
from orchestrator.model.plan import Skipped
from orchestrator.model.selector import any_matches
from orchestrator.model.settings import BuilderName, Settings
from orchestrator.model.tags import unknown_to_cibuildwheel
from orchestrator.model.target import Platform, Python, Target
from orchestrator.plan.jobs import sharing
from orchestrator.plan.mistakes import mistakes_in
from orchestrator.system.interpreters import find_interpreters

Axes = tuple[AxisValue, ...]
_Factors = tuple[list[Python], list[Platform], list[Variant]]


MOST_COMBINATIONS = 50_000


@dataclass(frozen=True)
class Matrix:
    """The combinations to build, by id and in dependency order, and those that are left out."""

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
        cells = self.cells
        return reachable(job_ids, lambda each: cells[each].built_from if each in cells else ())


def expand(config: Config, found_before: Collection[Python] = ()) -> Matrix:
    """The matrix of a site's recipes. Raises UsageError past MOST_COMBINATIONS or for a mistake.

    The Pythons in `found_before` count as installed, so that the loss of one is reported.
    """
    matrix = Matrix()
    for name, combined in _within_limit(config, found_before).items():
        recipe, own = config.recipes[name], []
        for base, axes in combined:
            cell = _cell(recipe, with_axes(base, axes), axes, config.recipes)
            if reason := _left_out(recipe, cell) or missing_need(cell, matrix.cells.__contains__):
                matrix.skipped.append(Skipped(id=cell.id, reason=reason))
            else:
                own.append(cell)
        if sdist := sharing.sdist_cell(own):
            required = sdist.required and not any_matches(recipe.matrix.experimental, sdist.id)
            own.insert(0, sdist.replace(required=required, settings=settings_for(recipe, sdist)))
        matrix.cells.update((cell.id, cell) for cell in own)
    if found := list(mistakes_in(list(matrix.cells.values()), config)):
        raise ConfigError(found)
    return matrix


def settings_for(recipe: Recipe, cell: Cell) -> Settings:
    """A recipe's settings for one job, with the kind of wheel that its target can have.

    An abi3 recipe builds natively for PyPy, GraalPy and free-threaded Pythons, which lack that ABI.
    """
    resolved = recipe.resolve(cell.target, cell.axes, cell.is_sdist)
    return _with_possible_kind(resolved.settings, cell.target)


def combinations(recipe: Recipe, base: Target, chosen: Axes = (), at: int = 0) -> Iterator[Axes]:
    """Each choice of values for a target. An axis's `select` sees the axes before it."""
    if at == len(recipe.axes):
        yield chosen
        return
    name, table = list(recipe.axes.items())[at]
    if not any_matches(table.select, *recipe.names_of(with_axes(base, chosen), chosen)):
        yield from combinations(recipe, base, chosen, at + 1)
        return
    for value in dict.fromkeys(table.values):
        more = AxisValue(name=name, value=value, label=table.label)
        yield from combinations(recipe, base, (*chosen, more), at + 1)


def with_axes(base: Target, axes: Axes) -> Target:
    """The target whose variant ends in these values."""
    return Target(base.python, base.platform, joined(base.variant, axes)) if axes else base


def needed_job(need: Recipe, target: Target, axes: Axes) -> str:
    """The id of the need's job for a target. A need that lacks an axis serves all its values."""
    base = without(target, axes)
    if not need.matrix.accelerator:
        base = Target(base.python, base.platform, CPU)
    ours = {axis.name: axis for axis in axes}
    theirs: Axes = ()
    for name, table in need.axes.items():
        if name in ours and any_matches(
            table.select, *need.names_of(with_axes(base, theirs), theirs)
        ):
            theirs += (ours[name],)
    return f"{need.name}/{with_axes(base, theirs)}"


def missing_need(cell: Cell, is_job: Callable[[str], bool]) -> str | None:
    """Why a cell cannot be built for lack of a need's job; None if all are there."""
    for need in cell.needs:
        if not is_job(need):
            recipe, _, target = need.partition("/")
            return f"it needs {recipe}, which is not built for {target}"
    return None


def _installed(site: Site, found_before: Collection[Python]) -> list[Python]:
    pools = (pool for pool in site.pools.values() if not pool.can.remote)
    found = find_interpreters([entry for pool in pools for entry in pool.interpreters])
    return sorted({*found_before, *(python for python in found if python.row is CPYTHON)})


def _platforms(recipe: Recipe) -> list[Platform]:
    return [Platform.host() if entry == "host" else entry for entry in recipe.matrix.platform]


def _within_limit(
    config: Config, found_before: Collection[Python]
) -> dict[str, list[tuple[Target, Axes]]]:
    """Each recipe's combinations. Raises UsageError if they are too many.

    Their number is worked out before any is made. For an axis with a `select` that gives only a
    lower bound, so such combinations are counted as they are made, up to the limit.
    """
    installed = partial(_installed, config.site, found_before)
    factors = {name: _factors(recipe, installed) for name, recipe in config.recipes.items()}
    counts = {name: _at_least(config.recipes[name], factors[name]) for name in factors}
    found = {}
    for name, recipe in config.recipes.items():
        if (room := MOST_COMBINATIONS - sum(counts.values())) < 0:
            break
        bases = (Target(*each) for each in product(*factors[name]))
        combined = ((base, axes) for base in bases for axes in combinations(recipe, base))
        found[name] = list(islice(combined, counts[name] + room + 1))
        counts[name] = len(found[name])
    if sum(counts.values()) > MOST_COMBINATIONS:
        largest = max(counts, key=counts.__getitem__)
        raise UsageError(
            f"the recipes have more than {MOST_COMBINATIONS:,} combinations, of which "
            f"{config.recipes[largest].path} has at least {counts[largest]:,}; list fewer Pythons, "
            "platforms, accelerators or values of an axis, since excluded ones count too"
        )
    return found


def _factors(recipe: Recipe, installed: Callable[[], list[Python]]) -> _Factors:
    table = recipe.matrix
    pythons = (
        python
        for entry in table.python
        for python in (installed() if entry == "installed" else [entry])
    )
    return (
        list(dict.fromkeys(pythons)),
        list(dict.fromkeys(_platforms(recipe))),
        list(dict.fromkeys(table.accelerator or [CPU])),
    )


def _at_least(recipe: Recipe, factors: _Factors) -> int:
    for_all = (axis for axis in recipe.axes.values() if "select" not in axis.model_fields_set)
    bases = math.prod([len(each) for each in factors])
    return bases * math.prod(len(set(axis.values)) for axis in for_all)


def _cell(recipe: Recipe, target: Target, axes: Axes, recipes: Mapping[str, Recipe]) -> Cell:
    resolved = recipe.resolve(target, axes)
    return Cell(
        recipe=recipe.name,
        target=target,
        settings=_with_possible_kind(resolved.settings, target),
        accelerated=bool(recipe.matrix.accelerator),
        required=not any_matches(recipe.matrix.experimental, *recipe.names_of(target, axes)),
        needs=tuple(needed_job(recipes[need], target, axes) for need in recipe.needs),
        axes=axes,
        python_was_found=target.python not in recipe.matrix.python,
        publish_as=resolved.publish_as and canonicalize_name(resolved.publish_as),
    )


def _with_possible_kind(settings: Settings, target: Target) -> Settings:
    if settings.build.kind == "abi3" and not target.python.has_stable_abi:
        return settings.replace(build=settings.build.replace(kind="native"))
    return settings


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
    """Why a rare combination is left out when the recipe most likely did not mean it."""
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
    toolkit = target.variant.toolkit
    if toolkit and platform.arch not in family.toolkits.get(toolkit, ()):
        return f"{TOOLKIT_NAMES[toolkit]} does not exist on {platform}"
    if target.python.minor < (first := family.first_python.get(platform.arch, 0)):
        return f"{platform} has no Python {target.python}; its first is 3.{first}"
    return unknown_to_cibuildwheel(target) if builder == "cibuildwheel" else None
