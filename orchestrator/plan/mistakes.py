"""The mistakes in recipes that show only once the matrix is expanded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidName, canonicalize_name

from orchestrator.config.layers import Recipe, Resolved
from orchestrator.config.load import Config
from orchestrator.model import placeholders
from orchestrator.model.attempt import SeparateTest
from orchestrator.model.job import AxisValue, Cell
from orchestrator.model.selector import any_matches
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.model.target import Target
from orchestrator.plan.jobs import sharing


def mistakes_in(cells: Sequence[Cell], config: Config) -> Iterator[str]:
    """Each mistake, with its recipe's file and key."""
    pools = config.site.pools
    for cell in cells:
        recipe = config.recipes[cell.recipe]
        if cell.is_sdist and cell.publish_as:
            problem = "an sdist builds under the project's own name, so it cannot have publish-as"
            yield f"{recipe.path}: build.sdist: {problem}"
        if recipe.axes or any(layer.upstream for layer in recipe.layers):
            found = _axis_mistakes(recipe, cell.target, cell.axes, pools)
            yield from (f"{recipe.path}: {mistake}" for mistake in found)
    for name, mistake in _name_mistakes(cells):
        yield f"{config.recipes[name].path}: publish-as: {mistake}"
    for build, test, name in sharing.routed_tests(cells, pools):
        if why := _never_routed(build, test, name, pools):
            yield f"{config.recipes[build.recipe].path}: {test.unrun.title}: {why}"


def _never_routed(
    build: Cell, test: SeparateTest, name: str, pools: Mapping[str, PoolSettings]
) -> str | None:
    """Why no machine could ever run a test that goes to the pool `name`."""
    platform, pool = test.job.target.platform, pools[name]
    if test.step.image:
        fits = platform.row.in_container
        return None if fits else f"an image cannot run a wheel for {platform}; narrow its `select`"
    stays = pool.can.claims_own_work and name == pool_name(pools, build.id, build.target_id)
    is_foreign = platform != build.target.platform and build.settings.build.builder == "host"
    if test.required and stays and is_foreign and not pool.runs_on:
        return (
            f"it is for {platform}, but pool '{name}' would run it on the {build.target.platform} "
            "runner that builds the wheel; give it an external `pool` of its own"
        )
    return None


def _axis_mistakes(
    recipe: Recipe, target: Target, axes: Sequence[AxisValue], pools: Mapping[str, PoolSettings]
) -> Iterator[str]:
    """What is wrong with one job that is to be built."""
    job_id, bare_id = recipe.names_of(target, axes)
    resolved = recipe.resolve(target, axes)
    for name, table in resolved.upstreams.items():
        try:
            SpecifierSet(table.version)
        except InvalidSpecifier:
            yield f"upstream.{name}.version: '{table.version}' is not a specifier like '>=2.1'"
    if lacking := recipe.axes.keys() - {axis.name for axis in axes}:
        yield from _unfilled(resolved, sorted(lacking))
    if resolved.settings.build.kind == "pure":
        for axis in (axis for axis in axes if not axis.label):
            if len(set(recipe.axes[axis.name].values)) > 1:
                problem = "without a label, each value would give the same pure wheel's name"
                yield f"axis.{axis.name}.label: {problem}"
    if (meant := pool_name(pools, bare_id)) and not any_matches(pools[meant].select, job_id):
        problem = "whose variants go on after the accelerator; end its selector in '*'"
        yield f"axis: the pool '{meant}' does not select this recipe's jobs, {problem}"


def _unfilled(resolved: Resolved, lacking: Sequence[str]) -> Iterator[str]:
    tables = (resolved.settings, *resolved.upstreams.values())
    texts = [text for table in tables for text in placeholders.texts_in(table.model_dump())]
    for name in lacking:
        if any(f"{{axis.{name}}}" in text for text in texts):
            problem = "is also used for targets that lack this axis; move it into an [[override]]"
            yield f"axis.{name}.select: {{axis.{name}}} {problem}"


def _name_mistakes(cells: Iterable[Cell]) -> Iterator[tuple[str, str]]:
    """Each invalid `publish-as`, and each that gives two variants one file name, by recipe."""
    first: dict[tuple[str, str], Cell] = {}
    for cell in cells:
        if not (name := cell.publish_as):
            continue
        try:
            canonicalize_name(name, validate=True)
        except InvalidName:
            yield cell.recipe, f"'{name}' is not a project name"
        other = first.setdefault((name, cell.target.identifier), cell)
        if (other.recipe, other.label) != (cell.recipe, cell.label):
            both = " and ".join(f"{c.recipe}/*-{c.target.variant}" for c in (other, cell))
            remedy = "name each variant in its own table, or use {accelerator} or {axis.NAME}"
            yield cell.recipe, f"{both} would give one file name, under '{name}'; {remedy}"
