"""One search by resolvelib, in which chosen projects may do without a wheel."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

import resolvelib
from packaging.specifiers import SpecifierSet

from orchestrator.check.indexes.releases import RemoteFile
from orchestrator.check.solver.finder import Dependency, Key, PackageFinder, Pick

_READ_AHEAD = 8


@dataclass(frozen=True)
class Budget:
    """The limits of one search. They count work and not time, so its result is always the same."""

    rounds: int
    files: int


@dataclass(frozen=True)
class Leeway:
    """The projects that a search may take without a wheel, to find out what else blocks.

    A `held` project must take the given pick. An `excused` one tries it before its real wheels.
    The `imagined` one falls back to its newest matching release, although that has no wheel.
    """

    held: Mapping[str, Pick] = field(default_factory=dict)
    excused: Mapping[str, Pick] = field(default_factory=dict)
    imagined: str | None = None
    #: Whether nothing can meet a need under this leeway, as far as its searches have found out.
    dead: dict[tuple[Key, SpecifierSet], bool] = field(default_factory=dict)


class GaveUpError(Exception):
    """The budget is spent, so neither yes nor no is known."""


class Provider(resolvelib.AbstractProvider[Dependency, Pick, Key]):
    """What resolvelib asks about one machine's packages."""

    def __init__(self, finder: PackageFinder, leeway: Leeway, budget: Budget) -> None:
        self._finder, self._leeway, self._budget = finder, leeway, budget
        self._read: set[str] = set()
        self._projects: set[str] = set()
        self._dead = leeway.dead
        #: Projects on which some need admits more than the usual releases.
        self._widened: set[str] = set()
        self._order = {need.project: -place for place, need in enumerate(finder.wanted[::-1], 1)}

    def resolve(self, roots: Sequence[Dependency]) -> Mapping[Key, Pick]:
        """Pick a release for each root and for all that it needs.

        Raises resolvelib.ResolutionImpossible or GaveUpError.
        """
        resolver = resolvelib.Resolver(self, resolvelib.BaseReporter[Dependency, Pick, Key]())
        try:
            return resolver.resolve(roots, max_rounds=self._budget.rounds).mapping
        except resolvelib.ResolutionTooDeep:
            raise GaveUpError(f"{self._budget.rounds} rounds of resolving") from None
        except RecursionError:
            raise GaveUpError("a very long chain of dependencies") from None

    def identify(self, requirement_or_candidate: Dependency | Pick) -> Key:
        return requirement_or_candidate.key

    def get_preference(
        self,
        identifier: Key,
        resolutions: Any,
        candidates: Any,
        information: Any,
        backtrack_causes: Sequence[Any],
    ) -> tuple[bool, bool, int, Key]:
        """What to resolve next: pins, then what caused the last conflict, then the user's order."""
        pinned = any(i.requirement.is_pin or i.requirement.latest for i in information[identifier])
        pinned = pinned or identifier[0] in self._leeway.held
        causes = {part.key for cause in backtrack_causes for part in cause if part}
        return not pinned, identifier not in causes, self._order.get(identifier[0], 0), identifier

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Dependency]],
        incompatibilities: Mapping[Key, Iterator[Pick]],
    ) -> Callable[[], Iterator[Pick]]:
        """The picks that meet every need on a project, best first."""
        project, extra = identifier
        needs = [*requirements[identifier], *self._finder.own_needs(project)]
        if extra and (project, "") in requirements:
            needs += [need for need in requirements[project, ""] if not need.release]
        own = self._finder.own_needs(project)
        if any((need.url or need.names_pre_release) and need not in own for need in needs):
            self._widened.add(project)
        ruled_out = set(incompatibilities[identifier])
        return lambda: (pick for pick in self._picks(identifier, needs) if pick not in ruled_out)

    def is_satisfied_by(self, requirement: Dependency, candidate: Pick) -> bool:
        return requirement.is_met_by(candidate)

    def get_dependencies(self, candidate: Pick) -> list[Dependency]:
        return self._finder.dependencies(candidate)

    def _picks(self, key: Key, needs: list[Dependency]) -> Iterator[Pick]:
        project, leeway = key[0], self._leeway
        given = leeway.held.get(project) or leeway.excused.get(project)
        if given and all(need.is_met_by(given) for need in needs):
            yield given._replace(extra=key[1])
        if project in leeway.held:
            return
        ahead = self._finder.fitting(needs)
        for place, (release, file) in enumerate(self._finder.fitting(needs)):
            # Whoever goes back three versions will probably go back further.
            if place >= 3:
                for _, later in islice(ahead, 1 if place > 3 else place + _READ_AHEAD):
                    if later.url not in self._read:
                        self._finder.repository.workers.soon(partial(self._finder.flaw, later))
            self._count(file)
            pick = Pick(*key, release, file)
            if not self._finder.flaw(file) and not self._is_doomed(pick):
                yield pick
        if project == leeway.imagined and (newest := self._finder.newest(needs)):
            yield Pick(*key, newest, None)

    def _is_doomed(self, pick: Pick) -> bool:
        """Whether it needs something of which no version can install, whatever else is chosen.

        resolvelib would find that out anew for each version of everything above it.
        """
        needs = self._finder.dependencies(pick)
        needs = [need for need in needs if not (need.release or self._is_spared(need))]
        return any(map(self._lacks_files, needs)) or any(map(self._is_dead, needs))

    def _lacks_files(self, need: Dependency) -> bool:
        """Whether a need is known to have no file, without reading more metadata."""
        if (known := self._dead.get((need.key, need.specifier))) is not None:
            return known
        leeway, project = self._leeway, need.project
        is_given = project in leeway.held or project in leeway.excused or project == leeway.imagined
        return not (is_given or any(self._finder.fitting([need, *self._finder.own_needs(project)])))

    def _is_dead(self, need: Dependency) -> bool:
        key = need.key, need.specifier
        if key not in self._dead:
            self._dead[key] = False  # while it is being worked out, for cycles
            needs = [need, *self._finder.own_needs(need.project)]
            self._dead[key] = next(self._picks(need.key, needs), None) is None
        return self._dead[key]

    def _is_spared(self, need: Dependency) -> bool:
        return bool(need.url) or need.project in self._widened

    def _count(self, file: RemoteFile) -> None:
        """Count a file against the budget, and raise GaveUpError once that is spent.

        The first file of each project is free, so that a large application is no reason.
        """
        self._read.add(file.url)
        self._projects.add(file.project)
        if len(self._read) - len(self._projects) >= self._budget.files:
            raise GaveUpError(f"the metadata of {self._budget.files} files")
