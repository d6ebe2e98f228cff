"""Merges the site's defaults, a recipe and a profile into the settings of each job."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path, PureWindowsPath
from typing import TypeVar

from packaging.utils import canonicalize_name

from orchestrator.config.recipe import (
    AcceleratorTable,
    AxisTable,
    Defaults,
    FurtherTestTable,
    Layer,
    MatrixTable,
    Override,
    Profile,
    RecipeFile,
    SourceTable,
    TestTable,
    UpstreamTable,
    VersionTable,
)
from orchestrator.model import placeholders
from orchestrator.model.accelerator import Variant
from orchestrator.model.base import Table
from orchestrator.model.job import AxisValue, Cell, without
from orchestrator.model.selector import Selector, any_matches
from orchestrator.model.settings import (
    BuildSettings,
    OwnTests,
    Settings,
    TestSettings,
    TestStep,
    VerifySettings,
)
from orchestrator.model.target import SDIST, Target

M = TypeVar("M", bound=Table)

SOURCE_KINDS = ("git", "path", "sdist")


def _overlay(merged: M, tables: Iterable[M | None]) -> M:
    """Merge tables. Keys that a later one sets win; tables such as `env` merge key by key."""
    for table in filter(None, tables):
        changes = {}
        for name in table.model_fields_set:
            old, new = getattr(merged, name), getattr(table, name)
            changes[name] = old | new if isinstance(new, dict) else new
        merged = merged.replace(**changes)
    return merged


@dataclass(frozen=True)
class Resolved:
    """The settings and upstreams of one job, once every layer that applies is merged."""

    settings: Settings
    upstreams: dict[str, UpstreamTable]
    publish_as: str | None = None

    def with_tests(self, table: TestTable, target: Target, names: Sequence[str]) -> "Resolved":
        """A copy with the table's further steps: those that select the job, and device tests."""
        steps = [
            TestStep(**test.model_dump(exclude={"select"}))
            for test in table.also
            if _selects(test, target, names)
        ]
        if table.device_command:
            device = TestStep(kind="device", command=table.device_command, pool=table.device_pool)
            steps.append(device.replace(device_check=table.device_check))
        if not steps:
            return self
        test = self.settings.test.replace(also=tuple(steps))
        return replace(self, settings=self.settings.replace(test=test))

    def filled(self, target: Target, axes: Sequence[AxisValue]) -> "Resolved":
        """A copy with the target's placeholders filled in, in the upstreams and `publish_as`."""
        if not self.upstreams and not self.publish_as:
            return self
        fill = partial(placeholders.expand, values=placeholders.of_target(target, axes))
        upstreams = {
            name: table.replace(
                index=table.index and fill(table.index), version=fill(table.version)
            )
            for name, table in self.upstreams.items()
        }
        return Resolved(self.settings, upstreams, self.publish_as and fill(self.publish_as))


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A recipe with the site's defaults, and the chosen profile if it has that one.

    `other_source` is given on the command line.
    """

    name: str
    path: Path
    file: RecipeFile
    defaults: Defaults
    profile: str | None = None
    other_source: SourceTable | None = None
    _resolved: dict[object, tuple[Resolved, TestTable]] = field(
        default_factory=dict, repr=False, compare=False
    )

    @property
    def needs(self) -> tuple[str, ...]:
        """The names of the recipes that this one is built against, each once."""
        return tuple(dict.fromkeys(self.file.needs))

    @property
    def pins(self) -> tuple[str, ...]:
        """The names of the recipes that this one pins and does not need, each once."""
        return tuple(name for name in dict.fromkeys(self.file.pins) if name not in self.needs)

    @cached_property
    def need_pins(self) -> dict[str, bool]:
        """The `pin` of each need for which a `[need.NAME]` sets one."""
        tables = (item for part in self._parts for item in part.need.items())
        return {name: t.pin for name, t in tables if "pin" in t.model_fields_set}

    @property
    def unpinned(self) -> tuple[str, ...]:
        """The needs on which the wheel keeps the project's own requirement."""
        return tuple(name for name in self.needs if self.need_pins.get(name) is False)

    @property
    def profiles(self) -> set[str]:
        """The names of the profiles that the recipe or the site defines."""
        return {*self.defaults.profile, *self.file.profile}

    @cached_property
    def source(self) -> SourceTable:
        """Where the code comes from, with the site's defaults and the profile applied."""
        if self.other_source:
            return self.other_source
        source = SourceTable()
        for table in filter(None, (part.source for part in self._parts)):
            if table.model_fields_set.intersection(SOURCE_KINDS):
                source = source.replace(**dict.fromkeys(SOURCE_KINDS))
            source = _overlay(source, [table])
        return source

    @property
    def packages_checkout(self) -> str | None:
        """The name of the checkout that holds the package; None if the source does."""
        package, tables = PureWindowsPath(self.source.subdirectory), self.file.checkout.items()
        return next((name for name, table in tables if package.is_relative_to(table.into)), None)

    @property
    def followed(self) -> SourceTable:
        """The source or checkout that holds the package. Refs and tags are those of this one."""
        if not (name := self.packages_checkout):
            return self.source
        table = self.file.checkout[name]
        inside = PureWindowsPath(self.source.subdirectory).relative_to(table.into)
        return table.source.replace(subdirectory=inside.as_posix())

    @cached_property
    def version(self) -> VersionTable:
        """How its version is made, with the site's defaults and the profile applied."""
        return _overlay(VersionTable(), (part.version for part in self._parts))

    @cached_property
    def matrix(self) -> MatrixTable:
        """The table of targets, with the site's defaults and the profile applied.

        A profile's exclusions add to the recipe's, so narrowing never brings a target back.
        """
        tables = [part.matrix for part in self._parts]
        own = _overlay(MatrixTable(), tables[:2])
        narrowed = _overlay(own, tables[2:])
        return narrowed.replace(exclude=own.exclude + narrowed.exclude)

    @cached_property
    def axes(self) -> dict[str, AxisTable]:
        """The further axes in their order, with the site's defaults and the profile applied."""
        axes: dict[str, AxisTable] = {}
        for name, table in (item for part in self._parts for item in part.axis.items()):
            axes[name] = _overlay(axes.get(name, table), [table])
        return axes

    def pinned_on_purpose(self, cell: Cell) -> set[str]:
        """The tables, like `need.core` and `upstream.torch`, that say `pin = true` for a job."""
        upstreams = self.resolve(cell.target, cell.axes).upstreams.items()
        return {f"need.{name}" for name, pin in self.need_pins.items() if pin} | {
            f"upstream.{canonicalize_name(name)}"
            for name, table in upstreams
            if table.pin and "pin" in table.model_fields_set
        }

    def names_of(self, target: Target, axes: Sequence[AxisValue]) -> tuple[str, str]:
        """The names against which a recipe's selectors are matched.

        They are a job's id, and the same id without its further axes.
        """
        return f"{self.name}/{target}", f"{self.name}/{without(target, axes)}"

    @cached_property
    def layers(self) -> list[Layer]:
        """The tables from which a job's settings are merged.

        Weakest first: the tables, their overrides, then the same of the profile.
        """
        layers: list[Layer] = []
        for parts in (self._parts[:2], self._parts[2:]):
            layers += [*parts, *(override for part in parts for override in part.override)]
        return layers

    def resolve(
        self, target: Target, axes: Sequence[AxisValue] = (), is_sdist: bool = False
    ) -> Resolved:
        """The settings and upstreams of this recipe's job for one target, or of its sdist."""
        names, accelerator = self.names_of(target, axes), without(target, axes).variant
        all_names = (*names, f"{self.name}/{SDIST}") if is_sdist else names
        chosen = tuple(
            number
            for number, layer in enumerate(self.layers)
            if not isinstance(layer, Override) or any_matches(layer.select, *all_names)
        )
        key = (chosen, accelerator)
        if key not in self._resolved:
            layers = [self.layers[n] for n in chosen]
            self._resolved[key] = _resolve(layers, accelerator, self.version, self.unpinned)
        resolved, tests = self._resolved[key]
        if is_sdist:
            tests = self._for_sdist(tests, names)
            own = resolved.settings.test.replace(command=tests.command)
            resolved = replace(resolved, settings=resolved.settings.replace(test=own))
        return resolved.with_tests(tests, target, all_names).filled(target, axes)

    def _for_sdist(self, tests: TestTable, names: Sequence[str]) -> TestTable:
        """An sdist need not hold the tests, so it gets only the commands that single it out."""

        def is_meant(select: Iterable[Selector] | None) -> bool:
            narrow = (each for each in select or () if not any_matches([each], *names))
            return any_matches(narrow, f"{self.name}/{SDIST}")

        overrides = (layer for layer in self.layers if isinstance(layer, Override))
        own = _overlay(TestTable(), (o.test for o in overrides if is_meant(o.select)))
        also = tuple(test for test in tests.also if test in own.also or is_meant(test.select))
        return tests.replace(command=own.command, device_command=None, also=also)

    @cached_property
    def _parts(self) -> list[Profile]:
        files: list[Defaults] = [self.defaults, self.file]
        return [*files, *(f.profile[self.profile] for f in files if self.profile in f.profile)]


