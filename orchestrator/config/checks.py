"""Finds the configuration mistakes that the models cannot: those between keys or files."""

import graphlib
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from fnmatch import filter as matching
from functools import cache
from pathlib import PureWindowsPath
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from orchestrator.config.archs import arch_mistake
from orchestrator.config.layers import SOURCE_KINDS, Recipe
from orchestrator.config.reading import Location, key_path
from orchestrator.config.recipe import (
    AcceleratorTable,
    Defaults,
    Layer,
    Override,
    Profile,
    TestTable,
)
from orchestrator.errors import suggestion
from orchestrator.model import placeholders
from orchestrator.model.implementations import IMPLEMENTATIONS
from orchestrator.model.job import AxisValue
from orchestrator.model.selector import Selector
from orchestrator.model.target import PLATFORMS, SDIST, Python

Mistake = tuple[Location, str]

#: Their versions are not PEP 440, so the tool stops at a nightly's.
_STRICT_FILES = ("CMakeLists.txt", "meson.build", "Cargo.toml")
#: Wider than what is built, since lists of exclusions outlive their Pythons and precede others.
_PYTHONS = [
    Python(minor, free_threaded, name).tag
    for name in IMPLEMENTATIONS
    for minor in range(6, 26)
    for free_threaded in (False, True)
]
_IDENTIFIERS = [f"{python}-{platform}" for python in _PYTHONS for platform in PLATFORMS]
_BEFORE_A_VARIANT = [f"{identifier}-" for identifier in _IDENTIFIERS]


def table_mistakes(file: Defaults, pools: Collection[str], at: Location = ()) -> Iterator[str]:
    """The mistakes in the tables that a recipe and the site's `[defaults]` have in common."""
    tables = list(_tables(file, at))
    accelerators = [table for _, table in tables if isinstance(table, AcceleratorTable)]
    admitted = {arch.name for table in accelerators for arch in table.new_archs}
    for location, table in tables:
        found = list(_tests(table.test, pools)) if table.test else []
        if isinstance(table, Layer):
            found += [*_archs(table, admitted), *_upstreams(table), *_selectors(table)]
        yield from (f"{key_path((*location, *key))}: {problem}" for key, problem in found)


def recipe_mistakes(recipe: Recipe, recipes: Mapping[str, Recipe | None]) -> Iterator[str]:
    """The mistakes in a recipe's source, needs, accelerators and placeholders.

    `recipes` holds None for a file that could not be read.
    """
    found = [
        *((("source", *key), problem) for key, problem in _source(recipe)),
        *_needs(recipe, recipes),
        *_axes(recipe, recipes),
        *_pins(recipe, recipes),
        *_checkouts(recipe),
        *_version(recipe),
        *_unused_accelerators(recipe),
        *_placeholders(recipe),
    ]
    return (f"{key_path(location)}: {problem}" for location, problem in found)


def dependency_order(recipes: Mapping[str, Recipe], mistakes: list[str]) -> list[str]:
    """The recipes' names, each after its needs and, as far as can be, after what it pins.

    Each cycle of needs is added to `mistakes`.
    """
    graph = {name: set(recipe.needs) & set(recipes) for name, recipe in recipes.items()}
    while cycle := _cycle(graph):
        mistakes.append(f"{recipes[cycle[0]].path}: needs: a cycle: {' -> '.join(cycle)}")
        graph[cycle[0]].discard(cycle[1])
    for name, recipe in recipes.items():
        for pin in (pin for pin in recipe.pins if pin in recipes):
            if not _cycle(graph | {name: graph[name] | {pin}}):
                graph[name].add(pin)
    return _in_order(graph)


def _in_order(graph: Mapping[str, set[str]]) -> list[str]:
    sorter = graphlib.TopologicalSorter({name: sorted(graph[name]) for name in graph})
    return list(sorter.static_order())


def _cycle(graph: Mapping[str, set[str]]) -> list[str]:
    try:
        _in_order(graph)
    except graphlib.CycleError as error:
        return list(error.args[1][::-1])
    return []


def _tables(layer: Layer, at: Location) -> Iterator[tuple[Location, Layer | AcceleratorTable]]:
    yield at, layer
    for variant, table in layer.accelerator.items():
        yield (*at, "accelerator", str(variant)), table
    if isinstance(layer, Profile):
        for number, override in enumerate(layer.override):
            yield from _tables(override, (*at, "override", number))
    if isinstance(layer, Defaults):
        for name, profile in layer.profile.items():
            yield from _tables(profile, (*at, "profile", name))


def _archs(layer: Layer, admitted: set[str]) -> Iterator[Mistake]:
    for variant, table in layer.accelerator.items():
        for arch in table.archs:
            if problem := arch_mistake(variant, arch, admitted):
                yield ("accelerator", str(variant), "archs"), problem


