"""The names of deleted files, kept for ever so that none gets a second hash.

They lie in one document for each version, so that the catalog does not grow with the years.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from packaging.utils import canonicalize_version
from packaging.version import Version
from pydantic import Field

from orchestrator.index.catalog import File
from orchestrator.model.base import Document
from orchestrator.store import documents, layout
from orchestrator.store.base import Store


class Removed(Document):
    hashes: dict[str, str] = Field(default={})


def removed_files(store: Store, project: str, version: Version) -> dict[str, str]:
    """Hashes by file name, for every local part. Read it after the catalog, which loses last."""
    found = documents.read(store, _key(project, version), Removed)
    return found.hashes if found else {}


def record_removal(store: Store, files: Iterable[File]) -> None:
    by_key: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for file in files:
        by_key[_key(file.name.project, file.name.version)][file.filename] = file.sha256
    for key, hashes in by_key.items():
        documents.update(store, key, Removed, partial(_with, hashes))


def _with(hashes: dict[str, str], old: Removed | None) -> Removed:
    return Removed(hashes=(old.hashes if old else {}) | hashes)


def _key(project: str, version: Version) -> str:
    return f"{layout.STATE}removed/{project}/{canonicalize_version(version.public)}.json"
