"""The channels of the index. Each lists some of a catalog's files, under every variant."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from orchestrator.index.catalog.document import Catalog, File


@dataclass(frozen=True)
class Channel:
    """A folder below `whl/` and `json/`. `lists` picks its files from a catalog's listed ones."""

    name: str
    lists: Callable[[Catalog, list[File]], list[File]]

    def __str__(self) -> str:
        return self.name


def _of_complete_versions(catalog: Catalog, files: list[File]) -> list[File]:
    complete = set(catalog.complete)
    return [file for file in files if file.public_version in complete]


#: Given an sdist, pip would compile it for a target that failed, and pass over yesterday's wheel.
NIGHTLY = Channel("nightly", lambda _, files: [file for file in files if not file.is_sdist])
COMPLETE = Channel("complete", _of_complete_versions)
CHANNELS = {channel.name: channel for channel in (NIGHTLY, COMPLETE)}


def indexes(variants: Iterable[str]) -> list[str]:
    """The path `<channel>/<variant>` of every index of these variants."""
    return [f"{channel}/{variant}" for variant in variants for channel in CHANNELS]


def files_in(catalog: Catalog, index: str) -> list[File]:
    """The files that `<channel>/<variant>` lists, yanked ones too."""
    channel, _, variant = index.rpartition("/")
    files = [file for file in catalog.files if not file.unlisted and file.is_under(variant)]
    return CHANNELS[channel].lists(catalog, files)
