"""Which files meet a pin, and which pins are unmet."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from packaging.version import Version

from orchestrator.index import tags
from orchestrator.index.catalog import Catalog, File, Project


@dataclass(frozen=True)
class Unmet:
    """A pin for which a channel has no live file.

    If only some `variants` lack one, or the version has none for the dependent's Python and
    platform, they are named. `in_extra` says that only an extra of the dependent has this pin.
    """

    project: str
    version: str
    channel: str
    variants: tuple[str, ...] = ()
    in_extra: bool = False

    def __str__(self) -> str:
        return f"{self.project}=={self.version}"


class Pins:
    """The index at one moment, as the files that pin others see it."""

    def __init__(self, catalog_of: Callable[[str], Catalog], variants: Sequence[str]) -> None:
        self._of, self._variants = catalog_of, variants
        self._by_version: Callable[[str], defaultdict[Version, list[File]]] = cache(
            lambda project: catalog_of(project).by_version()
        )

    def files_of(self, project: str, version: str) -> list[File]:
        """The files that `project==version` accepts, yanked and unlisted ones too."""
        pin = Version(version)
        files = self._by_version(project)[Version(pin.public)]
        return [file for file in files if not pin.local or file.name.version == pin]

    def files_for(self, dependent: File, project: str, channel: str) -> list[File]:
        """The channel's wheels that could meet one pin, yanked and unlisted ones too.

        An extra need not install on every platform, so any wheel of the version meets its pin.
        """
        files = self.files_of(project, dependent.all_pins[project])
        wheels = [file for file in files if channel in file.channels and not file.is_sdist]
        if not dependent.is_bound_to(project):
            return wheels
        return [
            file
            for file in wheels
            if tags.overlap(file.name.tags, dependent.name.tags)
            and (dependent.variants is None or any(map(file.is_under, dependent.variants)))
        ]

    def pinned_by(self, dependent: File) -> list[File]:
        """The files that could meet any of its pins, in any of its channels."""
        return [
            file
            for project in dependent.all_pins
            for channel in dependent.channels
            for file in self.files_for(dependent, project, channel)
        ]

    def unmet(self, dependent: File) -> list[Unmet]:
        """The pins that keep the file from installing, in each channel that lists it.

        A file that was taken in is exempt, since its old index listed it without them.
        """
        found = []
        for project, version in () if dependent.taken_in else dependent.all_pins.items():
            in_extra = not dependent.is_bound_to(project)
            for channel in dependent.channels:
                live = [file for file in self.files_for(dependent, project, channel) if file.live]
                wanted = dependent.variants or self._variants
                lacking = tuple(v for v in wanted if not any(file.is_under(v) for file in live))
                if lacking and not (in_extra and live):
                    files = self.files_of(project, version)
                    elsewhere = any(file.live and channel in file.channels for file in files)
                    variants = lacking if elsewhere else ()
                    found.append(Unmet(project, version, channel, variants, in_extra))
        return found

    def lost(self, dependent: File) -> list[File]:
        """The yanked files that were the last to meet a pin on some target of the dependent."""
        found: list[File] = []
        for project in dependent.all_pins:
            for channel in dependent.channels:
                files = self.files_for(dependent, project, channel)
                live = [file for file in files if file.live]
                found += (
                    file
                    for file in files
                    if file.yanked and not file.replaced
                    if not live or self._was_last(file, live, dependent)
                )
        return found

    def closure(
        self, files: Iterable[File], *, among: Container[str] | None = None, whole: bool = False
    ) -> dict[str, tuple[File, str]]:
        """By name, the unreplaced files that these pin at any depth, each with the reason in words.

        Only the names `among` are followed. With `whole`, a version that is in `complete` pins
        every file of its needs' versions, because those must stay complete too.
        """
        found: dict[str, tuple[File, str]] = {}
        waiting = list(files)
        for dependent in waiting:
            pinned = self.pinned_by(dependent)
            if whole and dependent.public_version in self._of(dependent.name.project).complete:
                pinned = [f for pin in dependent.all_pins.items() for f in self.files_of(*pin)]
            for file in (f for f in pinned if among is None or f.filename in among):
                if file.filename not in found and not file.replaced:
                    found[file.filename] = file, f"pinned by {dependent.filename}"
                    waiting.append(file)
        return found

    def _was_last(self, yanked: File, live: Sequence[File], dependent: File) -> bool:
        if yanked.yanked and yanked.yanked.kind == "discarded":
            return False  # the targets that only a discarded run added were never promised
        shared = tags.places(yanked.name.tags) & tags.places(dependent.name.tags)
        return any(
            shared.difference(*(tags.places(f.name.tags) for f in live if f.is_under(variant)))
            for variant in dependent.variants or self._variants
            if yanked.is_under(variant)
        )


def needs_first(projects: Mapping[str, Project]) -> list[str]:
    """The projects, each after those that it pins. A cycle is cut at an extra, if it has one."""
    graph = {
        name: sorted({*project.needs, *project.extras} & projects.keys())
        for name, project in sorted(projects.items())
    }
    while True:
        try:
            return list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            edges = pairwise(error.args[1])
            need, dependent = min(edges, key=lambda edge: edge[0] in projects[edge[1]].needs)
            graph[dependent].remove(need)
