"""What to do next: the pins to raise, or the pip command that installs what was found."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.check.answer import RaisedPin, TargetAnswer
from orchestrator.check.solver.finder import Dependency, PackageFinder, Pick
from orchestrator.check.solver.resolve import Resolution, Solution, resolve
from orchestrator.model.credentials import without_credentials

_MOST_TRIALS = 8


def with_pins(answer: TargetAnswer, outcome: Resolution, finder: PackageFinder) -> TargetAnswer:
    """The answer, with the user's pins to raise and the blockers that this clears or brings.

    The pins are resolved together, so that following the advice works: first the bounds that keep
    wheels out, then those that the newer versions conflict with.
    """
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
        return answer
    brought = tuple(name for name in tried.blockers if name not in {*before, *trial.suspects})
    cleared = before.difference(tried.blockers)
    packages = (replace(p, action="raise-pin") if p.name in cleared else p for p in answer.packages)
    return replace(answer, packages=tuple(packages), pins=pins, blockers_after_pins=brought)


def _trial(raised: set[str], finder: PackageFinder) -> Resolution | None:
    outcome = resolve(finder.raising(raised))
    return None if outcome.gave_up else outcome


def _pins(tried: Solution, finder: PackageFinder) -> tuple[RaisedPin, ...]:
    return tuple(
        RaisedPin(
            name=project,
            bound=str(bounds[0]),
            specifier=str(bounds[0].specifier),
            version=pick.release.public,
        )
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
    capping = (n.by.project for n in tried.needs[blocker] if n.by and not n.allows(best))
    for project in (blocker, *capping):
        if _is_capped(project, finder):
            yield project


def _is_capped(project: str, finder: PackageFinder) -> bool:
    own = finder.own_needs(project)
    if not own or any(need.url for need in own):
        return False
    newest = finder.newest([Dependency(project)])
    return newest is not None and not all(need.allows(newest) for need in own)


def install_command(picks: Sequence[Pick], finder: PackageFinder) -> str:
    """The pip command that installs the picks, quoted for the target's shell.

    It pins every package, since pip would merge the indexes.
    """
    from_source = [pick.project for pick in picks if pick.file and not pick.file.is_wheel]
    words = ["python", "-m", "pip", "install", "--only-binary", ":all:"]
    words += ["--no-binary", ",".join(from_source)] if from_source else []
    # pip would go by the packages' own metadata, which overrides and locks set aside.
    is_plain = finder.question.deps and not (finder.demands.overrides or finder.demands.stated)
    words += [] if is_plain else ["--no-deps"]
    words += [*_index_flags(picks, finder), *(_pin(pick, finder) for pick in picks)]
    quote = {"sh": shlex.quote, "cmd": _quote_for_windows}[finder.machine.target.platform.row.shell]
    return " ".join(map(quote, words))


def _index_flags(picks: Sequence[Pick], finder: PackageFinder) -> Iterator[str]:
    sources = finder.repository.sources.of(finder.machine.target.variant)
    own = [index for pick in picks for index in finder.own_indexes.get(pick.project, ())]
    usual = () if sources.known_to_pip else (*sources.indexes, *sources.flat)
    has_main = sources.known_to_pip
    asked = [index for index in (*usual, *own) if not (has_main and index in sources.indexes)]
    if not has_main and all(index.flat for index in asked):
        yield "--no-index"
    for index in dict.fromkeys(asked):
        flag = "--find-links" if index.flat else "--extra-index-url" if has_main else "--index-url"
        has_main |= not index.flat
        yield from (flag, index.url)


def _pin(pick: Pick, finder: PackageFinder) -> str:
    assert pick.release
    assert pick.file
    listing = finder.listing([Dependency(pick.project)]) if not pick.release.is_direct else None
    if not listing or pick.file.url in listing.unlisted:
        return f"{pick.project} @ {without_credentials(pick.file.url)}"
    version = pick.release.version
    # `==1.0` would also match 1.0+cu130, and pip prefers that.
    return f"{pick.project}{'===' if version in listing.labelled else '=='}{version}"


def _quote_for_windows(word: str) -> str:
    """A word quoted for both cmd and PowerShell.

    Only a URL can hold the characters that are percent-encoded.
    """
    if re.fullmatch(r"[\w.:/=+-]+", word):
        return word
    return '"' + re.sub(r'["$`]', lambda match: f"%{ord(match[0]):02X}", word) + '"'
