"""Find a set that installs together, or else prove what stands in its way.

A package that installs in no version is *held*: it is explained by its newest release. A blocker
is *proved* when no choice of versions for the other packages avoids it, even if all other
blockers are excused.
"""

from collections import deque
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from resolvelib import ResolutionImpossible

from orchestrator.availability.finder import PackageFinder
from orchestrator.availability.needs import Dependency, Key, Pick
from orchestrator.availability.provider import Budget, GaveUpError, Leeway, Provider
from orchestrator.availability.survey import Solution, survey, walk

SEARCH = Budget(rounds=5000, files=1000)
#: When so many searches have reached that budget, no more are begun to clear a suspect.
_MOST_GIVEN_UP = 3


@dataclass(frozen=True)
class Resolution:
    """The result of resolving for one machine.

    `newest` took the newest of everything. `gave_up` names the limit that left the verdict
    undecided. `suspects` are the solution's blockers that are not proved.
    """

    solution: Solution
    newest: Solution
    gave_up: str | None = None
    suspects: Collection[str] = ()


def resolve(finder: PackageFinder) -> Resolution:
    """Find packages that install together on a machine, or all that blocks them."""
    return _Prover(finder).resolve()


class _Prover:
    """The searches for one machine, which share what they have found to be hopeless."""

    def __init__(self, finder: PackageFinder) -> None:
        self._finder, self._roots = finder, finder.roots()
        self._hopeless: dict[tuple[str, ...], bool] = {}
        self._given_up, self._strict = 0, Leeway()

    def resolve(self) -> Resolution:
        newest = survey(self._roots, self._finder)
        if not newest.blockers:
            return Resolution(newest, newest)
        if not self._held(newest):
            try:
                if found := self._search(self._roots, self._strict):
                    return Resolution(found, newest)
            except GaveUpError as error:
                return Resolution(newest, newest, str(error), newest.blockers)
        solution = self._without_conflicts(self._at_newest(newest))
        solution, suspects = self._cleared(solution)
        return Resolution(solution, newest, None, suspects)

    def _search(self, roots: Sequence[Dependency], leeway: Leeway) -> Solution | None:
        """Search for a solution; None if it is proved that there is none. Raises GaveUpError."""
        try:
            picks = Provider(self._finder, leeway, SEARCH).resolve(roots)
        except ResolutionImpossible:
            return None
        except GaveUpError:
            self._given_up += 1
            raise
        return walk(roots, lambda need: picks[need.project, ""], self._finder)

    def _held(self, solution: Solution) -> dict[str, Pick]:
        """The picks that install in no version, and that the user or a held pick needs."""
        held: dict[str, Pick] = {}
        affected, seen = solution.affected, set[Key]()
        queue = deque(self._roots)
        while queue:
            need = queue.popleft()
            if need.project in affected and need.key not in seen and self._is_hopeless(need):
                seen.add(need.key)
                held[need.project] = pick = solution.picks[need.project]
                queue += self._finder.dependencies(pick._replace(extra=need.extra))
        return held

    def _is_hopeless(self, need: Dependency) -> bool:
        key = (*need.key, str(need), str(need.release and need.release.version))
        if key not in self._hopeless:
            self._hopeless[key] = False
            base = [Dependency(need.project, "", need.specifier, need.url)] if need.extra else []
            with suppress(GaveUpError):
                self._hopeless[key] = not self._search([need, *base], self._strict)
        return self._hopeless[key]

    def _at_newest(self, solution: Solution) -> Solution:
        """The solution with each held package at its newest release.

        An obsolete release that happens to have a wheel explains nothing.
        """
        stuck: set[str] = set()
        while more := self._held(solution).keys() - stuck:
            stuck |= more
            solution = survey(self._roots, self._finder, stuck)
        return solution

    def _without_conflicts(self, solution: Solution) -> Solution:
        """The solution without the conflicts that older versions settle.

        Even a held package goes back for that, if it brings no new blocker.
        """
        for project in solution.blockers:
            pick = solution.picks.get(project)
            if pick and not pick.release and solution.parents[project] & {*self._held(solution)}:
                own = self._finder.own_needs(project) or [Dependency(project)]
                if self._finder.newest(own):
                    blocked = None if any(self._finder.fitting(own)) else project
                    with suppress(GaveUpError):
                        solution = self._avoiding([project], solution, {}, blocked) or solution
        return solution

    def _cleared(self, solution: Solution) -> tuple[Solution, list[str]]:
        """Drop each blocker that other versions avoid. Also returns those left undecided."""
        held = self._held(solution)
        open_ones = [project for project in solution.blockers if project not in held]
        if held and len(open_ones) > 1:
            with suppress(GaveUpError):
                solution = self._avoiding(open_ones, solution, held) or solution
        suspects = []
        for project in reversed(open_ones):
            # That nothing installs is proved, so a lone blocker is.
            if project in solution.blockers and len(solution.blockers) > 1:
                try:
                    solution = self._avoiding([project], solution, held) or solution
                except GaveUpError:
                    suspects.append(project)
        blockers = solution.blockers
        return solution, [name for name in suspects if name in blockers and len(blockers) > 1]

    def _avoiding(
        self,
        projects: Collection[str],
        solution: Solution,
        held: Mapping[str, Pick],
        imagined: str | None = None,
    ) -> Solution | None:
        """A solution with no blockers but the others of this one. Raises GaveUpError."""
        if self._given_up >= _MOST_GIVEN_UP:
            raise GaveUpError
        others = {name: solution.picks[name] for name in solution.blockers if name not in projects}
        return self._search(self._roots, Leeway(held, others, imagined))
