"""Find the releases that meet a `Dependency` on one machine, and what each `Pick` needs."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache, partial
from typing import Literal, NamedTuple

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.check.indexes.index import Index
from orchestrator.check.indexes.metadata import Metadata, requirement_in
from orchestrator.check.indexes.releases import Release, RemoteFile, version_in
from orchestrator.check.indexes.repository import Projects, Releases
from orchestrator.check.inputs.demands import Demand, Demands
from orchestrator.check.machine import Machine, on_newest_system
from orchestrator.check.question import Question
from orchestrator.model.credentials import without_credentials
from orchestrator.model.requirements import is_exact
from orchestrator.network.fetch import BadFileError

#: A project, and one of its extras or the empty string. Each is resolved on its own.
Key = tuple[str, str]

#: Why the user's own files or settings keep an installer from a file.
Bar = Literal["no-binary", "only-binary", "only-final", "unlocked", "unhashed", "other hash"]

_ANY = SpecifierSet()
_OF_EXTRA = re.compile(r"""\bextra == ['"]([\w.-]+)['"]$""")


@dataclass(frozen=True, eq=False)
class Dependency:
    """A need for a project, or for one extra of it.

    `by` is the package that has this need; the user's own have none.
    """

    project: str
    extra: str = ""
    specifier: SpecifierSet = _ANY
    url: str | None = field(default=None, repr=False)
    by: "Pick | None" = None
    #: The version, whatever its label, that --latest insists on.
    latest: Version | None = None
    #: Ties an extra to the release that it is an extra of.
    release: Release | None = None
    _allowed: dict[Release, bool] = field(default_factory=dict, init=False, repr=False)

    @cached_property
    def key(self) -> Key:
        """The project and extra, under which the resolver knows it."""
        return self.project, self.extra

    @cached_property
    def is_pin(self) -> bool:
        """Whether it names one version or file, so that a yanked one will do."""
        return is_exact(self.specifier) or bool(self.url or self.release)

    def allows(self, release: Release) -> bool:
        """Whether a release's version meets it."""
        if release not in self._allowed:
            self._allowed[release] = (
                self.release in (None, release)
                and (self.latest is None or self.latest == release.public)
                and self.specifier.contains(release.version, prereleases=True)
            )
        return self._allowed[release]

    def is_met_by(self, pick: "Pick") -> bool:
        """Whether a pick meets it. A blocker without a release meets any need."""
        release = pick.release
        return not release or (self.allows(release) and (release.is_direct or not self.url))

    @cached_property
    def names_pre_release(self) -> bool:
        """Whether a bound is a pre-release, so that others count too."""
        return bool(self.specifier.prereleases)

    def __str__(self) -> str:
        if self.url:
            return f"{self.project} @ {without_credentials(self.url)}"
        return (
            f"{self.project}=={self.latest}" if self.latest else f"{self.project}{self.specifier}"
        )


def needs_of(requirement: Requirement, by: "Pick | None" = None) -> Iterator[Dependency]:
    """A requirement as needs: one for the project, and one for each extra."""
    for extra in ("", *sorted(map(canonicalize_name, requirement.extras))):
        yield Dependency(
            canonicalize_name(requirement.name), extra, requirement.specifier, requirement.url, by
        )


class Pick(NamedTuple):
    """The release and file that the resolver took for a project.

    Without a `file` it is a blocker, and without a `release` no version meets every need.
    """

    project: str
    extra: str
    release: Release | None
    file: RemoteFile | None

    @property
    def key(self) -> Key:
        """The project and extra, under which the resolver knows it."""
        return self.project, self.extra

    def __str__(self) -> str:
        name = f"{self.project}[{self.extra}]" if self.extra else self.project
        is_known = self.release and self.release.files[0].filename
        return f"{name} {self.release.version}" if self.release and is_known else name


