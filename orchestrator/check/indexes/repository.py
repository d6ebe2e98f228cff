"""Choose the indexes that answer a question, and read them as one."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING, Self

from packaging.version import Version

from orchestrator.check.indexes import pages
from orchestrator.check.indexes.index import VARIANT, Index, require_index
from orchestrator.check.indexes.metadata import MetadataReader
from orchestrator.check.indexes.releases import Release, RemoteFile, group, newest_first, version_in
from orchestrator.check.inputs.demands import Demands
from orchestrator.check.question import Question
from orchestrator.errors import UnreachableError, UsageError
from orchestrator.model.accelerator import CPU, Variant
from orchestrator.model.channels import NIGHTLY
from orchestrator.model.credentials import unambiguous
from orchestrator.network.fetch import Fetcher
from orchestrator.network.index_settings import IndexEntry, IndexSettings, UvIndexes
from orchestrator.network.urls import local_path
from orchestrator.system.threads import Workers

#: As an index: the one that the user's pip or uv uses.
DEFAULT = "default"

if TYPE_CHECKING:
    from orchestrator.model.status import ProjectStatus


@dataclass(frozen=True, kw_only=True)
class Sources:
    """The indexes that answer a question, in order.

    Unless they are `merged`, the first index that has a project answers for it.
    """

    indexes: tuple[Index, ...]
    flat: tuple[Index, ...] = ()
    merged: bool = False
    #: pip needs no flags to look in the same places.
    known_to_pip: bool = False
    #: Those that were given as flags, and so may be mistyped.
    typed: tuple[Index, ...] = ()

    def of(self, variant: Variant) -> Self:
        """The same indexes with a variant in place of `{variant}`."""
        indexes = tuple(index.of(variant) for index in self.indexes)
        return replace(self, indexes=indexes)

    @property
    def variant(self) -> Variant:
        """The accelerator to assume when none is asked for."""
        return next(filter(None, (index.variant for index in self.indexes)), CPU)


def choose_sources(
    question: Question, demands: Demands, settings: IndexSettings, fetcher: Fetcher
) -> Sources:
    """The indexes for a question, from its flags, its files and the user's settings.

    As with pip's --index-url, an index that is named takes the place of the usual one.
    """
    named = [settings.main_index if url == DEFAULT else url for url in question.indexes]
    if question.store is not None:
        named.insert(0, _store_index(question.store, question.channel, fetcher))
    if "" in map(str.strip, (*named, *question.extra_indexes, *question.find_links)):
        raise UsageError("--index, --extra-index-url or --find-links is empty")
    links: list[str]
    entries, links, merged = [IndexEntry(url) for url in named], [], False
    declared = UvIndexes.combined(demands.declared)
    if not named:
        entries, links, merged = _usual(demands, declared, settings)
    if question.extra_indexes:
        entries, merged = [*entries, *map(IndexEntry, question.extra_indexes)], True
    links = [*question.find_links, *demands.find_links, *links]
    changed = (
        *(named, declared, question.extra_indexes, question.find_links, settings.from_uv),
        *(demands.index, demands.extra_indexes, demands.find_links, demands.no_index),
    )
    typed = [url for url in (*question.indexes, *question.extra_indexes) if url != DEFAULT]
    for url in {*typed, *question.find_links} - {settings.index or ""}:
        unambiguous(url)
    return Sources(
        indexes=tuple(dict.fromkeys(Index.open(e.url, fetcher, flat=e.flat) for e in entries)),
        flat=tuple(dict.fromkeys(Index.open(url, fetcher, flat=True) for url in links)),
        merged=question.merge_indexes or merged,
        known_to_pip=not any(changed),
        typed=tuple(Index.open(url, fetcher) for url in typed),
    )


def _usual(
    demands: Demands, declared: UvIndexes, settings: IndexSettings
) -> tuple[list[IndexEntry], list[str], bool]:
    """The indexes and find-links to use if no flag names one, and whether they are merged."""
    main = IndexEntry(demands.index or settings.main_index)
    none = demands.no_index or settings.no_index
    if declared or settings.from_uv:
        uv = UvIndexes.combined([declared, settings.uv])
        main = main if demands.index else uv.default or main
        entries = [*map(IndexEntry, demands.extra_indexes), *uv.extra, main]
        entries = [] if none or uv.no_index else [e for e in entries if not e.explicit]
        return entries, list(uv.find_links), bool(uv.merged)
    # pip passes over a folder in its settings that does not exist, and so must its stand-in.
    kept = [u for u in settings.extra_indexes if not (path := local_path(u)) or path.exists()]
    extra = [*demands.extra_indexes, *(() if demands.index else kept)]
    return [] if none else [main, *map(IndexEntry, extra)], list(settings.find_links), True


def _store_index(location: str, channel: str, fetcher: Fetcher) -> str:
    """The URL of a store's index for a channel.

    A bucket is read with the user's AWS keys if they work, and otherwise as the public does.
    """
    pages = f"whl/{channel}/{VARIANT}/"
    if location.startswith(("http://", "https://")):
        return f"{location.rstrip('/')}/{pages}"
    from orchestrator.store.location import open_store

    store = open_store(location)
    root = fetcher.admit(store.url.rstrip("/") + "/")
    if not local_path(root):
        home = f"whl/{NIGHTLY}/{CPU}/"
        try:
            store.get(home)
            fetcher.mount(root, store)
        except (UnreachableError, UsageError):
            if fetcher.get(root + home) is None:
                raise
    return root + pages


@dataclass(frozen=True)
class Releases:
    """What one index, or several together, have of one project.

    `releases` of a listing are newest first. `indexes` are those that have the project. `unlisted`
    are the URLs of files that only a lock names.
    """

    releases: list[Release]
    indexes: tuple[Index, ...] = ()
    status: "ProjectStatus | None" = None
    unlisted: frozenset[str] = frozenset()

    @cached_property
    def labelled(self) -> set[Version]:
        """The versions that also exist with a local label."""
        return {each.public for each in self.releases if each.public is not each.version}


class Projects:
    """The projects on all the indexes of one question.

    Each page and each file's metadata is read once. It is safe to share among threads.
    """

    def __init__(
        self,
        sources: Sources,
        demands: Demands,
        cutoff: datetime | None,
        fetcher: Fetcher,
        workers: Workers,
    ) -> None:
        self.sources, self.workers = sources, workers
        self.locked, self._cutoff, self._fetcher = demands.locked, cutoff, fetcher
        self._cutoffs, self._latest_uploads = demands.cutoffs, demands.latest_uploads
        #: The indexes that locks and tables name for single projects.
        self.opened: set[Index] = set()
        self._asked: dict[Index, set[str]] = defaultdict(set)
        self._answering: set[Index] = set()
        #: A file's metadata, which is read only once.
        self.metadata = MetadataReader(fetcher).read
        #: The projects for which some machine took a wheel that is for any platform.
        self.pure: set[str] = set()

    def open(self, entry: IndexEntry) -> Index:
        """An index that a lock or a table names for one project."""
        index = self.workers.once(
            entry, lambda: Index.open(entry.url, self._fetcher, flat=entry.flat)
        )
        self.opened.add(index)
        return index

    def require_indexes(self, variants: Iterable[Variant]) -> None:
        """Raise UsageError if a URL given by a flag had no project, and is not an index."""
        asked, answering = dict(self._asked), set(self._answering)
        for index in self.sources.typed:
            forms = [form for form in map(index.of, variants) if form in asked]
            if forms and answering.isdisjoint(forms):
                require_index(index, asked[forms[0]], self._fetcher, alone=not answering)

    def listing(self, project: str, variant: Variant, own: tuple[Index, ...] = ()) -> Releases:
        """A project's releases on the indexes for a variant, or on its `own` indexes alone."""

        def listing() -> Releases:
            sources = Sources(indexes=own, merged=True) if own else self.sources.of(variant)
            return self._listing(project, variant, sources)

        return self.workers.once((project, variant, own), listing)

    def is_there(self, file: RemoteFile) -> bool:
        """Whether a file can be downloaded now, whatever the cache remembers of it."""
        key = ("is there", file.url)
        return self.workers.once(key, lambda: self._fetcher.status_of(file.url) == 200)

    def digest(self, file: RemoteFile, algorithm: str) -> str:
        """A file's hash. The file is read only if its index does not give that."""

        def digest(pieces: Iterable[bytes]) -> str:
            found = hashlib.new(algorithm)
            for piece in pieces:
                found.update(piece)
            return found.hexdigest()

        if algorithm == "sha256" and file.sha256:
            return file.sha256.lower()
        key = (algorithm, file.url)
        return self.workers.once(key, lambda: self._fetcher.stream(file.url, digest))

    def direct(self, project: str, url: str) -> Releases:
        """The one file at a URL. A checkout, or an archive without a version, is version 0."""

        def listing() -> Releases:
            source = RemoteFile(project=project, version=Version("0"), filename="", url=bare)
            [file] = pages.files_of([pages.entry_for(bare)], project) or [source]
            return Releases([Release(file.version, (replace(file, url=bare),), is_direct=True)])

        bare = self._fetcher.admit(url)
        return self.workers.once((project, bare), listing)

    def _listing(self, project: str, variant: Variant, sources: Sources) -> Releases:
        found = self._pages(project, sources)
        releases = _joined([page.releases for page in found])
        unlisted = self._only_locked(project, releases)
        releases = self._as_of(project, _joined([releases, group(unlisted)]))
        status = next((page.status for page in found if page.status), None)
        return Releases(
            newest_first(releases, variant),
            tuple(index for page in found for index in page.indexes),
            None if self._cutoff else status,
            frozenset(file.url for file in unlisted),
        )

    def _only_locked(self, project: str, releases: list[Release]) -> list[RemoteFile]:
        entries = [entry for entry in self.locked.get(project, ()) if entry["url"]]
        versions = {version_in(entry["filename"], project) for entry in entries}
        listed = {
            f.filename for r in releases if entries and r.version in versions for f in r.files
        }
        others = (entry for entry in entries if entry["filename"] not in listed)
        return pages.files_of((e | {"url": self._fetcher.admit(e["url"])} for e in others), project)

    def _pages(self, project: str, sources: Sources) -> list[Releases]:
        """The project's pages, on those indexes that answer for it.

        A Nightwheel store answers for a project that it has planned but not yet built, so that
        another index's project of the same name cannot take its place.
        """
        found: list[Releases] = []
        for index in (*sources.indexes, *sources.flat):
            if sources.merged or index in sources.flat or not found:
                page = self._page(index, project)
                found += [page] if page.releases or page.status else []
        return found

    def _page(self, index: Index, project: str) -> Releases:
        def page() -> Releases:
            releases = index.releases(project, self._fetcher)
            key = ("status", index.status_url(project))
            status = self.workers.once(key, lambda: index.status(project, self._fetcher))
            self._asked[index].add(project)
            self._answering.update([index] if releases or status else [])
            return Releases(releases, (index,), status)

        return self.workers.once((index, project), page)

    def _as_of(self, project: str, releases: list[Release]) -> list[Release]:
        own = self._cutoffs.get(project, self._cutoffs.get(""))
        cutoff = min(filter(None, (self._cutoff, own, *self._latest_uploads)), default=None)
        if not (cutoff and releases):
            return releases
        if not any(file.uploaded for release in releases for file in release.files):
            asker = "--as-of" if self._cutoff else "exclude-newer"
            raise UnreachableError(
                f"{asker} needs upload times, and the index gives none for {project}"
            )
        return [
            Release(release.version, files, is_nightly=release.is_nightly)
            for release in releases
            if (files := [f for f in release.files if (time := f.uploaded) and time <= cutoff])
        ]


def _joined(lists: list[list[Release]]) -> list[Release]:
    """One release for each version, with the files of all the lists."""
    lists = [releases for releases in lists if releases]
    if len(lists) == 1:
        return lists[0]
    same = defaultdict(list)
    for release in chain.from_iterable(lists):
        same[release.version].append(release)
    return [
        Release(version, partial(_files_of, parts), is_nightly=any(p.is_nightly for p in parts))
        for version, parts in same.items()
    ]


def _files_of(releases: list[Release]) -> list[RemoteFile]:
    return [file for release in releases for file in release.files]
