"""Verify and list files: store their bytes and provenance, then enter them in one change."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from packaging.version import Version

from orchestrator.errors import RefusedError
from orchestrator.index import tags
from orchestrator.index.apply import apply
from orchestrator.index.catalog import Catalog, File
from orchestrator.index.draft import Draft, one_line
from orchestrator.index.intake import (
    Candidate,
    NoRoomError,
    described,
    entry_for,
    store_provenance,
    take_in,
)
from orchestrator.index.invariants import (
    Names,
    require_not_discarded,
    unmet_sentence,
    withdrawal,
)
from orchestrator.index.journal import read_index
from orchestrator.index.pins import Pins, Unmet
from orchestrator.model.base import now
from orchestrator.model.finding import Finding
from orchestrator.model.plan import Plan
from orchestrator.store.base import Store, in_parallel
from orchestrator.store.probe import require_conditional_writes
from orchestrator.verify.consistency import compare_metadata

_MOST_COMPARED = 4


@dataclass(frozen=True)
class Listing:
    """What came of publishing one file. `unmet` is the pin for which it was refused, if any.

    A `postponed` refusal is no verdict on the file.
    """

    refusal: str | None = None
    findings: tuple[Finding, ...] = ()
    new: bool = False
    unmet: Unmet | None = None
    postponed: bool = False


def publish(
    store: Store, candidates: Iterable[Candidate], plan: Plan | None = None
) -> dict[str, Listing]:
    """List files, for the run that has this plan if any, and say by name what came of each.

    A refused file does not stop the others, and one that is already there is a success. Of two
    candidates with one name only the first counts.
    """
    batch = _Batch(store, candidates)
    # A trial comes first, so that a refused file leaves no bytes behind.
    trial = Draft(read_index(store))
    require_not_discarded(trial.head, plan)
    batch.refused |= batch.enter(trial)
    batch.store_files(trial)
    refused, draft = apply(store, batch.enter, plan=plan)
    refused |= batch.refused
    listed = [file for name, file in batch.files.items() if name not in refused]
    findings = _inconsistencies(store, draft, listed, batch.metadata)
    return refused | {
        f.filename: Listing(findings=findings.get(f.filename, ()), new=f.filename in draft.files)
        for f in listed
    }


class _Batch:
    """The candidates of one call, with the entries that they are to get."""

    def __init__(self, store: Store, candidates: Iterable[Candidate]) -> None:
        self._store = store
        self._candidates = {each.filename: each for each in reversed(list(candidates))}
        self.refused: dict[str, Listing] = {}
        self.metadata: dict[str, bytes] = {}
        self.files: dict[str, File] = {}
        for name, candidate in reversed(self._candidates.items()):
            try:
                self.files[name] = entry_for(candidate)
            except RefusedError as error:
                self.refused[name] = Listing(str(error))

    def store_files(self, trial: Draft) -> None:
        """Put each file's bytes, METADATA and provenance in their places."""
        known = cache(lambda project: trial.before[project].by_name())

        def store(file: File) -> None:
            try:
                self.files[file.filename] = self._stored(file, known(file.name.project))
            except RefusedError as error:
                self.refused[file.filename] = Listing(str(error))
            except NoRoomError as error:
                self.refused[file.filename] = Listing(str(error), postponed=True)

        if files := [file for name, file in self.files.items() if name not in self.refused]:
            require_conditional_writes(self._store)
            in_parallel(store, files, most=4)

    def enter(self, draft: Draft) -> dict[str, Listing]:
        """The change that lists the files. It leaves out, and returns, the refused ones."""
        refused: dict[str, Listing] = {}
        entries: dict[str, File] = {}
        names, rivals = Names(draft), _Rivals(draft)
        for name, file in self.files.items():
            candidate = self._candidates[name]
            if name in self.refused:
                continue
            known = rivals.known(file)
            yanked = None if known or candidate.lifts_yank else withdrawal(draft, file)
            if fault := rivals.fault(file) or names.fault(file) or yanked:
                refused[name] = Listing(fault)
            else:
                # Installers that are given a date go by this, so it is when the file appears.
                entries[name] = merged(known, file) if known else file.replace(uploaded=now())
                rivals.add(entries[name])
        refused |= self._with_their_build(entries, refused | self.refused)
        refused |= _keep_installable(draft, entries, rivals.known)
        for name, file in entries.items():
            draft.reasons[name] = one_line(self._candidates[name].reason)
            if self._candidates[name].lifts_yank and file.is_nightly and not rivals.known(file):
                withdrawn = dict(draft[file.name.project].withdrawn)
                withdrawn.pop(file.inputs, None)
                draft.edit(file.name.project, withdrawn=withdrawn)
        draft.put(entries.values())
        return refused

    def _with_their_build(
        self, entries: dict[str, File], refused: Mapping[str, Listing]
    ) -> dict[str, Listing]:
        """Take out of `entries` the wheels that were made together with a refused one.

        Another job's wheel of that name would meet their pins, but they were not tested with it.
        """
        builds = {
            (tags.parse(name).project, candidate.targets): refused[name]
            for name, candidate in self._candidates.items()
            if candidate.made_with and name in refused
        }
        found = {}
        for name in list(entries) if builds else ():
            candidate = self._candidates[name]
            for other in candidate.made_with:
                if listing := builds.get((other, candidate.targets)):
                    found[name] = replace(listing, refusal=f"{other}: {listing.refusal}")
                    entries.pop(name, None)
        return found

    def _stored(self, file: File, catalog: Mapping[str, File]) -> File:
        candidate, known = self._candidates[file.filename], catalog.get(file.filename)
        keys = (file.key, file.metadata_key)
        if known and not known.unlisted and all(map(self._store.stat, keys)):
            file = merged(known, file)
        else:
            self.metadata[file.filename] = take_in(
                self._store, file, candidate.origin, candidate.expected
            )
            file = described(file, self.metadata[file.filename], candidate.extra_pins)
        if candidate.provenance and not (known and known.signed):
            return store_provenance(self._store, file, candidate.provenance)
        return file


