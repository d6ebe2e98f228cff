"""Ask upstreams' indexes what installs together, what only they have, and what is still there."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from itertools import groupby, takewhile
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from resolvelib import ResolutionImpossible

from orchestrator.check.indexes.index import Index
from orchestrator.check.indexes.metadata import parse_metadata
from orchestrator.check.indexes.releases import Release, RemoteFile
from orchestrator.check.indexes.repository import Projects, choose_sources
from orchestrator.check.inputs.demands import Demand, Demands
from orchestrator.check.machine import Machine, on_newest_system
from orchestrator.check.question import Question
from orchestrator.check.solver.finder import Dependency, PackageFinder
from orchestrator.check.solver.provider import GaveUpError, Leeway, Provider
from orchestrator.check.solver.resolve import SEARCH
from orchestrator.errors import NightwheelError, UnreachableError
from orchestrator.model.job import Upstream
from orchestrator.model.requirements import readable_requirements
from orchestrator.model.target import Target
from orchestrator.network.fetch import Fetcher
from orchestrator.network.index_settings import IndexEntry, default_index, load_settings
from orchestrator.network.sessions import CONNECTIONS
from orchestrator.system.threads import Workers
from orchestrator.text.logs import log

#: By project, its specifier and the index that alone serves it.
Wanted = dict[str, tuple[str, str]]
Choice = tuple[Upstream, Target]
#: How many versions are tried for one whose dependencies are there. Each may cost a download.
_FURTHEST_BACK = 8


class Install(NamedTuple):
    """What an install command names. Of two upstreams of one project, the first counts."""

    target: Target
    #: The METADATA of our own wheels.
    ours: Sequence[bytes]
    upstreams: Sequence[Upstream]
    #: The last answer of `only_from_upstreams`, if there was one.
    noted: Mapping[str, str] | None


class _Finder(PackageFinder):
    """Takes no yanked file of an upstream, even if another pins it."""

    def file_of(self, release: Release, *, yanked: bool = False) -> RemoteFile | None:
        is_upstream = release.files[0].project in self.question.only_binary
        return super().file_of(release, yanked=yanked and not is_upstream)


class _AmongUpstreams(_Finder):
    """Follows only what upstreams require of one another."""

    def _overridden(self, needs: Iterable[Dependency]) -> list[Dependency]:
        return [need for need in needs if need.project in self.question.only_binary]


class _UsualFirst(PackageFinder):
    """Turns to an upstream's index for what is pinned, or what the usual index lacks."""

    def is_only_theirs(self, file: RemoteFile) -> bool:
        """This machine's extra indexes do not count as usual, since users will not have them."""
        sources, variant = self.repository.sources, self.machine.target.variant

        def has(index: Index) -> bool:
            releases = self.repository.listing(file.project, variant, (index,)).releases
            same = (release for release in releases if release.version == file.version)
            return any(each.filename == file.filename for release in same for each in release.files)

        return any(map(has, sources.typed)) and not (self._usual and has(self._usual))

    @cached_property
    def _usual(self) -> Index | None:
        main = self.repository.open(IndexEntry(default_index()))
        return main if main in self.repository.sources.indexes else None

    def fitting(self, needs: Sequence[Dependency]) -> Iterator[tuple[Release, RemoteFile]]:
        is_pinned, later = any(need.is_pin for need in needs), []
        for release, file in super().fitting(needs):
            if release.is_direct or self.is_only_theirs(file) == is_pinned:
                yield release, file
            else:
                later.append((release, file))
        yield from later


def newest_set(
    wanted: Wanted, fixed: Wanted, targets: Iterable[Target]
) -> dict[str, Version] | None:
    """The newest versions that install together, and with `fixed`, on any of a variant's targets.

    Whoever builds may have indexes that this machine lacks. So if no versions install with all
    their dependencies, it is enough that they fit one another.
    """
    machines = [on_newest_system(Machine(target, None)) for target in targets]
    question = Question(
        extra_indexes=[index for _, index in wanted.values()],
        allow_sdist=":all:",
        only_binary=[*wanted, *fixed],
    )
    demands = Demands(wanted=_demands(wanted), constraints=_demands(fixed))
    with _opened(question, demands) as (projects, _):
        whole, among = (
            [kind(question, demands, projects, machine) for machine in machines]
            for kind in (_Finder, _AmongUpstreams)
        )
        versions = {project: _versions(project, among) for project in wanted}
        if not all(versions.values()) or not (fitting := _search(versions, among)):
            return None
        recent = {project: own[:_FURTHEST_BACK] for project, own in versions.items()}
        with suppress(UnreachableError):
            return _search(recent, whole) or fitting
        return fitting


def _demands(wanted: Wanted) -> list[Demand]:
    """A bound that is a pre-release lets all others count."""
    return [
        Demand(Requirement(f"{project}>=0.dev0,{bounds}".rstrip(",")), index=IndexEntry(index))
        for project, (bounds, index) in wanted.items()
    ]


def _versions(project: str, finders: Sequence[PackageFinder]) -> list[Version]:
    """Those with a wheel, newest first. No release, however old, stands in for a nightly."""
    fitting = (each for finder in finders for each in finder.fitting(finder.own_needs(project)))
    found = sorted({release.public for release, _ in fitting}, reverse=True)
    return list(takewhile(lambda version: version.is_devrelease, found)) or found


