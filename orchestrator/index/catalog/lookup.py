"""Questions that other parts ask of the index, and the names of the files that it has deleted."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Annotated

from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import Version
from pydantic import Field

from orchestrator.index.catalog import tags
from orchestrator.index.catalog.document import File, read_catalog
from orchestrator.index.catalog.registry import despite_damage
from orchestrator.model.accelerator import Variant
from orchestrator.model.base import Document
from orchestrator.model.formats import Since
from orchestrator.model.target import Target
from orchestrator.store import documents, layout
from orchestrator.store.base import Entry, Store, in_parallel

REMOVED = f"{layout.STATE}removed/"
#: A copy lies outside `state/`, so that it outlasts the restoring of a backup.
_COPIES = "removed/"


def next_build_number(store: Store, project: str, version: str, targets: Sequence[Target]) -> int:
    """The build number for a rebuild: above that of every file, even a deleted one, that installs
    on any of the targets.
    """
    project, wanted = canonicalize_name(project), Version(version)
    files, own = read_catalog(store, project).files, list(map(str, targets))
    filenames = [file.filename for file in files if not file.is_anothers(own)]
    filenames += removed_files(store, project, wanted)
    places = {(target.python.tag, str(target.platform)) for target in targets}
    taken = [
        name.build[0] if name.build else 0
        for name in map(tags.parse, filenames)
        if name.version == wanted and places & tags.places(name.tags)
    ]
    return max(taken, default=-1) + 1


def listed_files(store: Store, project: str) -> dict[str, File]:
    """The files that are on the pages, yanked ones too, by name."""
    files = read_catalog(store, canonicalize_name(project)).files
    return {file.filename: file for file in files if not file.unlisted}


def index_url(store: Store, public_url: str | None, channel: str, variant: Variant | str) -> str:
    """The address of one index, as pip and uv are given it."""
    return f"{root_url(store, public_url)}{layout.HTML}{channel}/{variant}/"


def root_url(store: Store, public_url: str | None) -> str:
    """The address at which installers read the store. Ends in a slash."""
    return f"{public_url.rstrip('/')}/" if public_url else store.url


class Removed(Document):
    """The hashes of one version's deleted files, by name, so that no name gets a second hash."""

    hashes: dict[str, str] = Field(default={})
    #: Some names were lost to damage, so every name of the version counts as taken.
    sealed: Annotated[bool, Since(2)] = False


def removed_files(store: Store, project: str, version: Version) -> dict[str, str]:
    """The hashes of a version's deleted files by file name, for every local part.

    Read it after the catalog, which loses last.
    """
    return read_removed(store, project, version).hashes


def read_removed(store: Store, project: str, version: Version) -> Removed:
    """What is known of a version's deleted files."""
    return documents.read(store, _key(project, version), Removed) or Removed()


def record_removal(store: Store, files: Iterable[File]) -> None:
    """Note the names and hashes of files that are being deleted."""
    by_key: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for file in files:
        by_key[_key(file.name.project, file.name.version)][file.filename] = file.sha256
    for key, hashes in by_key.items():
        removed = documents.update(store, key, Removed, partial(_with, hashes))
        assert removed
        documents.write(store, _COPIES + key.removeprefix(REMOVED), removed)


def recall_removals(store: Store, project: str) -> None:
    """Note again the project's deleted files that a restored backup does not know."""

    def recall(entry: Entry) -> None:
        with despite_damage("a list of deleted files"):
            if copy := documents.read(store, entry.key, Removed):
                key = REMOVED + entry.key.removeprefix(_COPIES)
                documents.update(store, key, Removed, partial(_with, copy.hashes))

    in_parallel(recall, store.list(f"{_COPIES}{project}/"))


def _with(hashes: dict[str, str], old: Removed | None) -> Removed:
    old = old or Removed()
    return old.replace(hashes=old.hashes | hashes)


def _key(project: str, version: Version) -> str:
    return f"{REMOVED}{project}/{canonicalize_version(version.public)}.json"


def versions(store: Store, project: str) -> set[Version]:
    """The versions of which the catalog has a file; none if it cannot be read."""
    with despite_damage(f"the files of {project}"):
        return set(map(Version, {file.version for file in read_catalog(store, project).files}))
    return set()
