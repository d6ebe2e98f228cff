"""Find versions that install together, or else prove which packages block them.

A *survey* first takes the newest of everything, without searching. If that leaves blockers,
searches try to avoid them. A package that installs in no version is *held* at its newest release,
which explains it best. A blocker is *proved* when no versions of the other packages avoid it,
even with all other blockers excused.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from resolvelib import ResolutionImpossible

from orchestrator.check.solver.finder import Dependency, Key, PackageFinder, Pick
from orchestrator.check.solver.provider import Budget, GaveUpError, Leeway, Provider

#: How often a survey starts again without the bounds of releases that it no longer takes.
_MOST_RESTARTS = 5

SEARCH = Budget(rounds=5000, files=1000)
#: When so many searches have reached that budget, no more are begun to clear a suspect.
_MOST_GIVEN_UP = 3


@dataclass
class Solution:
    """A release for everything that is needed.

    By project: the pick, the needs on it, the projects that have those needs, and the shortest
    chain that leads to it.
    """

    picks: dict[str, Pick] = field(default_factory=dict)
    needs: dict[str, list[Dependency]] = field(default_factory=lambda: defaultdict(list))
    parents: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    chains: dict[str, tuple[Pick, ...]] = field(default_factory=dict)

    @property
    def blockers(self) -> list[str]:
        """The projects for which it found no file."""
        return [project for project, pick in self.picks.items() if not pick.file]

    @property
    def affected(self) -> set[str]:
        """The blockers, and all that needs one of them at any depth."""
        found, waiting = set(), self.blockers
        while waiting:
            if (project := waiting.pop()) not in found:
                found.add(project)
                waiting += self.parents[project]
        return found


def walk(
    roots: Sequence[Dependency], choose: Callable[[Dependency], Pick], finder: PackageFinder
) -> Solution:
    """Follow needs from the roots. `choose` is given the first need on each project."""
    solution = Solution()
    seen: set[Key] = set()
    queue: deque[tuple[Dependency, tuple[Pick, ...]]] = deque((need, ()) for need in roots)
    while queue:
        need, chain = queue.popleft()
        project = need.project
        solution.needs[project].append(need)
        if chain:
            solution.parents[project].add(chain[-1].project)
        if need.key not in seen:
            seen.add(need.key)
            if project not in solution.picks:
                solution.picks[project], solution.chains[project] = choose(need), chain
            pick = solution.picks[project]
            longer = (*chain, pick._replace(extra=need.extra) if need.extra else pick)
            queue.extend((more, longer) for more in finder.dependencies(longer[-1]))
    return solution


def survey(
    roots: Sequence[Dependency], finder: PackageFinder, stuck: Container[str] = ()
) -> Solution:
    """For each project, take the newest release that has a file and meets all needs on it.

    A project without one becomes a blocker. A `stuck` project gets its newest release even if only
    an older one has a file.
    """
    late: dict[str, list[Dependency]] = defaultdict(list)
    chosen: dict[tuple[Dependency, ...], Pick] = {}

    def choose(need: Dependency) -> Pick:
        needs = (need, *late[need.project], *finder.own_needs(need.project))
        if needs not in chosen:
            chosen[needs] = _best(needs, finder, need.project in stuck)
        return chosen[needs]

    restarts = _MOST_RESTARTS
    while True:
        solution = walk(roots, choose, finder)
        unmet = [
            need
            for project, pick in solution.picks.items()
            for need in solution.needs[project]
            if need not in late[project] and (not pick.file or not need.is_met_by(pick))
        ]
        for need in unmet:
            late[need.project].append(need)
        if unmet:
            continue
        current = {p: [n for n in needs if n in solution.needs[p]] for p, needs in late.items()}
        if current == late or not restarts:
            return solution
        late, restarts = defaultdict(list, current), restarts - 1


def _best(needs: Sequence[Dependency], finder: PackageFinder, stuck: bool) -> Pick:
    project = needs[0].project
    # What ties an extra to its release follows from the pick, and must not decide it.
    needs = [need for need in needs if not need.release] or [Dependency(project)]
    for release, file in finder.fitting(needs):
        if not finder.flaw(file):
            newest = finder.newest_supported(needs) if stuck else None
            if newest and newest.public > release.public:
                return Pick(project, "", newest, None)
            return Pick(project, "", release, file)
    return Pick(project, "", finder.newest(needs), None)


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