def _resolve(
    layers: list[Layer], variant: Variant, version: VersionTable, unpinned: tuple[str, ...]
) -> tuple[Resolved, TestTable]:
    """The merged layers, and their `[test]`, of which each job gets its own steps."""
    tables = list(_with_accelerator(layers, variant))
    accelerators = (layer.accelerator.get(variant) for layer in layers)
    tests = _overlay(TestTable(), (table.test for table in tables))
    settings = Settings(
        build=_overlay(BuildSettings(), (table.build for table in tables)),
        test=TestSettings(**tests.model_dump(include=set(OwnTests.model_fields))),
        verify=_overlay(VerifySettings(), (table.verify for table in tables)),
        archs=tuple(dict.fromkeys(_overlay(AcceleratorTable(), accelerators).archs)),
        version_files=version.write,
        tell_version=version.tell,
        unpinned=unpinned,
    )
    upstreams: dict[str, UpstreamTable] = {}
    for layer in layers:
        for name, table in layer.upstream.items():
            upstreams[name] = _overlay(upstreams.get(name, UpstreamTable()), [table])
    names = (table.publish_as for table in reversed(tables))
    return Resolved(settings, upstreams, next(filter(None, names), None)), tests


def _selects(test: FurtherTestTable, target: Target, names: Sequence[str]) -> bool:
    if test.select:
        return any_matches(test.select, *names)
    return not test.image or target.platform.row.in_container


def _with_accelerator(layers: list[Layer], variant: Variant) -> Iterator[Layer | AcceleratorTable]:
    for layer in layers:
        yield layer
        if variant in layer.accelerator:
            yield layer.accelerator[variant]