class _Rivals:
    """Finds two jobs whose wheels installers cannot tell apart."""

    def __init__(self, draft: Draft) -> None:
        self._by_name = cache(lambda project: draft.before[project].by_name())
        self._by_version = cache(lambda project: draft.before[project].by_version())

    def known(self, file: File) -> File | None:
        """The entry that the index already has under the file's name."""
        return self._by_name(file.name.project).get(file.filename)

    def add(self, file: File) -> None:
        """Count a file that is about to be listed."""
        self._same_version(file).append(file)

    def fault(self, file: File) -> str | None:
        """Why the file may not stand beside another job's; None if it may."""
        for other in self._same_version(file):
            same = (other.sha256, other.built_as) == (file.sha256, file.built_as)
            alike = (other.version, other.name.tags) == (file.version, file.name.tags)
            if other.live and alike and not same and other.is_anothers(file.targets):
                remedy = "make their tags differ, or give the axis a label"
                if other.built_as == file.built_as:
                    remedy = 'one wheel serves every Python, so set build.kind = "platform"'
                job = f"the job for {other.targets[0]}"
                return f"{job} gives the same wheel, {other.filename}; {remedy}"
        return None

    def _same_version(self, file: File) -> list[File]:
        return self._by_version(file.name.project)[Version(file.public_version)]


def merged(known: File, again: File) -> File:
    """The entry of a file that is published again. Its yank stays."""
    variants = known.variants and tuple(sorted({*known.variants, *(again.variants or ())}))
    if known.is_sdist and known.yanked and known.yanked.kind == "discarded":
        # A wheel would come back under a higher build number, which an sdist cannot have.
        known = known.replace(yanked=None, night=again.night, used=again.used)
    if not known.targets and not again.targets:  # an import may be asked into a further channel
        channel = again.channel if again.is_nightly else known.channel
        known = known.replace(channel=channel, promoted=known.promoted or again.promoted)
    return known.replace(
        variants=variants,
        targets=tuple(sorted({*known.targets, *again.targets})),
        unlisted=None,
        damaged=False,
        signed=known.signed or again.signed,
    )


def _keep_installable(
    draft: Draft, entries: dict[str, File], known: Callable[[File], File | None]
) -> dict[str, Listing]:
    """Drop the entries whose pins neither the index nor the other entries meet, and return why.

    A file for all variants is limited to today's, unless its needs are for all variants too.
    """
    refused: dict[str, Listing] = {}
    while True:
        trial = Draft(draft.before)
        trial.put(entries.values())
        trial.add_variants(variant for file in entries.values() for variant in file.variants or ())
        pins, before = trial.pins(), dict(entries)
        for name, file in before.items():
            if not file.live or file == known(file):
                continue
            if unmet := pins.unmet(file):
                refused[name] = Listing(f"it {unmet_sentence(unmet[0])}", unmet=unmet[0])
                del entries[name]
            elif not file.variants and not _has_needs_everywhere(pins, file):
                entries[name] = file.replace(variants=trial.head.variants)
        if entries == before:
            return refused


def _has_needs_everywhere(pins: Pins, file: File) -> bool:
    needs = (pins.files_for(file, project, file.channel) for project in file.pins)
    return all(any(need.live and not need.variants for need in files) for files in needs)


def _inconsistencies(
    store: Store, draft: Draft, listed: Iterable[File], metadata: Mapping[str, bytes]
) -> dict[str, tuple[Finding, ...]]:
    """Warnings, by file name, about new wheels whose METADATA differs from their version's."""
    read, findings = cache(store.get), {}
    distinct = cache(lambda project: _distinct(draft[project]))
    for file in listed:
        if file.filename in metadata and not file.is_sdist:
            theirs = distinct(file.name.project)[file.version].items()
            differing = (other for sha256, other in theirs if sha256 != file.metadata_sha256)
            others = {
                other.filename: blob.data
                for other in islice(differing, _MOST_COMPARED)
                if (blob := read(other.metadata_key))
            }
            if others:
                findings[file.filename] = tuple(compare_metadata(metadata[file.filename], others))
    return findings


def _distinct(catalog: Catalog) -> defaultdict[str, dict[str, File]]:
    """For each version, one live wheel for each different METADATA."""
    found: defaultdict[str, dict[str, File]] = defaultdict(dict)
    for file in catalog.files:
        if file.live and not file.is_sdist:
            found[file.version].setdefault(file.metadata_sha256, file)
    return found
