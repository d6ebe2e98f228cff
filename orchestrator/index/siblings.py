"""Compare a new wheel's metadata with that of the other wheels of its version."""

from collections.abc import Mapping
from functools import cache
from itertools import islice

from orchestrator.index.catalog import Catalog, File
from orchestrator.model.finding import Finding
from orchestrator.store.base import Store
from orchestrator.verify.consistency import compare_metadata

_MOST_COMPARED = 4


def inconsistencies(
    store: Store, catalog: Catalog, arrivals: Mapping[str, bytes]
) -> dict[str, tuple[Finding, ...]]:
    """Warnings by file name. `arrivals` is the METADATA of the new files."""
    read = cache(store.get)
    files = catalog.by_name()
    by_version = _distinct(catalog)
    findings = {}
    for name in arrivals.keys() & files.keys():
        file = files[name]
        distinct = by_version.get(file.version, {})
        differing = (other for sha256, other in distinct.items() if sha256 != file.metadata_sha256)
        others = {
            other.filename: blob.data
            for other in islice(differing, _MOST_COMPARED)
            if (blob := read(other.metadata_key))
        }
        findings[name] = tuple(compare_metadata(arrivals[name], others)) if others else ()
    return findings


def _distinct(catalog: Catalog) -> dict[str, dict[str, File]]:
    """For each version, one live file for each different METADATA."""
    found: dict[str, dict[str, File]] = {}
    for file in catalog.files:
        if file.live:
            found.setdefault(file.version, {}).setdefault(file.metadata_sha256, file)
    return found
