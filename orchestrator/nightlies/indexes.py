"""The versions that indexes list for one machine, their wheels, and the commits between them."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import count, dropwhile, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.check import lookup
from orchestrator.check.explain.misses import nearest_miss
from orchestrator.check.indexes.index import VARIANT
from orchestrator.check.indexes.releases import Release, RemoteFile
from orchestrator.check.indexes.repository import DEFAULT, Projects, choose_sources
from orchestrator.check.inputs.demands import Demands
from orchestrator.check.machine import on_newest_system
from orchestrator.check.question import Question
from orchestrator.errors import UnreachableError, UsageError
from orchestrator.model import channels
from orchestrator.model.plan import MOST_COMMITS, Commit
from orchestrator.model.run_id import RunId
from orchestrator.network.fetch import Fetcher
from orchestrator.network.index_settings import IndexEntry, IndexSettings, load_settings
from orchestrator.network.urls import as_url, remember_passwords
from orchestrator.store import layout
from orchestrator.system.threads import Workers
from orchestrator.text.words import some
from orchestrator.verify.comparison import Comparison, compare_wheels

_DAY = re.compile(r"(?<!\d)20\d{6}")
#: The dashboard keeps fewer nights than this.
_MOST_DAYS = 100


@dataclass(frozen=True, kw_only=True)
class Listed:
    """One version of a project. Without a `wheel` for the machine, `miss` says why."""

    version: Version
    wheel: RemoteFile | None
    day: date | None = None
    miss: str = ""


@contextmanager
def opened(
    urls: Sequence[str], python: str | None, accelerator: str | None, platform: str | None = None
) -> Iterator["Indexes"]:
    """The indexes, for one machine. What is downloaded from them lasts as long as the context."""
    remember_passwords(urls)
    question = Question(
        indexes=urls, pythons=python or (), platforms=platform or (), accelerators=accelerator or ()
    )
    with (
        Fetcher(settings := load_settings()) as fetcher,
        Workers(1) as workers,
        TemporaryDirectory(prefix="nightwheel-", ignore_cleanup_errors=True) as scratch,
    ):
        yield Indexes(question, settings, fetcher, workers, Path(scratch).resolve())


class Indexes:
    """The indexes of a question, read as `check` reads them, for its one machine."""

    def __init__(
        self,
        question: Question,
        settings: IndexSettings,
        fetcher: Fetcher,
        workers: Workers,
        scratch: Path,
    ) -> None:
        self.scratch, self._fetcher = scratch, fetcher
        self._named = [settings.main_index if url == DEFAULT else url for url in question.indexes]
        sources = choose_sources(question, Demands(), settings, fetcher)
        self._projects = Projects(sources, Demands(), None, fetcher, workers)
        self.machine, *more = question.machines(sources.variant)
        if more:
            raise UsageError("give one Python, one platform and one accelerator")
        self._variant = self.machine.target.variant
        self._files: dict[str, Path] = {}

    def urls(self, commit: str | None = None) -> list[str]:
        """The named indexes as an installer takes them, after that of the `commit` if given."""
        urls = [as_url(url.replace(VARIANT, str(self._variant))) for url in self._named]
        nightly = re.compile(rf"(?<=/)({channels.NIGHTLY}|{channels.COMPLETE})(?=/[^/]+/?$)")
        own = [nightly.sub(channels.of_commit(commit), url) for url in urls] if commit else []
        return [url for url in own if url not in urls] + urls

    def versions(self, project: str) -> list[Listed]:
        """All versions of a project, oldest first."""
        by_version = defaultdict(list)
        for release in self._releases(project):
            # Some indexes tell their nightlies apart only by a local label, such as a commit.
            by_version[release.public if release.accelerator else release.version].append(release)
        found = []
        for version, releases in by_version.items():
            wheel = lookup.wheel_among(releases, self.machine)
            times = [time for r in releases for file in r.files if (time := file.uploaded)]
            listed = Listed(
                version=(wheel or releases[0]).version,
                day=_day_in(version) or (min(times).date() if times else None),
                wheel=wheel,
                miss="" if wheel else nearest_miss(releases, self.machine),
            )
            found.append(((Version(version.public), listed.day or date.min, times[:1]), listed))
        return [listed for _, listed in sorted(found, key=lambda pair: (pair[0], pair[1].version))]

    def wheel(self, project: str, version: Version | None) -> RemoteFile:
        """A version's wheel, even a yanked one, for any glibc or macOS. None means the newest."""
        releases, machine = self._releases(project), on_newest_system(self.machine)
        wanted = [r for r in releases if version in (None, r.version, r.public)]
        if not wanted:
            # A release and the nightly that it is compared with lie on different indexes.
            every = self._projects.sources.of(self._variant).indexes
            others = self._projects.listing(project, self._variant, every).releases
            wanted = [r for r in others if version in (r.version, r.public)]
        if not wanted:
            newest = some(list(dict.fromkeys(release.public for release in releases)), 3)
            more = "; a second --index, such as `--index default`, is searched too"
            hint = more * (len(self._named) == 1)
            raise UsageError(f"there is no {project} {version}; the newest are {newest}{hint}")
        suitable = (r for r in wanted if (version and version.local) or r.serves(self._variant))
        wheels = (release.wheel_for(machine, yanked=bool(version)) for release in suitable)
        if wheel := next(filter(None, wheels), None):
            return wheel
        same = [release for release in wanted if release.public == wanted[0].public]
        raise UsageError(
            f"{project} {wanted[0].public} {nearest_miss(same, machine)}; "
            "choose a wheel with --python, --platform and --accelerator"
        )

    def wheel_of_commit(self, project: str, commit: str) -> RemoteFile | None:
        """The wheel of a commit run, if this is a Nightwheel index and it has one."""
        urls = [url for url in self.urls(commit) if commit in url]
        own = tuple(self._projects.open(IndexEntry(url)) for url in urls)
        if not own:
            return None
        releases = self._projects.listing(project, self._variant, own).releases
        return lookup.wheel_among(releases, self.machine)

    def download(self, file: RemoteFile) -> Path:
        """A listed wheel on this disk."""
        if not (path := self._files.get(file.url)) or not path.exists():
            path = self._files[file.url] = Path(mkdtemp(dir=self.scratch), file.filename)
            lookup.download(file, path)
        return path

    def keep_only(self, files: Collection[RemoteFile]) -> None:
        """Delete all other downloads."""
        for url in self._files.keys() - {file.url for file in files}:
            self._files.pop(url).unlink(missing_ok=True)

    def compare(self, old_file: Path, new_file: Path) -> Comparison:
        """How two wheels differ, with the commits between them if a dashboard lists those."""
        found = compare_wheels(old_file, new_file)
        old, new, project = found.old, found.new, canonicalize_name(new_file.name.partition("-")[0])
        if not (old.commit and new.commit and old.run and new.run) or old.commit == new.commit:
            return replace(found, all_commits=bool(old.commit) and old.commit == new.commit)
        # An index that is not Nightwheel's may serve anything at the dashboard's addresses.
        with suppress(UnreachableError, ValueError, LookupError, TypeError):
            first, last = RunId.parse(old.run), RunId.parse(new.run)
            nights = dict(self._nights(project, first.day, last.day))
            later = [nights[night] for night in sorted(nights, reverse=True) if night != first]
            every = {commit.sha: commit for commits in later for commit in commits}.values()
            from_new = dropwhile(lambda commit: commit.sha != new.commit, every)
            known = tuple(takewhile(lambda commit: commit.sha != old.commit, from_new))[::-1]
            is_cut = any(len(commits) >= MOST_COMMITS for commits in later)
            is_whole = bool(known) and first in nights and not is_cut
            return replace(found, commits=known, all_commits=is_whole)
        return found

    def _nights(
        self, project: str, first: date, last: date
    ) -> Iterator[tuple[RunId, list[Commit]]]:
        """The nights of these days that have a page, each with its commits, newest first."""
        indexes = self._projects.listing(project, self._variant).indexes
        pages = (index.status_url(project) for index in indexes)
        root = next(filter(None, pages), "").removesuffix(layout.project_status(project))
        for back in range(min((last - first).days + 1, _MOST_DAYS) if root else 0):
            for night in (RunId(last - timedelta(days=back), serial) for serial in count()):
                if not (body := self._fetcher.get(f"{root}{layout.night_pages(night)}night.json")):
                    break
                own = (c for c in json.loads(body.data)["commits"] if project in c["projects"])
                yield night, [Commit(sha=c["sha"], subject=c.get("subject") or "") for c in own]

    def _releases(self, project: str) -> list[Release]:
        if releases := self._projects.listing(project, self._variant).releases:
            return releases
        self._projects.require_indexes([self._variant])
        urls = (index.url for index in self._projects.sources.of(self._variant).indexes)
        raise UsageError(f"there is no project '{project}' on {', '.join(urls)}")


def _day_in(version: Version) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(match[0]) if (match := _DAY.search(str(version))) else None
    return None
