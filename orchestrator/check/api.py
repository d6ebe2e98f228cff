"""`check`: whether requirements install from wheels, and what blocks them."""

from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import cache, partial

import tenacity

from orchestrator.check.answer import Answer, PackageAnswer, RaisedPin, TargetAnswer
from orchestrator.check.explain.advice import install_command, with_pins
from orchestrator.check.explain.reasons import Reasons
from orchestrator.check.indexes.index import require_index
from orchestrator.check.indexes.repository import Projects, choose_sources
from orchestrator.check.inputs.demands import Demands
from orchestrator.check.inputs.requirement_files import read_demands
from orchestrator.check.machine import Machine
from orchestrator.check.question import Question
from orchestrator.check.solver.finder import PackageFinder
from orchestrator.check.solver.resolve import resolve
from orchestrator.errors import UnreachableError, UsageError
from orchestrator.network.fetch import DeniedError, Fetcher
from orchestrator.network.index_settings import load_settings
from orchestrator.network.sessions import CONNECTIONS
from orchestrator.network.urls import local_path
from orchestrator.system.threads import Workers
from orchestrator.text.logs import log

__all__ = ["Answer", "PackageAnswer", "Question", "RaisedPin", "TargetAnswer", "check"]

_FIRST_PAUSE = 2
_LONGEST_PAUSE = timedelta(minutes=10)


def check(
    question: Question, *, wait: timedelta | None = None, interval: timedelta | None = None
) -> Answer:
    """Say whether requirements install from wheels, and what blocks them.

    With `wait`, it asks again until the answer is yes or that time is up, unless a
    Nightwheel index says that it does not build a target.

    Raises UsageError for a wrong question, and UnreachableError when an index cannot be read.
    """
    read: Callable[[], Demands] = partial(read_demands, question, with_settings=True)
    if not wait:
        return _ask(question, read())
    if question.as_of:
        raise UsageError("--wait and --as-of do not go together: the past will not change")
    # A file at a URL may change, or appear, while we wait; standard input comes only once.
    if "-" in map(str, (*question.files, *question.constraints)):
        read = cache(read)
    return _patience(wait, interval)(lambda: _ask(question, read()))


def _ask(question: Question, demands: Demands) -> Answer:
    settings = load_settings()
    settings = replace(settings, trusted_hosts=(*settings.trusted_hosts, *demands.trusted_hosts))
    with (
        Fetcher(settings, cache=question.cache) as fetcher,
        Workers(CONNECTIONS) as readers,
        Workers(CONNECTIONS) as resolvers,
    ):
        sources = choose_sources(question, demands, settings, fetcher)
        for index in sources.typed:
            # A folder that is not there ends the question, so it is looked at first.
            if (folder := local_path(index.anchor)) and not folder.is_dir():
                require_index(index, (), fetcher, alone=False)
        repository = Projects(sources, demands, question.cutoff, fetcher, readers)
        machines = question.machines(sources.variant)
        baselines = {machine: question.baseline_of(machine) for machine in machines}
        asked = list(dict.fromkeys([*machines, *filter(None, baselines.values())]))
        finders = [PackageFinder(question, demands, repository, machine) for machine in asked]
        # The first reads nearly all pages, for each of which the others would only wait.
        found = [*map(_answer, finders[:1]), *resolvers.map(_answer, finders[1:])]
        repository.require_indexes({v.target.variant for v in asked})
    answers = dict(zip(asked, found, strict=True))
    own = sorted(repository.opened, key=lambda index: index.url)
    return Answer(
        targets=tuple(
            _with_notes(_against(answers[new], answers[old] if old else None), new, demands)
            for new, old in baselines.items()
        ),
        indexes=tuple(dict.fromkeys(i.url for i in (*sources.indexes, *sources.flat, *own))),
        found=tuple(demands.found),
        as_of=question.cutoff,
        baseline=question.baseline,
    )


def _answer(finder: PackageFinder) -> TargetAnswer:
    outcome = resolve(finder)
    picks = outcome.solution.picks
    answer = TargetAnswer(
        target=finder.machine.target,
        python=finder.machine.abi or str(finder.machine.target.python),
        system=finder.machine.system,
        packages=tuple(Reasons(project, outcome, finder).answer() for project in picks),
    )
    if outcome.gave_up:
        why = f"gave up after {outcome.gave_up}; narrow the versions, or use --latest"
        return replace(answer, undecided=why)
    if not answer.available:
        return with_pins(answer, outcome, finder)
    if not picks:
        return answer
    return replace(answer, install=install_command(list(picks.values()), finder))


def _against(answer: TargetAnswer, baseline: TargetAnswer | None) -> TargetAnswer:
    """The answer, with what also blocks the baseline marked as inherited.

    If the baseline is undecided, so is a no.
    """
    if baseline is None or not answer.blockers:
        return answer
    # A misspelt name or a wrong index blocks every Python, and must not pass for a yes.
    known = {package.name for package in answer.packages if package.exists or package.chain}
    inherited = known.intersection(answer.blockers, baseline.blockers)
    packages = tuple(
        replace(package, state="inherited", action=None) if package.name in inherited else package
        for package in answer.packages
    )
    answer = replace(answer, packages=packages)
    return replace(answer, undecided=answer.undecided or baseline.undecided)


def _with_notes(answer: TargetAnswer, machine: Machine, demands: Demands) -> TargetAnswer:
    notes = [
        f"{name} itself requires Python {python}"
        for name, python in demands.requires_python.items()
        if not machine.runs(python)
    ]
    notes += [
        f"{name} itself leaves this environment out"
        for name, markers in demands.environments.items()
        if not any(marker.evaluate(machine.environment) for marker in markers)
    ]
    notes += [] if answer.packages or answer.undecided else ["no requirement applies"]
    return replace(answer, notes=tuple(notes))


def _patience(wait: timedelta, interval: timedelta | None) -> tenacity.Retrying:
    """The retrier for `--wait`.

    Pauses double, so that a short wait is quick and a long one polite. Outages are sat out.
    """
    limit = wait.total_seconds()
    doubling = tenacity.wait_exponential(_FIRST_PAUSE, max=min(_LONGEST_PAUSE, wait / 10))
    pause: Callable[[tenacity.RetryCallState], float] = doubling
    if interval is not None:
        pause = tenacity.wait_fixed(interval)
    return tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda answer: not (answer.available or answer.not_built))
        | tenacity.retry_if_exception(_may_pass),
        wait=lambda state: min(max(pause(state), 1), limit - (state.seconds_since_start or 0)),
        stop=tenacity.stop_after_delay(limit),
        before_sleep=_log_waiting,
        retry_error_callback=lambda state: state.outcome and state.outcome.result(),
    )


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, UnreachableError) and not isinstance(error, DeniedError)


def _log_waiting(state: tenacity.RetryCallState) -> None:
    assert state.outcome
    why = state.outcome.exception() or ", ".join(state.outcome.result().blockers)
    log.info("waiting", on=str(why), seconds=round(state.upcoming_sleep))
