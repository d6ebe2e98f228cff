"""All the indexes of one question as one, with each page and each file's metadata read once."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property, partial
from itertools import chain
from typing import TYPE_CHECKING

from packaging.version import Version

from orchestrator.availability import pages
from orchestrator.availability.demands import Demands
from orchestrator.availability.files import RemoteFile, version_in
from orchestrator.availability.indexes import Index
from orchestrator.availability.metadata import Metadata, MetadataReader
from orchestrator.availability.releases import Release, group, newest_first
from orchestrator.availability.sources import Sources
from orchestrator.availability.wrong_urls import require_index
from orchestrator.errors import UnreachableError
from orchestrator.model.accelerator import Variant
from orchestrator.network.fetch import Fetcher
from orchestrator.network.index_settings import IndexEntry
from orchestrator.system.threads import Workers

if TYPE_CHECKING:
    from orchestrator.model.status import ProjectStatus


@dataclass(frozen=True)
class Releases:
    """All that the indexes have of one project.

    `releases` are newest first. `indexes` are those that have the project. `unlisted` are the
    URLs of files that only a lock names.
    """

    releases: list[Release]
    indexes: tuple[Index, ...] = ()
    status: "ProjectStatus | None" = None
    unlisted: frozenset[str] = frozenset()

    @cached_property
    def labelled(self) -> set[Version]:
        """The versions that also exist with a local label."""
        return {each.public for each in self.releases if each.public is not each.version}


@dataclass(frozen=True)
class _ProjectPage:
    """What one index has of one project."""

    index: Index
    releases: list[Release]
    status: "ProjectStatus | None"


class Projects:
    """The projects on all the indexes of one question. Any thread may ask."""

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
        self._cutoffs = demands.cutoffs
        #: The indexes that locks and tables name for single projects.
        self.opened: set[Index] = set()
        self._asked: dict[Index, set[str]] = defaultdict(set)
        self._answering: set[Index] = set()
        self._reader = MetadataReader(fetcher)

    def open(self, entry: IndexEntry) -> Index:
        """An index that a lock or a table names for one project."""
        index = self.workers.once(
            entry, lambda: Index.open(entry.url, self._fetcher, flat=entry.flat)
        )
        self.opened.add(index)
        return index

    def require_indexes(self, variants: Iterable[Variant]) -> None:
        """Raise UsageError for a typed index that had none of the projects, and is none at all."""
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

    def direct(self, project: str, url: str) -> Releases:
        """The one file at a URL. A checkout, or an archive without a version, is version 0."""

        def listing() -> Releases:
            source = RemoteFile(project=project, version=Version("0"), filename="", url=bare)
            [file] = pages.files_of([pages.entry_for(bare)], project) or [source]
            return Releases([Release(file.version, (replace(file, url=bare),), is_direct=True)])

        bare = self._fetcher.admit(url)
        return self.workers.once((project, bare), listing)

    def metadata(self, file: RemoteFile) -> Metadata:
        """A file's metadata, which is read only once."""
        return self.workers.once(file.url, lambda: self._reader.read(file))

    def _listing(self, project: str, variant: Variant, sources: Sources) -> Releases:
        found = self._pages(project, sources)
        releases = _joined([page.releases for page in found])
        unlisted = self._only_locked(project, releases)
        releases = self._as_of(project, _joined([releases, group(unlisted)]))
        status = next((page.status for page in found if page.status), None)
        return Releases(
            newest_first(releases, variant),
            tuple(page.index for page in found),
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

    def _pages(self, project: str, sources: Sources) -> list[_ProjectPage]:
        """The project's pages, on those indexes that answer for it.

        A store that has yet to build a project has it too: a namesake must not stand in.
        """
        found: list[_ProjectPage] = []
        for index in (*sources.indexes, *sources.flat):
            if sources.merged or index in sources.flat or not found:
                page = self._page(index, project)
                found += [page] if page.releases or page.status else []
        return found

    def _page(self, index: Index, project: str) -> _ProjectPage:
        def page() -> _ProjectPage:
            releases = index.releases(project, self._fetcher)
            key = ("status", index.status_url(project))
            status = self.workers.once(key, lambda: index.status(project, self._fetcher))
            self._asked[index].add(project)
            self._answering.update([index] if releases or status else [])
            return _ProjectPage(index, releases, status)

        return self.workers.once((index, project), page)

    def _as_of(self, project: str, releases: list[Release]) -> list[Release]:
        own = self._cutoffs.get(project, self._cutoffs.get(""))
        cutoff = min(filter(None, (self._cutoff, own)), default=None)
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
