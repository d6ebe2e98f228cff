"""What a pin asks of the need's catalog, and the order that pins put projects in."""

from collections.abc import Iterable, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter

from packaging.version import Version

from orchestrator.index.catalog import tags
from orchestrator.index.catalog.document import Catalog, File


class PinnedProject:
    """A catalog as the wheels that pin it see it."""

    def __init__(self, catalog: Catalog) -> None:
        self.project = catalog.project
        self._by_version = catalog.by_version(all_files=True)

    def files_of(self, version: str) -> list[File]:
        """The listed files that `==version` accepts, yanked ones too."""
        pin = Version(version)
        files = self._by_version[Version(pin.public)]
        return [file for file in files if not pin.local or file.name.version == pin]

    def files_for(self, dependent: File) -> list[File]:
        """The files of the pinned version that install where `dependent` does."""
        return [
            file
            for file in self.files_of(dependent.pins[self.project])
            if dependent.channel in file.channels
            and tags.overlap(file.name.tags, dependent.name.tags)
            and (dependent.variants is None or any(map(file.is_under, dependent.variants)))
        ]

    def lacking(self, dependent: File, variants: Sequence[str]) -> list[str]:
        """The variants that list `dependent` and no live file for it, out of the store's."""
        live = [file for file in self.files_for(dependent) if file.live]
        wanted = dependent.variants or variants
        return [name for name in wanted if not any(file.is_under(name) for file in live)]

    def stranding(self, dependent: File, variants: Sequence[str]) -> list[File]:
        """The yanked files that were the last for some target of `dependent`."""
        files = self.files_for(dependent)

        def was_last(yanked: File, variant: str) -> bool:
            live = (tags.places(f.name.tags) for f in files if f.live and f.is_under(variant))
            shared = tags.places(yanked.name.tags) & tags.places(dependent.name.tags)
            return yanked.is_under(variant) and bool(shared.difference(*live))

        wanted = dependent.variants or variants
        yanked = (file for file in files if file.yanked and not file.replaced)
        return [file for file in yanked if any(was_last(file, variant) for variant in wanted)]


def in_order(needs: Mapping[str, Iterable[str]]) -> list[str]:
    """The keys, each after those that it needs. A cycle is cut at any point."""
    graph = {project: set(pinned) & needs.keys() for project, pinned in sorted(needs.items())}
    while True:
        try:
            return list(TopologicalSorter({k: sorted(v) for k, v in graph.items()}).static_order())
        except CycleError as error:
            need, dependent = error.args[1][:2]
            graph[dependent].remove(need)


def needs_first(catalogs: Mapping[str, Catalog]) -> list[str]:
    """The projects, each after those that its wheels pin."""
    return in_order(
        {
            project: {need for file in catalog.files for need in file.pins}
            for project, catalog in catalogs.items()
        }
    )