def _search(
    versions: dict[str, list[Version]], finders: Sequence[PackageFinder]
) -> dict[str, Version] | None:
    """Go back with all projects alike: a resolver would keep the first, at any cost to the rest."""
    longest = max(map(len, versions.values()))
    for depth in (2**power for power in range((longest - 1).bit_length() + 1)):
        bounds = (Requirement(f"{name}>={own[:depth][-1]}") for name, own in versions.items())
        roots = [Dependency(bound.name, specifier=bound.specifier) for bound in bounds]
        for finder in finders:
            with suppress(ResolutionImpossible, GaveUpError):
                picks = Provider(finder, Leeway(), SEARCH).resolve(roots).values()
                return {p.project: p.release.public for p in picks if p.release}
    return None


def only_from_upstreams(installs: Mapping[str, Install]) -> Iterator[tuple[str, dict[str, str]]]:
    """For each install, by project, the URLs of the dependencies that only its upstreams have.

    An unpinned upstream whose file is deleted counts among them, with its newest file, or with ""
    if its index is private. An install is left out if its last answer holds, or if there is none.
    """

    def indexes(key: str) -> list[str]:
        return sorted({each.public_index for each in installs[key].upstreams} - {""})

    for urls, keys in groupby(sorted(installs, key=indexes), indexes):
        question = Question(extra_indexes=urls, allow_sdist=":all:")
        with suppress(NightwheelError), _opened(question, Demands()) as (projects, fetcher):
            is_there = cache(lambda url: fetcher.status_of(url.partition("#")[0]) == 200)
            for key in keys:
                target, _, upstreams, noted = installs[key]
                gone = {
                    each.project: each
                    for each in upstreams
                    if not each.pin and not _pinned_wheel(each, target, projects, fetcher)
                }
                is_whole = noted is not None and all(map(noted.get, gone))
                if is_whole and all(map(is_there, filter(None, (noted or {}).values()))):
                    continue
                machine = on_newest_system(Machine(target, None))
                finder = _UsualFirst(question, _needs(installs[key], gone), projects, machine)
                try:
                    picks = Provider(finder, Leeway(), SEARCH).resolve(finder.roots()).values()
                except (ResolutionImpossible, GaveUpError):
                    # Nothing stands in for a deleted upstream now, whatever did before.
                    if noted and noted.keys() & gone.keys():
                        yield key, {name: url for name, url in noted.items() if name not in gone}
                    continue
                files = [p.file for p in picks if p.file and p.release and not p.release.is_direct]
                public = {project for project, each in gone.items() if each.public_index}
                theirs = (f for f in files if f.project in public or finder.is_only_theirs(f))
                yield key, dict.fromkeys(gone, "") | {f.project: _with_hash(f) for f in theirs}


def _needs(install: Install, gone: Mapping[str, Upstream]) -> Demands:
    """The upstreams' files, and all that our wheels and the extras that they ask for require."""
    files = {u.project: _with_hash(u) for u in reversed(install.upstreams) if u.project not in gone}
    wanted = [Demand(Requirement(f"{project} @ {url}")) for project, url in files.items()]
    wanted += _demands({project: ("", each.index) for project, each in gone.items()})
    ours = {m.name: [*readable_requirements(m.requires)] for m in map(parse_metadata, install.ours)}
    always = [each for own in ours.values() for each in own if "extra" not in str(each.marker)]
    for project, own in ours.items():
        extras = {""}.union(*(r.extras for r in always if canonicalize_name(r.name) == project))
        wanted += [Demand(each, chosen={"extra": extra}) for each in own for extra in extras]
    return Demands(wanted=wanted, local=set(ours))


def _with_hash(file: RemoteFile | Upstream) -> str:
    return file.url + f"#sha256={file.sha256}" * bool(file.sha256)


def offered(choices: Collection[Choice]) -> dict[Choice, RemoteFile | None]:
    """The wheel that a pin on each upstream gets on its target now; None if that is deleted.

    One whose index does not answer is left out, with a warning.
    """
    found: dict[Choice, RemoteFile | None] = {}

    def look(choice: Choice) -> str | None:
        try:
            found[choice] = _pinned_wheel(*choice, projects, fetcher)
        except NightwheelError as error:
            return f"cannot tell whether upstream {choice[0].project} is still there: {error}"
        return None

    with _opened(Question(), Demands()) as (projects, fetcher):
        for warning in filter(None, dict.fromkeys(projects.workers.map(look, choices))):
            log.warning(warning)
    return found


def _pinned_wheel(
    upstream: Upstream, target: Target, projects: Projects, fetcher: Fetcher
) -> RemoteFile | None:
    index = projects.open(IndexEntry(upstream.index))
    releases = projects.listing(upstream.project, target.variant, (index,)).releases
    if not releases and fetcher.status_of(upstream.url) == 403:
        raise UnreachableError("its index may want a password")
    machine, public = on_newest_system(Machine(target, None)), upstream.public_version
    same = (r for r in releases if r.version.public == public and r.serves(target.variant))
    wheels = filter(None, (release.wheel_for(machine, yanked=True) for release in same))
    return next(filter(projects.is_there, wheels), None)


@contextmanager
def _opened(question: Question, demands: Demands) -> Iterator[tuple[Projects, Fetcher]]:
    settings = load_settings()
    with Fetcher(settings) as fetcher, Workers(CONNECTIONS) as workers:
        fetcher.admit_own_indexes()
        sources = choose_sources(question, demands, settings, fetcher)
        yield Projects(sources, demands, None, fetcher, workers), fetcher
