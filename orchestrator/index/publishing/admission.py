"""May a file enter a catalog, as what entry, and does it agree with its version's other wheels?"""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import islice

from packaging.version import Version

from orchestrator.errors import RefusedError
from orchestrator.index.catalog import tags
from orchestrator.index.catalog.document import Catalog, File
from orchestrator.index.catalog.lookup import read_removed
from orchestrator.index.catalog.pins import PinnedProject
from orchestrator.model.finding import Finding
from orchestrator.store.base import Store
from orchestrator.verify.consistency import compare_metadata


class Names:
    """Every file name that a project has had. Two spellings of one name count as the same."""

    def __init__(self, store: Store, catalog: Catalog) -> None:
        self.files = catalog.by_name()
        self._removed = cache(partial(read_removed, store, catalog.project))
        self._by_version: dict[str, list[File]] = {}
        for file in catalog.files:
            self._by_version.setdefault(file.version, []).append(file)

    def admit(self, file: File) -> File:
        """Check a file against the names so far, and return its entry as it must be stored.

        Raises RefusedError.
        """
        known = self.files.get(file.filename) or self._respelt(file)
        if rival := next(
            filter(partial(_is_rival, file), self._by_version.get(file.version, ())), None
        ):
            raise RefusedError(_rivalry(file, rival))
        if known and (known.sha256, known.filename) != (file.sha256, file.filename):
            raise RefusedError(
                f"{known.filename} is already published, with SHA-256 {known.sha256}, "
                f"and published bytes never change; {_new_name(file)}"
            )
        if known.deleting if known else self._was_removed(file):
            raise RefusedError(
                "retention removed a file of this name, and no name is used twice; "
                + _new_name(file)
            )
        entry = self.files[file.filename] = _merged(known, file) if known else file
        self._by_version.setdefault(file.version, []).append(entry)
        return entry

    def _respelt(self, file: File) -> File | None:
        same = (text for text in self._by_version if Version(text) == file.name.version)
        files = (other for text in same for other in self._by_version[text])
        return next((other for other in files if other.name == file.name), None)

    def _was_removed(self, file: File) -> bool:
        removed = self._removed(Version(file.public_version))
        return removed.sealed or file.name in map(tags.parse, removed.hashes)


def _new_name(file: File) -> str:
    if file.is_sdist:
        return "an sdist has no build number, so it takes a new version"
    return "give the wheel a higher build number or a new version"


def _is_rival(file: File, other: File) -> bool:
    """Whether another job has listed a wheel that installers cannot tell from this one."""
    same = (other.sha256, other.built_as) == (file.sha256, file.built_as)
    alike = other.live and other.name.tags == file.name.tags
    return alike and not same and other.is_anothers(file.targets)


def _rivalry(file: File, rival: File) -> str:
    remedy = "make their tags differ, or give the axis a label"
    if rival.built_as == file.built_as:
        remedy = 'one wheel serves every Python, so set build.kind = "platform"'
    return f"the job for {rival.targets[0]} gives the same wheel, {rival.filename}; {remedy}"


def check_pin(file: File, need: PinnedProject, variants: Sequence[str]) -> File:
    """Check that a pinned need is listed wherever `file` will be. Raises RefusedError.

    Later variants do not get a wheel whose need they may never get.
    """
    if lacking := need.lacking(file, variants):
        pin = f"{need.project}=={file.pins[need.project]}"
        if not any(other.live for other in need.files_of(file.pins[need.project])):
            raise RefusedError(f"it pins {pin}, which is not listed; publish that first")
        raise RefusedError(
            f"it pins {pin}, which is not listed for its Python and platform "
            f"under {', '.join(lacking)}; publish that first"
        )
    everywhere = any(other.live and not other.variants for other in need.files_for(file))
    return file if file.variants or everywhere else file.replace(variants=tuple(variants))


def _merged(known: File, again: File) -> File:
    variants = known.variants and tuple(sorted({*known.variants, *(again.variants or ())}))
    if known.is_sdist and known.yanked and known.yanked.by_discard:
        # A wheel would come back under a higher build number, which an sdist cannot have.
        known = known.replace(yanked=None, night=again.night, used=again.used)
    return known.replace(
        variants=variants,
        targets=tuple(sorted({*known.targets, *again.targets})),
        unlisted=None,
    )


_MOST_COMPARED = 4


def inconsistencies(
    store: Store, catalog: Catalog, arrivals: Mapping[str, bytes]
) -> dict[str, tuple[Finding, ...]]:
    """Warnings, by file name, about wheels of one version that disagree.

    `arrivals` is the METADATA of the new files.
    """
    read = cache(store.get)
    files = catalog.by_name()
    by_version = _distinct(catalog)
    findings = {}
    for name in arrivals.keys() & files.keys():
        if (file := files[name]).is_sdist:
            continue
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
        if file.live and not file.is_sdist:
            found.setdefault(file.version, {}).setdefault(file.metadata_sha256, file)
    return found