def _upstreams(layer: Layer) -> Iterator[Mistake]:
    for name, table in layer.upstream.items():
        try:
            # One with a placeholder can only be read once the job is known.
            SpecifierSet("" if "{" in table.version else table.version)
        except InvalidSpecifier:
            yield (
                ("upstream", name, "version"),
                f"'{table.version}' is not a specifier like '>=2.1'",
            )


def _selectors(layer: Layer) -> Iterator[Mistake]:
    if isinstance(layer, Override):
        yield from ((("select",), problem) for problem in selector_mistakes(layer.select))
    for name, axis in layer.axis.items() if isinstance(layer, Profile) else ():
        yield from ((("axis", name, "select"), each) for each in selector_mistakes(axis.select))
    if isinstance(layer, Profile) and layer.matrix:
        for key in ("exclude", "include", "experimental"):
            for problem in selector_mistakes(getattr(layer.matrix, key)):
                yield ("matrix", key), problem


def _tests(table: TestTable, pools: Collection[str]) -> Iterator[Mistake]:
    named: dict[Location, str | None] = {("test", "device-pool"): table.device_pool}
    taken = set()
    for number, test in enumerate(table.also):
        at = ("test", "also", number)
        # Names are folders, and some file systems ignore case.
        if test.name.lower() in taken:
            yield (*at, "name"), f"an earlier test is already called '{test.name}'"
        taken.add(test.name.lower())
        yield from (((*at, "select"), each) for each in selector_mistakes(test.select or ()))
        if test.image and test.pool:
            yield (*at, "pool"), "give an `image` or a `pool`, not both"
        if test.before and not test.image:
            problem = "it prepares an `image`, and this test has none; put it into `command`"
            yield (*at, "before"), problem
        named[*at, "pool"] = test.pool
    for location, name in named.items():
        if name and name not in pools:
            yield location, f"the site has no pool '{name}'{suggestion(name, pools)}"


def _source(recipe: Recipe) -> Iterator[Mistake]:
    source, own = recipe.source, recipe.file.source
    if own and own.ref and not source.git:
        yield ("ref",), "only a git source has a ref"
    if own and own.submodules is not True and not own.git and not source.git:
        yield ("submodules",), "only a git source has its submodules fetched"
    kinds = [kind for kind in SOURCE_KINDS if getattr(source, kind)]
    if len(kinds) != 1:
        yield (), "give one of git, path and sdist" + (f", not {' and '.join(kinds)}" * bool(kinds))
    for kind in ("path", "sdist"):
        if "://" in (getattr(source, kind) or ""):
            yield (kind,), "only `git` takes a URL"
    folder = PureWindowsPath(source.subdirectory)
    if folder.anchor or ".." in folder.parts:
        yield ("subdirectory",), f"'{source.subdirectory}' must lie inside the source"
    if source.version and len(source.version.model_fields_set) != 1:
        yield ("version",), "give a version, a `file` or a `command`"
    if source.version and source.version.literal:
        try:
            Version(source.version.literal)
        except InvalidVersion:
            problem = f"'{source.version.literal}' is not a version"
            yield ("version",), f'{problem}; a file is written {{ file = "version.txt" }}'


def _needs(recipe: Recipe, recipes: Mapping[str, Recipe | None]) -> Iterator[Mistake]:
    for part in (recipe.file, *recipe.file.profile.values()):
        for name in sorted(part.need.keys() - set(recipe.needs)):
            yield ("need", name), f"`needs` does not name it{suggestion(name, recipe.needs)}"
    for name in recipe.needs:
        need = recipes.get(name)
        if name not in recipes:
            yield ("needs",), f"there is no recipe '{name}'{suggestion(name, recipes)}"
        elif need and need.matrix.accelerator and not recipe.matrix.accelerator:
            problem = f"'{name}' has an accelerator axis and this recipe has none"
            yield ("needs",), f"{problem}, so no one wheel can serve; set matrix.accelerator"


def _axes(recipe: Recipe, recipes: Mapping[str, Recipe | None]) -> Iterator[Mistake]:
    spelt: dict[str, str] = {}
    for name, axis in recipe.axes.items():
        for value in dict.fromkeys(axis.values):
            part, said = AxisValue(name=name, value=value).part, f"'{value}' of {name}"
            if spelt.setdefault(part, said) != said:
                yield ("axis", name, "values"), f"{said} and {spelt[part]} are both spelt '{part}'"
    for need in filter(None, map(recipes.get, recipe.needs)):
        for name, axis in need.axes.items():
            if name not in recipe.axes:
                problem = f"'{need.name}' has the axis {name} and this recipe has not"
                yield ("needs",), f"{problem}, so no one wheel can serve; add [axis.{name}]"
            elif axis.label and not recipe.axes[name].label:
                problem = f"'{need.name}' has an index for each value, so this recipe must too"
                yield ("axis", name, "label"), problem


