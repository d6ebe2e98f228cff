"""One run of resolvelib, in which chosen projects may go without a wheel."""

import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import resolvelib

from orchestrator.availability.files import RemoteFile
from orchestrator.availability.finder import PackageFinder
from orchestrator.availability.needs import Dependency, Key, Pick

_READ_AHEAD = 8


@dataclass(frozen=True)
class Budget:
    """The limits of one run of the resolver. `files` counts only metadata that is newly read."""

    rounds: int
    files: int
    seconds: float


class GaveUpError(Exception):
    """The budget is spent, so neither yes nor no is known."""


class Provider(resolvelib.AbstractProvider[Dependency, Pick, Key]):
    """What resolvelib asks about one machine's packages.

    A project in `excused` (None: any) is offered as a blocker when nothing of it fits.
    """

    def __init__(
        self, finder: PackageFinder, excused: Container[str] | None, budget: Budget, read: set[str]
    ) -> None:
        self._finder, self._excused, self._budget, self._read = finder, excused, budget, read
        self._most_read = len(read) + budget.files
        self._deadline = time.monotonic() + budget.seconds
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
        causes = {part.key for cause in backtrack_causes for part in cause if part}
        return not pinned, identifier not in causes, self._order.get(identifier[0], 0), identifier

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Dependency]],
        incompatibilities: Mapping[Key, Iterator[Pick]],
    ) -> Callable[[], Iterator[Pick]]:
        """The picks that meet every need on a project, best first."""
        if time.monotonic() > self._deadline:
            raise GaveUpError(f"{self._budget.seconds:g} seconds of resolving")
        project, extra = identifier
        needs = [*requirements[identifier], *self._finder.own_needs(project)]
        if extra and (project, "") in requirements:
            needs += [need for need in requirements[project, ""] if not need.release]
        ruled_out = set(incompatibilities[identifier])
        return lambda: (pick for pick in self._picks(identifier, needs) if pick not in ruled_out)

    def is_satisfied_by(self, requirement: Dependency, candidate: Pick) -> bool:
        """Whether a pick meets a need. A blocker without a release meets any."""
        release = candidate.release
        return not release or (
            requirement.allows(release) and (release.is_direct or not requirement.url)
        )

    def get_dependencies(self, candidate: Pick) -> list[Dependency]:
        return self._finder.dependencies(candidate)

    def _picks(self, key: Key, needs: list[Dependency]) -> Iterator[Pick]:
        found = False
        ahead = self._finder.fitting(needs)
        for place, (release, file) in enumerate(self._finder.fitting(needs)):
            # Whoever goes back three versions will probably go back further.
            if place >= 3 and file.url not in self._read:
                for _, later in islice(ahead, 1 if place > 3 else place + _READ_AHEAD):
                    self._finder.repository.workers.soon(partial(self._finder.flaw, later))
            self._count(file)
            if not self._finder.flaw(file):
                found = True
                yield Pick(*key, release, file)
        if not found and (self._excused is None or key[0] in self._excused):
            yield Pick(*key, next(iter(self._finder.matching(needs)), None), None)

    def _count(self, file: RemoteFile) -> None:
        self._read.add(file.url)
        if len(self._read) > self._most_read:
            raise GaveUpError(f"the metadata of {self._budget.files} files")