class PackageFinder:
    """Finds the releases and files that one machine could install, and what they need.

    The user's upper bounds on the projects in `raised` do not count.
    """

    def __init__(
        self,
        question: Question,
        demands: Demands,
        repository: Projects,
        machine: Machine,
        raised: Collection[str] = (),
    ) -> None:
        self.question, self.repository, self.machine = question, repository, machine
        self.demands, self._raised = demands, raised
        self._allows_sdist = cache(question.allows_sdist)
        self._dependencies: dict[Pick, list[Dependency]] = {}
        self._files: dict[tuple[Release, bool], RemoteFile | None] = {}
        self._flaws: dict[str, str | None] = {}
        self._listings: dict[str, Releases] = {}
        self._prepared: set[str] = set()
        #: The indexes that alone serve a project, where a lock or a table says so.
        self.own_indexes: dict[str, dict[Index, None]] = defaultdict(dict)
        self._overrides = {name: self._applying(d) for name, d in demands.overrides.items()}
        self.wanted = self._overridden(self._applying(demands.wanted))
        self._own: dict[str, list[Dependency]] = defaultdict(list)
        for need in (*self.wanted, *self._applying(demands.constraints)):
            self._own[need.project] += [] if need.extra else [need]
        self._hashed: dict[str, list[Demand]] = defaultdict(list)
        for demand in (*demands.wanted, *demands.constraints):
            if demand.hashes and demand.applies(machine.environment):
                self._hashed[canonicalize_name(demand.requirement.name)].append(demand)
        needs_hashes = demands.require_hashes
        self._needs_hashes = bool(self._hashed) if needs_hashes is None else needs_hashes

    def raising(self, projects: Collection[str]) -> "PackageFinder":
        """The same finder without the user's upper bounds on some projects.

        A lock states dependencies without their bounds, so the files' own metadata counts again.
        """
        demands = replace(self.demands, stated={}) if self.demands.locked else self.demands
        return PackageFinder(self.question, demands, self.repository, self.machine, projects)

    def roots(self) -> list[Dependency]:
        """The user's needs, and with --latest one more for each that pins its newest version."""
        self.prepare(self.wanted)
        latest = self.question.latest or self.question.all_latest
        named = dict.fromkeys(need.project for need in self.wanted if latest)
        newest = ((project, self.newest(self.own_needs(project))) for project in named)
        return self.wanted + [
            Dependency(name, latest=found.public) for name, found in newest if found
        ]

    def own_needs(self, project: str) -> list[Dependency]:
        """The user's own requirements and constraints on a project."""
        return self._own.get(project, [])

    def listing(self, needs: Sequence[Dependency]) -> Releases:
        """All releases of the project that the needs are on, or the file that one names by URL."""
        project = needs[0].project
        for need in (*self.own_needs(project), *needs):
            if need.url:
                return self.repository.direct(project, need.url)
        if project not in self._listings:
            own, variant = tuple(self.own_indexes.get(project, ())), self.machine.target.variant
            self._listings[project] = self.repository.listing(project, variant, own)
        return self._listings[project]

    def matching(self, needs: Sequence[Dependency]) -> Iterator[Release]:
        """The releases that all the needs allow.

        Newest first, with a wheel or not. Pre-releases and yanked ones go by pip's rules.
        """
        found: Iterable[Release] = self.listing(needs).releases
        for need in needs:
            found = filter(need.allows, found)
        if not any(need.is_pin for need in needs):
            found = _preferring(lambda release: not release.is_yanked, found)
        if self.demands.pre or any(need.names_pre_release for need in needs):
            return iter(found)
        return _preferring(lambda r: r.is_nightly or not r.version.is_prerelease, found)

    def newest(self, needs: Sequence[Dependency]) -> Release | None:
        """The first of the matching releases."""
        return next(self.matching(needs), None)

    def newest_supported(self, needs: Sequence[Dependency]) -> Release | None:
        """The newest matching release whose Requires-Python admits the machine."""
        for release in self.matching(needs):
            file = self.file_of(release)
            if release.supports(self.machine) and not (file and self.flaw(file)):
                return release
        return None

    def fitting(self, needs: Sequence[Dependency]) -> Iterator[tuple[Release, RemoteFile]]:
        """The matching releases that have a file for the machine. No metadata is read."""
        pins = [need for need in needs if need.is_pin]
        label_given = any(n.url or n.release or "+" in str(n.specifier) for n in pins)
        for release in self.matching(needs):
            serves = label_given or release.serves(self.machine.target.variant)
            if serves and (file := self.file_of(release, yanked=bool(pins))):
                yield release, file

    def file_of(self, release: Release, *, yanked: bool = False) -> RemoteFile | None:
        """The file of a release that the machine would install: a wheel, or an allowed sdist."""
        if (release, yanked) not in self._files:
            file = release.wheel_for(self.machine, yanked=yanked)
            if not file and self._allows_sdist(release.files[0].project):
                file = self.sdist_of(release, yanked=yanked)
            if file and (self.bar(file) or self.is_gone(file)):
                rest = Release(release.version, [f for f in release.files if f is not file])
                file = self.file_of(rest, yanked=yanked) if rest.files else None
            self._files[release, yanked] = file
        return self._files[release, yanked]

    def sdist_of(self, release: Release, *, yanked: bool = False) -> RemoteFile | None:
        """A release's sdist, unless its Requires-Python rules the machine out."""
        sdist = release.sdist(yanked=yanked)
        return sdist if sdist and self.machine.runs(sdist.requires_python) else None

    def bar(self, file: RemoteFile) -> Bar | None:
        """Why the user's own files or settings keep an installer from a file; else None."""
        if self.demands.binary.of(file.project) not in (None, file.is_wheel):
            return "no-binary" if file.is_wheel else "only-binary"
        if file.version.is_prerelease and self.demands.final.of(file.project):
            return "only-final"
        # Whoever raises a pin locks again.
        return None if self._raised else self._lock_bar(file) or self._hash_bar(file)

    def _lock_bar(self, file: RemoteFile) -> Bar | None:
        entries = {entry["filename"]: entry for entry in self.demands.locked.get(file.project, ())}
        if not (entry := entries.get(file.filename)):
            versions = (version_in(name, file.project) for name in entries)
            return "unlocked" if file.version in versions else None
        hashes = {each.lower() for each in (entry["hashes"].get("sha256"), file.sha256) if each}
        return "other hash" if len(hashes) > 1 else None

    def _hash_bar(self, file: RemoteFile) -> Bar | None:
        """As for pip, one `--hash` calls for one on every package."""
        hashed, own = self._hashed.get(file.project, []), self.own_needs(file.project)
        has_hash = hashed or (file.sha256 and any(need.url for need in own))
        if self._needs_hashes and not (has_hash and file.filename):
            return "unhashed"
        for demand in hashed:
            is_meant = demand.requirement.specifier.contains(file.version, prereleases=True)
            digests = ((name, self.repository.digest(file, name)) for name, _ in demand.hashes)
            if file.filename and is_meant and demand.hashes.isdisjoint(digests):
                return "other hash"
        return None

    def is_gone(self, file: RemoteFile) -> bool:
        """Whether a lock names a file that no index lists, and that is no longer there."""
        listing = self._listings.get(file.project)
        return bool(listing and file.url in listing.unlisted and not self.repository.is_there(file))

    def flaw(self, file: RemoteFile) -> str | None:
        """Why the file itself rules it out, such as 'needs Python >=3.12'; else None."""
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
        if pick.release and (stated := self._stated(pick.release.files[0])):
            return stated
        if pick.file and pick.file.is_wheel:
            return self.repository.metadata(pick.file)
        nearest = max(pick.release.files, key=self._nearness) if pick.release else None
        with suppress(BadFileError):
            if nearest and nearest.filename and not self.is_gone(nearest):
                metadata = self.repository.metadata(nearest)
                return metadata if metadata.name else None
        return None

    def prepare(self, needs: Sequence[Dependency]) -> None:
        """Start to fetch the page and the metadata that each need will most likely take."""

        def likely(need: Dependency) -> None:
            first = next(self.fitting([need, *self.own_needs(need.project)]), None)
            if first:
                self.flaw(first[1])
                if first[1].filename.endswith("-any.whl"):
                    self.repository.pure.add(need.project)

        for need in needs:
            is_known = need.project in self._prepared or need.project in self.repository.pure
            if not need.release and not is_known:
                self._prepared.add(need.project)
                self.repository.workers.soon(partial(likely, need))

    def _applying(self, demands: list[Demand]) -> list[Dependency]:
        needs: list[Dependency] = []
        for demand in demands:
            if demand.applies(self.machine.environment):
                needs += needs_of(demand.requirement)
                if demand.index:
                    self.own_indexes[needs[-1].project][self.repository.open(demand.index)] = None
        return [_uncapped(need) if need.project in self._raised else need for need in needs]

    def _overridden(self, needs: Iterable[Dependency]) -> list[Dependency]:
        """The needs, with each override in place of a requirement and of its extras."""
        found = []
        for need in needs:
            if need.project in self._overrides:
                found += [] if need.extra else self._overrides[need.project]
            elif need.project not in self.demands.local:
                found.append(need)
        return found

    def _stated(self, file: RemoteFile) -> Metadata | None:
        stated = self.demands.stated
        if not stated:
            return None
        lines = stated.get((file.project, file.version), stated.get((file.project, None)))
        if lines is None:
            return None
        extras = [extra for line in lines if (extra := _only_for(line))]
        return Metadata(name=file.project, requires=lines, requires_python=None, extras=extras)

    def _find_flaw(self, file: RemoteFile) -> str | None:
        # Nightlies are deleted, and the pages that link to them are not always told.
        if file.version.is_devrelease and not self.repository.is_there(file):
            return "is listed, but its file has been deleted"
        if not file.is_wheel or self._stated(file):
            return None
        if not self.question.deps:
            built_for_it = any(self.machine.target.python.has_abi(tag.abi) for tag in file.tags)
            with suppress(BadFileError):
                return None if built_for_it or file.requires_python else self._python_flaw(file)
            return None
        if line := self.repository.metadata(file).invalid:
            return (
                f"has an invalid dependency, '{without_credentials(line)}', so pip passes over it"
            )
        return self._python_flaw(file)

    def _python_flaw(self, file: RemoteFile) -> str | None:
        python = self.repository.metadata(file).requires_python
        return None if self.machine.runs(python) else f"needs Python {python}"

    def _find_dependencies(self, pick: Pick) -> Iterator[Dependency]:
        if pick.extra and pick.release:
            url = pick.release.files[0].url if pick.release.is_direct else None
            yield Dependency(pick.project, url=url, by=pick, release=pick.release)
        metadata = self.metadata_of(pick) if self.question.deps else None
        for line in metadata.requires if metadata else ():
            if _only_for(line) not in (None, pick.extra):
                continue
            # A blocker's metadata has not been through `flaw`.
            with suppress(ValueError, KeyError):
                marker, needs = _needs_in(line, pick)
                without = self._holds(marker, "")
                if self._holds(marker, pick.extra) and not without if pick.extra else without:
                    yield from self._overridden(needs)

    def _holds(self, marker: Marker | None, extra: str) -> bool:
        return not marker or marker.evaluate(self.machine.environment | {"extra": extra})

    def _nearness(self, file: RemoteFile) -> tuple[bool, bool, bool, tuple[int, str]]:
        """A key that ranks a file by how well its metadata stands in for the machine's wheel.

        Dependencies differ between platforms and between Pythons: the platform comes first.
        """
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


def _preferring(test: Callable[[Release], bool], releases: Iterable[Release]) -> Iterator[Release]:
    """Those that pass the test, or all if none does."""
    failed, passed = [], False
    for release in releases:
        if test(release):
            passed = True
            yield release
        else:
            failed.append(release)
    yield from () if passed else failed


@lru_cache(maxsize=16384)
def _only_for(line: str) -> str | None:
    """The extra that a Requires-Dist line ends with, if any. This saves parsing most lines."""
    found = None if " or " in line else _OF_EXTRA.search(line)
    return canonicalize_name(found[1]) if found else None


def _needs_in(line: str, by: Pick) -> tuple[Marker | None, list[Dependency]]:
    requirement = requirement_in(line)
    return (requirement.marker, list(needs_of(requirement, by))) if requirement else (None, [])


def _uncapped(need: Dependency) -> Dependency:
    """The need without its upper bounds, and with any pin as a lower bound."""
    bounds = (
        f">={bound.version.removesuffix('.*').partition('+')[0]}"
        if bound.operator in ("==", "~=")
        else str(bound)
        for bound in need.specifier
        if bound.operator not in ("<", "<=", "===")
    )
    return replace(need, specifier=SpecifierSet(",".join(bounds)))
