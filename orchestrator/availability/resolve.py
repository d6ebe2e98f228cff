"""Find a set that installs together, or else everything that stands in its way."""

from collections import defaultdict, deque
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from resolvelib import ResolutionImpossible

from orchestrator.availability.finder import PackageFinder
from orchestrator.availability.needs import Dependency, Key, Pick
from orchestrator.availability.provider import Budget, GaveUpError, Provider

#: For the newest of everything, for the search through older versions, and for clearing a suspect.
SURVEY = Budget(rounds=5000, files=5000, seconds=600)
SEARCH = Budget(rounds=5000, files=1000, seconds=180)
RECHECK = Budget(rounds=1500, files=50, seconds=20)


@dataclass
class Solution:
    """What one run of the resolver took.

    By project: the pick, the needs on it, and the shortest chain that leads to it.
    """

    picks: dict[str, Pick] = field(default_factory=dict)
    needs: dict[str, list[Dependency]] = field(default_factory=lambda: defaultdict(list))
    chains: dict[str, tuple[Pick, ...]] = field(default_factory=dict)

    @property
    def blockers(self) -> list[str]:
        """The projects for which it found no file."""
        return [project for project, pick in self.picks.items() if not pick.file]


@dataclass(frozen=True)
class Resolution:
    """The result of resolving for one machine.

    `newest` took the newest of everything. `gave_up` names the limit that left it undecided.
    """

    solution: Solution
    newest: Solution
    gave_up: str | None = None


def resolve(finder: PackageFinder) -> Resolution:
    """Find packages that install together on a machine, or all that blocks them.

    Blockers stand in for what is missing, so that one pass finds them all.

    That pass never goes back to an older version, so its blockers are only suspects. The answer is
    no only when a second pass, with no stand-ins, has tried everything.
    """
    attempts = _Tries(finder)
    newest = Solution()
    with suppress(GaveUpError, ResolutionImpossible):
        newest = attempts.run(None, SURVEY)
        if not newest.blockers:
            return Resolution(newest, newest)
    try:
        return Resolution(attempts.run((), SEARCH), newest)
    except GaveUpError as error:
        return Resolution(newest, newest, str(error))
    except ResolutionImpossible as error:
        suspects = newest if newest.blockers else _conflict(c.requirement for c in error.causes)
        return Resolution(attempts.clear(suspects), newest)


class _Tries:
    def __init__(self, finder: PackageFinder) -> None:
        self._finder, self._roots = finder, finder.roots()
        self._read: set[str] = set()

    def run(self, excused: Container[str] | None, budget: Budget) -> Solution:
        picks = Provider(self._finder, excused, budget, self._read).resolve(self._roots)
        return _walk(self._roots, picks, self._finder)

    def clear(self, solution: Solution) -> Solution:
        """Drop each blocker that an older version of something else avoids."""
        for suspect in reversed(solution.blockers):
            others = set(solution.blockers) - {suspect}
            if others and suspect in solution.blockers and self._may_clear(suspect, solution):
                with suppress(GaveUpError, ResolutionImpossible):
                    without = self.run(others, RECHECK)
                    if without.blockers and _is_better(without, solution):
                        solution = without
        return solution

    def _may_clear(self, project: str, solution: Solution) -> bool:
        """Nothing avoids a package that the user names and of which no version fits."""
        own = [need for need in self._roots if need.key == (project, "")]
        return not own or any(self._finder.fitting(own))


def _is_better(new: Solution, old: Solution) -> bool:
    """Going back to an older version of a package that stays blocked would only hide blockers."""
    still_blocked = {pick.project for name in new.blockers for pick in new.chains[name]}
    gone = [name for name in old.blockers if name not in new.blockers]
    return all(
        (old.picks[name].release is None and len(old.needs[name]) > 1)
        or not old.chains[name]
        or (parent := old.chains[name][-1].project) not in still_blocked | set(new.blockers)
        or new.picks[parent].release is old.picks[parent].release
        for name in gone
    )


def _walk(
    roots: Sequence[Dependency], picks: Mapping[Key, Pick], finder: PackageFinder
) -> Solution:
    solution = Solution()
    seen: set[Key] = set()
    queue: deque[tuple[Dependency, tuple[Pick, ...]]] = deque((need, ()) for need in roots)
    while queue:
        need, chain = queue.popleft()
        pick = picks[need.key]
        solution.needs[need.project].append(need)
        solution.chains.setdefault(need.project, chain)
        solution.picks.setdefault(need.project, picks[need.project, ""])
        if need.key not in seen:
            seen.add(need.key)
            queue.extend((more, (*chain, pick)) for more in finder.dependencies(pick))
    return solution


def _conflict(needs: Iterable[Dependency]) -> Solution:
    solution = Solution()
    for need in needs:
        solution.picks[need.project] = Pick(need.project, "", None, None)
        solution.needs[need.project].append(need)
        solution.chains[need.project] = ()
    return solution
