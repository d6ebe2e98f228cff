"""List verified wheels: the bytes and provenance, then the pins, the catalog and the pages."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

from orchestrator.errors import FormatError, RefusedError
from orchestrator.index.catalog import registry
from orchestrator.index.catalog.commit import commit, read_intact
from orchestrator.index.catalog.document import Catalog, File, Pin
from orchestrator.index.catalog.pins import PinnedProject, in_order
from orchestrator.index.publishing.admission import Names, check_pin, inconsistencies
from orchestrator.index.publishing.intake import (
    Candidate,
    described,
    entry_for,
    store_provenance,
    take_in,
)
from orchestrator.index.publishing.replacement import yank_replaced
from orchestrator.model.base import now
from orchestrator.model.finding import Finding
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes

__all__ = ["Candidate", "Listing", "publish"]


@dataclass(frozen=True)
class Listing:
    """What came of publishing one wheel.

    `damaged` says that the refusal is the fault of a catalog, and not of the wheel.
    """

    refusal: str | None = None
    findings: tuple[Finding, ...] = ()
    new: bool = False
    damaged: bool = False


def publish(store: Store, candidates: Iterable[Candidate]) -> dict[str, Listing]:
    """List wheels in the index, and say by file name what came of each.

    Each project's wheels appear in one catalog write, after those that they pin. A file that is
    already there is a success, and its pages are checked. Of two candidates with one name only the
    first counts.
    """
    listings: dict[str, Listing] = {}
    by_project: defaultdict[str, dict[str, Candidate]] = defaultdict(dict)
    needs: defaultdict[str, set[str]] = defaultdict(set)
    for candidate in candidates:
        try:
            file = entry_for(candidate)
        except RefusedError as error:
            listings[candidate.filename] = Listing(str(error))
            continue
        by_project[file.name.project].setdefault(file.filename, candidate)
        needs[file.name.project].update(file.pins)
    for project in in_order(needs):
        require_conditional_writes(store)
        try:
            listings |= _Batch(store, project, by_project[project]).publish()
        except FormatError as error:
            listings |= dict.fromkeys(by_project[project], Listing(str(error), damaged=True))
    return listings


class _Batch:
    """One project's candidates. Each step leaves in `_files` those that it did not refuse."""

    def __init__(self, store: Store, project: str, candidates: dict[str, Candidate]) -> None:
        self._store, self._project, self._candidates = store, project, candidates
        self._files = [entry_for(candidate) for candidate in candidates.values()]
        self._refused: dict[str, Listing] = {}
        self._metadata: dict[str, bytes] = {}
        self._catalog = read_intact(store, project)
        self._before = self._catalog.by_name()
        self._variants: Sequence[str] = registry.sound_registry(store).declared

    def publish(self) -> dict[str, Listing]:
        self._keep(Names(self._store, self._catalog).admit)
        # Pins are checked twice: here, so that a refusal leaves no bytes behind, and when recorded.
        for need in self._needs():
            self._keep(partial(self._check_pin, PinnedProject(read_intact(self._store, need))))
        self._keep(self._store_bytes, threads=4)
        self._keep(self._store_provenance, threads=4)
        if not self._files:
            return self._refused
        wanted = {variant for file in self._files for variant in file.variants or ()}
        self._variants = registry.declare_variants(self._store, wanted).declared
        for need in self._needs():
            commit(self._store, need, self._record_pins)
        again = not all(map(self._changes, self._files))
        catalog = commit(self._store, self._project, self._enter, check_all_pages=again)
        registry.register(self._store, [catalog], check_all_pages=again)
        findings = inconsistencies(self._store, catalog, self._metadata)
        return self._refused | {
            file.filename: Listing(None, findings.get(file.filename, ()), self._changes(file))
            for file in self._files
        }

    def _keep(self, step: Callable[[File], File], threads: int = 1) -> None:
        def attempt(file: File) -> File | None:
            try:
                return step(file)
            except RefusedError as error:
                self._refused[file.filename] = Listing(str(error))
                return None

        with ThreadPoolExecutor(threads) as pool:
            self._files = [file for file in pool.map(attempt, self._files) if file]

    def _changes(self, file: File) -> bool:
        return file != self._before.get(file.filename)

    def _needs(self) -> list[str]:
        return sorted({need for file in self._files if self._changes(file) for need in file.pins})

    def _pins(self, file: File, need: str) -> bool:
        return need in file.pins and self._changes(file)

    def _check_pin(self, need: PinnedProject, file: File) -> File:
        return check_pin(file, need, self._variants) if self._pins(file, need.project) else file

    def _store_bytes(self, file: File) -> File:
        known = self._before.get(file.filename)
        # An unlisted file is stored again: `fsck` may have unlisted it for its damage.
        if (
            known
            and not known.unlisted
            and all(map(self._store.stat, (file.key, file.metadata_key)))
        ):
            return file
        metadata = take_in(self._store, file, self._candidates[file.filename].origin)
        self._metadata[file.filename] = metadata
        return described(file, metadata)

    def _store_provenance(self, file: File) -> File:
        bundle = self._candidates[file.filename].provenance
        return store_provenance(self._store, file, bundle) if bundle and not file.signed else file

    def _record_pins(self, need: Catalog) -> Catalog:
        self._keep(partial(self._check_pin, PinnedProject(need)))
        pins = [
            Pin(
                version=file.pins[need.project],
                dependent=file.filename,
                times_unlisted=file.times_unlisted,
                at=now(),
            )
            for file in self._files
            if self._pins(file, need.project)
        ]
        return need.replace(pins=(*(pin for pin in need.pins if not pin.lapsed), *pins))

    def _enter(self, catalog: Catalog) -> Catalog:
        names = Names(self._store, catalog)
        arrivals = {
            name: candidate.reason
            for name, candidate in self._candidates.items()
            if name not in names.files
        }
        entries: list[File] = []

        def enter(file: File) -> File:
            if names.files.get(file.filename, file).times_unlisted != file.times_unlisted:
                raise RefusedError("retention unlisted it just now; publish it again to keep it")
            # Installers that are given a date go by this, so it is when the file appears.
            entries.append(names.admit(file.replace(uploaded=now())))
            return file

        self._keep(enter)
        if not entries:
            return catalog
        listed = catalog.with_files(entries).with_variants(self._variants)
        return yank_replaced(listed, {k: v for k, v in arrivals.items() if k not in self._refused})
