"""Which versions belong in the channel `complete`."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from packaging.version import Version

from orchestrator.index.catalog.commit import commit
from orchestrator.index.catalog.coverage import Coverage
from orchestrator.index.catalog.document import Catalog, File
from orchestrator.index.catalog.pins import needs_first
from orchestrator.store.base import Store


def is_whole(files: Iterable[File], required: Iterable[str]) -> bool:
    """Whether each required target of a version has a live file."""
    live = [file for file in files if file.live]
    return bool(live) and all(map(Coverage(live).serves, required))


def with_complete(catalog: Catalog, others: Mapping[str, Catalog]) -> Catalog:
    """The catalog with `complete` worked out anew.

    A version belongs there if it is whole, and pins only what is in that channel in `others`.
    """
    by_version = catalog.by_version()
    in_channel = defaultdict(set, {name: set(other.complete) for name, other in others.items()})

    def belongs(version: str) -> bool:
        files = by_version[Version(version)]
        pins = {pin for file in files if file.live for pin in file.pins.items()}
        return is_whole(files, catalog.required[version]) and all(
            Version(pinned).public in in_channel[need] for need, pinned in pins
        )

    return catalog.replace(complete=tuple(filter(belongs, sorted(catalog.required))))


def only_whole(catalog: Catalog) -> Catalog:
    """The catalog without those versions in `complete` that have lost a required target."""
    files = catalog.by_version()
    whole = (v for v in catalog.complete if is_whole(files[Version(v)], catalog.required[v]))
    return catalog.replace(complete=tuple(whole))


def restore_complete(store: Store, catalogs: dict[str, Catalog]) -> None:
    """Let versions back into `complete` after their files came back.

    Keeps `catalogs` up to date.
    """
    for project in needs_first(catalogs):
        catalogs[project] = commit(store, project, lambda stored: with_complete(stored, catalogs))
