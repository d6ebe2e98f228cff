"""What one machine could install of each project, and what each file would bring with it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.availability.demands import Demand, Demands
from orchestrator.availability.files import RemoteFile
from orchestrator.availability.machine import Machine
from orchestrator.availability.metadata import Metadata
from orchestrator.availability.misses import on_newest_system
from orchestrator.availability.needs import Dependency, Pick, needs_of
from orchestrator.availability.question import Question, split_commas
from orchestrator.availability.releases import Release
from orchestrator.availability.repository import Projects, Releases
from orchestrator.network.fetch import BadFileError
from orchestrator.network.urls import masked

_requirement = lru_cache(maxsize=16384)(Requirement)


class PackageFinder:
    """Finds the releases and files that one machine could install, and what they need."""

    def __init__(
        self, question: Question, demands: Demands, repository: Projects, machine: Machine
    ) -> None:
        self.question, self.repository, self.machine = question, repository, machine
        self._pre = demands.pre
        self._sdists = set(map(canonicalize_name, split_commas(question.allow_sdist)))
        self._dependencies: dict[Pick, list[Dependency]] = {}
        self._files: dict[tuple[Release, bool], RemoteFile | None] = {}
        self._flaws: dict[str, str | None] = {}
        self.wanted = self._applying(demands.wanted)
        self.constraints = [need for need in self._applying(demands.constraints) if not need.extra]

    def roots(self) -> list[Dependency]:
        """The user's needs, and with --latest one more for each that pins its newest version."""
        self.prepare(self.wanted)
        named = dict.fromkeys(need.project for need in self.wanted if self.question.latest)
        newest = ((project, self.matching(self.own_needs(project))) for project in named)
        return self.wanted + [
            Dependency(name, latest=found[0].public) for name, found in newest if found
        ]

    def own_needs(self, project: str) -> list[Dependency]:
        """The user's own requirements and constraints on a project."""
        return [need for need in (*self.wanted, *self.constraints) if need.key == (project, "")]

    def listing(self, needs: Sequence[Dependency]) -> Releases:
        """All releases of the project that the needs are on, or the file that one names by URL."""
        project = needs[0].project
        if url := next((n.url for n in (*self.own_needs(project), *needs) if n.url), None):
            return self.repository.direct(project, url)
        return self.repository.listing(project, self.machine.target.variant)

    def matching(self, needs: Sequence[Dependency]) -> list[Release]:
        """The releases that all the needs allow.

        Newest first, with a wheel or not. Pre-releases and yanked ones go by pip's rules.
        """
        found = self.listing(needs).releases
        for need in needs:
            found = list(filter(need.allows, found))
        if not any(need.is_pin for need in needs):
            found = [release for release in found if not release.is_yanked] or found
        if self._pre or any(need.specifier.prereleases for need in needs):
            return found
        return [r for r in found if r.is_nightly or not r.version.is_prerelease] or found

    def fitting(self, needs: Sequence[Dependency]) -> Iterator[tuple[Release, RemoteFile]]:
        """The matching releases with a file for the machine, going by the index's page alone."""
        pinned = any(need.is_pin for need in needs)
        label_given = any(n.url or n.release or "+" in str(n.specifier) for n in needs if n.is_pin)
        for release in self.matching(needs):
            serves = label_given or release.serves(self.machine.target.variant)
            if serves and (file := self.file_of(release, yanked=pinned)):
                yield release, file

    def file_of(self, release: Release, *, yanked: bool = False) -> RemoteFile | None:
        """The file of a release that the machine would install: a wheel, or an allowed sdist."""
        if (release, yanked) not in self._files:
            file = release.wheel_for(self.machine, yanked=yanked)
            if not file and release.files[0].project in self._sdists:
                sdist = release.sdist(yanked=yanked)
                file = sdist if sdist and self.machine.runs(sdist.requires_python) else None
            self._files[release, yanked] = file
        return self._files[release, yanked]

    def flaw(self, file: RemoteFile) -> str | None:
        """What the file's own metadata holds against it, as the end of a sentence."""
        if file.url not in self._flaws:
            self._flaws[file.url] = self._find_flaw(file)
        return self._flaws[file.url]

    def dependencies(self, pick: Pick) -> list[Dependency]:
        """What a pick needs on this machine."""
        if pick not in self._dependencies:
            self._dependencies[pick] = list(self._find_dependencies(pick))
            self.prepare(self._dependencies[pick])
        return self._dependencies[pick]

    def metadata_of(self, pick: Pick) -> Metadata | None:
        """A pick's metadata; None if it cannot be read.

        A blocker's, or an sdist's, comes from the nearest wheel if there is one.
        """
        if pick.file and pick.file.is_wheel:
            return self.repository.metadata(pick.file)
        nearest = max(pick.release.files, key=self._nearness) if pick.release else None
        with suppress(BadFileError):
            if nearest and nearest.filename:
                metadata = self.repository.metadata(nearest)
                return metadata if metadata.name else None
        return None

    def prepare(self, needs: Sequence[Dependency]) -> None:
        """Start on the page and the metadata that each need will most likely take."""

        def likely(need: Dependency) -> None:
            first = next(self.fitting([need, *self.own_needs(need.project)]), None)
            if first:
                self.flaw(first[1])

        for need in needs:
            if not need.extra and not need.release:
                self.repository.workers.soon(partial(likely, need))

    def _applying(self, demands: list[Demand]) -> list[Dependency]:
        applying = (d.requirement for d in demands if d.applies(self.machine.environment))
        return [need for requirement in applying for need in needs_of(requirement)]

    def _find_flaw(self, file: RemoteFile) -> str | None:
        if not file.is_wheel:
            return None
        if not self.question.deps:
            built_for_it = any(tag.abi == self.machine.target.python.tag for tag in file.tags)
            with suppress(BadFileError):
                return None if built_for_it or file.requires_python else self._python_flaw(file)
            return None
        for line in self.repository.metadata(file).requires:
            try:
                _requirement(line)
            except ValueError:
                return f"has an invalid dependency, '{masked(line)}', so pip passes over it"
        return self._python_flaw(file)

    def _python_flaw(self, file: RemoteFile) -> str | None:
        python = self.repository.metadata(file).requires_python
        return None if self.machine.runs(python) else f"needs Python {python}"

    def _find_dependencies(self, pick: Pick) -> Iterator[Dependency]:
        if pick.extra and pick.release:
            url = pick.release.files[0].url if pick.release.is_direct else None
            yield Dependency(pick.project, url=url, by=str(pick), release=pick.release)
        metadata = self.metadata_of(pick) if self.question.deps else None
        for line in metadata.requires if metadata else ():
            # A blocker's metadata has not been through `flaw`.
            with suppress(ValueError, KeyError):
                requirement = _requirement(line)
                without = self._holds(requirement, "")
                if self._holds(requirement, pick.extra) and not without if pick.extra else without:
                    yield from needs_of(requirement, str(pick))

    def _holds(self, requirement: Requirement, extra: str) -> bool:
        marker = requirement.marker
        return not marker or marker.evaluate(self.machine.environment | {"extra": extra})

    def _nearness(self, file: RemoteFile) -> tuple[bool, bool, bool, tuple[int, str]]:
        """Dependencies differ between platforms and between Pythons: the platform comes first."""
        here = {*on_newest_system(self.machine).platforms, "any"}
        newest = max(
            ((len(tag.interpreter), tag.interpreter) for tag in file.tags), default=(0, "")
        )
        return (
            file.is_wheel,
            any(tag.platform in here for tag in file.tags),
            any(tag.interpreter.startswith("cp") for tag in file.tags),
            newest,
        )
