"""Take the newest of everything, with a stand-in for whatever is missing. Nothing is searched."""

from collections import defaultdict, deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field

from orchestrator.availability.finder import PackageFinder
from orchestrator.availability.needs import Dependency, Key, Pick

#: How often a survey starts again without the bounds of releases that it no longer takes.
_MOST_RESTARTS = 5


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
    """For each project the newest release with a file that all needs on it allow.

    A `stuck` project gets its newest release even if only an older one has a file.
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