def _pins(recipe: Recipe, recipes: Mapping[str, Recipe | None]) -> Iterator[Mistake]:
    for name in recipe.pins:
        if name == recipe.name:
            yield ("pins",), "a recipe cannot pin itself"
        elif name not in recipes:
            yield ("pins",), f"there is no recipe '{name}'{suggestion(name, recipes)}"


def _checkouts(recipe: Recipe) -> Iterator[Mistake]:
    taken: dict[str, PureWindowsPath] = {}
    for name, table in recipe.file.checkout.items():
        at, folder = ("checkout", name, "into"), PureWindowsPath(table.into)
        if folder.anchor or not folder.parts or {"..", ".git"} & {p.lower() for p in folder.parts}:
            yield at, f"'{table.into}' must be a folder inside the source"
        elif lost := next((k for k, other in taken.items() if other.is_relative_to(folder)), None):
            yield at, f"'{table.into}' would replace {lost}"
        taken[f"the checkout '{name}'"] = folder


def _version(recipe: Recipe) -> Iterator[Mistake]:
    table = recipe.version
    own = recipe.file.version
    if table.scheme == "project" and own and own.base != "next":
        yield ("version", "base"), "the scheme 'project' takes the project's version as it is"
    for name in table.write:
        path = PureWindowsPath(recipe.source.subdirectory, name)
        if path.anchor or posixpath.normpath(path.as_posix()).partition("/")[0] == "..":
            yield ("version", "write"), f"'{name}' must lie inside the source"
        elif path.name in _STRICT_FILES:
            problem = f"a nightly's version in {path.name} can break the build"
            yield ("version", "write"), f"{problem}; name the file that sets __version__"


def _unused_accelerators(recipe: Recipe) -> Iterator[Mistake]:
    """Find `[accelerator]` tables whose names look like a misspelt variant of the matrix.

    A table under a misspelt name would leave its variant without architectures, unseen.
    """
    tables = {variant for layer in recipe.layers for variant in layer.accelerator}
    bare = [str(v) for v in recipe.matrix.accelerator if v.toolkit and v not in tables]
    for variant in recipe.file.accelerator:
        if variant not in recipe.matrix.accelerator and (hint := suggestion(str(variant), bare)):
            yield ("accelerator", str(variant)), f"it is not in matrix.accelerator{hint}"


def _placeholders(recipe: Recipe) -> Iterator[Mistake]:
    projects = [*recipe.needs, *(name for layer in recipe.layers for name in layer.upstream)]
    axes = {*recipe.axes, *(n for profile in recipe.file.profile.values() for n in profile.axis)}
    for location, table in _tables(recipe.file, ()):
        dumped = table.model_dump(include={"build", "test"}, exclude_unset=True)
        written: dict[Location, dict[str, Any]] = {(name,): dumped[name] for name in dumped}
        for name, upstream in table.upstream.items() if isinstance(table, Layer) else ():
            written["upstream", name] = upstream.model_dump(exclude_unset=True)
        for number, test in enumerate(written.get(("test",), {}).pop("also", ())):
            written["test", "also", number] = test | {"select": None}
        for place, settings in written.items():
            for key, value in settings.items():
                for text in placeholders.texts_in(value):
                    for problem in placeholders.mistakes(text, projects, axes):
                        yield (*location, *place, key), problem


def selector_mistakes(selectors: Iterable[Selector]) -> Iterator[str]:
    """A message for each selector that no job could ever match."""
    for selector in selectors:
        if glob := next((glob for glob in selector.globs if not _can_match(glob)), None):
            yield f"'{glob}' can match no job{_hint(glob)}"


@cache
def _can_match(glob: str) -> bool:
    target = glob.rpartition("/")[2].lower()
    if target == SDIST:
        return True
    if not target.endswith("*") and matching(_IDENTIFIERS, target):
        return False  # cibuildwheel's spelling, which ends where the variant should begin
    # Any word may be a variant, so it is enough that what stands before one fits.
    last_word = len(target) - len(re.split("[-_]", target)[-1])
    heads = (target[:end] for end in range(last_word, len(target) + 1))
    return not target.endswith("-") and any(matching(_BEFORE_A_VARIANT, head) for head in heads)


def _hint(glob: str) -> str:
    for wider in (f"{glob}-*", f"*-{glob}-*"):
        if _can_match(wider):
            return f"; did you mean '{wider}'?"
    return "; write it like 'cp313-*', '*-macosx_*', '*-cu130' or 'torch/*'"
