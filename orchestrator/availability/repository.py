"""All the indexes of one question as one, with each page and each file's metadata read once."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import TYPE_CHECKING

from packaging.version import Version

from orchestrator.availability import pages
from orchestrator.availability.demands import Demands
from orchestrator.availability.files import RemoteFile
from orchestrator.availability.indexes import Index
from orchestrator.availability.metadata import Metadata, MetadataReader
from orchestrator.availability.releases import Release, group, newest_first
from orchestrator.availability.sources import Sources
from orchestrator.availability.workers import Workers
from orchestrator.errors import UnreachableError
from orchestrator.model.accelerator import Variant
from orchestrator.network.fetch import Fetcher

if TYPE_CHECKING:
    from orchestrator.model.status import ProjectStatus


@dataclass(frozen=True)
class Releases:
    """All that the indexes have of one project.

    `releases` are newest first. `indexes` are those that have the project.
    """

    releases: list[Release]
    indexes: tuple[Index, ...] = ()
    status: "ProjectStatus | None" = None


@dataclass(frozen=True)
class _ProjectPage:
    index: Index
    files: list[RemoteFile]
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
        self._reader = MetadataReader(fetcher)

    def listing(self, project: str, variant: Variant) -> Releases:
        """A project's releases on the indexes for a variant."""
        return self.workers.once((project, variant), lambda: self._listing(project, variant))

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

    def _listing(self, project: str, variant: Variant) -> Releases:
        found = self._pages(project, self.sources.of(variant))
        files = [file for page in found for file in page.files]
        listed = {file.filename for file in files}
        locked = (e | {"url": self._fetcher.admit(e["url"])} for e in self.locked.get(project, ()))
        files += [f for f in pages.files_of(locked, project) if f.filename not in listed]
        nightly = {f.version for page in found if page.index.is_nightly for f in page.files}
        releases = [
            replace(release, is_nightly=True) if release.version in nightly else release
            for release in group(self._as_of(files))
        ]
        status = next((page.status for page in found if page.status), None)
        return Releases(
            newest_first(releases, variant),
            tuple(page.index for page in found),
            None if self._cutoff else status,
        )

    def _pages(self, project: str, sources: Sources) -> list[_ProjectPage]:
        """A store that has yet to build a project has it too: a namesake must not stand in."""
        found: list[_ProjectPage] = []
        for index in (*sources.indexes, *sources.flat):
            if sources.merged or index.flat or not found:
                page = self._page(index, project)
                found += [page] if page.files or page.status else []
        return found

    def _page(self, index: Index, project: str) -> _ProjectPage:
        def page() -> _ProjectPage:
            files = index.files(project, self._fetcher)
            key = ("status", index.status_url(project))
            status = self.workers.once(key, lambda: index.status(project, self._fetcher))
            return _ProjectPage(index, files, status)

        return self.workers.once((index, project), page)

    def _as_of(self, files: list[RemoteFile]) -> list[RemoteFile]:
        if not (self._cutoff and files):
            return files
        dated = [(time, file) for file in files if (time := file.uploaded)]
        if not dated:
            raise UnreachableError(
                f"--as-of needs upload times, and the index gives none for {files[0].project}"
            )
        return [file for time, file in dated if time <= self._cutoff]
