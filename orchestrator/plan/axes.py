"""A recipe's own axes over its targets, and the mistakes that only show for one combination."""

from collections.abc import Iterator, Mapping, Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from orchestrator.config.layers import Recipe, Resolved
from orchestrator.model import placeholders
from orchestrator.model.accelerator import CPU
from orchestrator.model.axes import AxisValue, joined, without
from orchestrator.model.selector import any_matches
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.model.target import Target

Axes = tuple[AxisValue, ...]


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


def mistakes(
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
                problem = (
                    "without a label, each value would give one and the same pure wheel's name"
                )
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
