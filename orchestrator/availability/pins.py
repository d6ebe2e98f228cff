"""Which of the user's pins to raise, tried together so that following the advice works."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.availability.answer import RaisedPin, project_of
from orchestrator.availability.finder import PackageFinder
from orchestrator.availability.needs import Dependency
from orchestrator.availability.resolve import Resolution, resolve
from orchestrator.availability.survey import Solution

_MOST_TRIALS = 8


@dataclass(frozen=True)
class PinAdvice:
    """The pins to raise, the blockers that this clears, and those that it brings."""

    pins: tuple[RaisedPin, ...] = ()
    cleared: frozenset[str] = frozenset()
    brought: tuple[str, ...] = ()


def advise_pins(outcome: Resolution, finder: PackageFinder) -> PinAdvice:
    """Lift the bounds that keep wheels out, and then those that the newer versions run into."""
    raised: set[str] = set()
    solution, trial = outcome.solution, outcome
    for _ in range(_MOST_TRIALS):
        tried = trial.solution
        more = {p for name in tried.blockers for p in _in_the_way(name, tried, solution, finder)}
        if more <= raised or not (found := _trial(raised | more, finder)):
            break
        raised, trial = raised | more, found
    # A later raise may have made an earlier one needless.
    before = set(solution.blockers)
    for project in [pin.name for pin in _pins(trial.solution, finder) if pin.name not in before]:
        found = _trial(raised - {project}, finder) if len(raised) > 1 else None
        if found and set(found.solution.blockers) <= set(trial.solution.blockers):
            raised, trial = raised - {project}, found
    tried = trial.solution
    if not (pins := _pins(tried, finder)):
        return PinAdvice()
    brought = tuple(name for name in tried.blockers if name not in {*before, *trial.suspects})
    return PinAdvice(pins, frozenset(before.difference(tried.blockers)), brought)


def _trial(raised: set[str], finder: PackageFinder) -> Resolution | None:
    outcome = resolve(finder.raising(raised))
    return None if outcome.gave_up else outcome


def _pins(tried: Solution, finder: PackageFinder) -> tuple[RaisedPin, ...]:
    return tuple(
        RaisedPin(name=project, bound=str(bounds[0]), version=pick.release.public)
        for project, pick in tried.picks.items()
        if pick.release and pick.file
        if (bounds := [n for n in finder.own_needs(project) if not n.allows(pick.release)])
    )


def _in_the_way(
    blocker: str, tried: Solution, first: Solution, finder: PackageFinder
) -> Iterator[str]:
    """The projects whose bounds, set by the user, may be why this one blocks."""
    release, own = tried.picks[blocker].release, finder.own_needs(blocker)
    best, _ = next(finder.fitting([Dependency(blocker)]), (None, None))
    floor = release or (finder.newest(own) if own else None)
    if not best or (floor and best.public < floor.public):
        return
    # The user's own conflict is theirs to settle, unless their side of it has no wheel anyway.
    was_conflict = blocker in first.blockers and not first.picks[blocker].release
    if was_conflict and (not own or any(finder.fitting(own))):
        return
    capping = (need for need in tried.needs[blocker] if need.by and not need.allows(best))
    for project in (blocker, *(project_of(str(need.by)) for need in capping)):
        if _is_capped(project, finder):
            yield project


def _is_capped(project: str, finder: PackageFinder) -> bool:
    own = finder.own_needs(project)
    if not own or any(need.url for need in own):
        return False
    newest = finder.newest([Dependency(project)])
    return newest is not None and not all(need.allows(newest) for need in own)
