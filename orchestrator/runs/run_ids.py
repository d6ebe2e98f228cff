"""Which run a command means, and the dates that are probably slips."""

from collections.abc import Callable
from datetime import date, timedelta

from orchestrator.errors import RefusedError, UsageError
from orchestrator.index.conditions import read_conditions
from orchestrator.model import purposes
from orchestrator.model.base import now
from orchestrator.model.plan import Run
from orchestrator.model.purposes import SERIALS
from orchestrator.model.record import BROKEN
from orchestrator.model.run_id import RunId, latest
from orchestrator.store import runs
from orchestrator.store.base import Store
from orchestrator.text.logs import log

_TAKE_UP_WITHIN = timedelta(hours=12)
_LONGEST_LEAP = timedelta(days=180)
#: A night may be run this many days late without a warning.
_CATCHING_UP_DAYS = 2


def night_to_run(store: Store) -> RunId:
    """The run that `run` means without `--date`.

    That is today's latest, unless an unfinished night was frozen lately, so that a retry after
    midnight takes it up.
    """
    real = [run_id for run_id in runs.run_ids(store) if not run_id.is_future]
    for run_id in reversed(real):
        if not (plan := runs.unless_damaged(runs.read_plan, store, run_id)):
            continue
        if now() - plan.frozen_at >= _TAKE_UP_WITHIN:
            break
        if _is_unfinished(store, run_id):
            return run_id
    return max(
        (run_id for run_id in real if run_id.day == now().date()), default=RunId(now().date())
    )


def rerun(store: Store, day: date | None) -> RunId:
    """The run that `--again` means: the day's next rerun, unless its last one is unfinished."""
    known = runs.run_ids(store)
    last = (
        max((r for r in known if r.day == day), default=RunId(day)) if day else night_to_run(store)
    )
    if last not in known or (last.serial and _is_unfinished(store, last)):
        return last
    if not day and last.day != now().date():
        return RunId(now().date())
    if last.serial + 1 == SERIALS:
        raise RefusedError(f"{last.day} has had its {SERIALS} nightly runs")
    return RunId(last.day, last.serial + 1)


def _is_unfinished(store: Store, run_id: RunId) -> bool:
    """Whether `run` has anything left to do in it."""
    run = runs.unless_damaged(runs.read_run, store, run_id)
    states = {record.state for _, record in run or ()}
    if not states.isdisjoint(("pending", "running")):
        return True
    return run is not None and "staged" in states and _can_list_more(store, run)


def _can_list_more(store: Store, run: Run) -> bool:
    """Whether a wheel is staged that does not wait, at any depth, for a pin that has failed."""
    conditions = read_conditions(store, run)
    pinned = run.plan.pinned_jobs()
    lost = {job_id for job_id, condition in conditions.items() if condition.state in BROKEN}
    staged = [job for job in run.plan.jobs if conditions[job.id].state == "staged"]
    while True:
        stuck = {
            job.id for job in staged if any(map(job.requires_exactly, lost.intersection(job.needs)))
        }
        stuck |= {job.id for job in staged if any(map(lost.issuperset, pinned[job.serving_job]))}
        if stuck <= lost:
            return any(job.id not in lost for job in staged)
        lost |= stuck


def check_date(
    store: Store, run_id: RunId, *, is_new: bool, force: bool, confirm: Callable[[str], bool] | None
) -> None:
    """Warn of a date that is not today's, ask about one in the future, and refuse a distant one."""
    today, known = RunId(now().date()), runs.run_ids(store)
    if not run_id.is_future:
        _warn_of_future(known)
        if is_new and today.days_after(run_id) > _CATCHING_UP_DAYS:
            log.warning(f"{run_id} lies in the past, but it is built from today's source")
        return
    tomorrow = today.day + timedelta(days=1)
    if known and run_id.day - max(known[-1].day, tomorrow) > _LONGEST_LEAP and not force:
        raise UsageError(
            f"--date {run_id} is far in the future: its wheels would outrank all others until "
            "then. If you mean it, add --force"
        )
    log.warning(run_id.future_warning)
    if confirm and not force and not confirm(f"Today is {today} in UTC. Build {run_id}?"):
        raise RefusedError("nothing was built")


def read_run(store: Store, run_id: RunId | None) -> Run:
    """That run, or the latest night."""
    known = runs.run_ids(store, None if run_id else purposes.NIGHTLY)
    chosen = run_id or latest(known)
    if not known or not chosen:
        raise UsageError(f"no night has run in {store.location}; `nightwheel run` starts one")
    run = runs.read_run(store, chosen)
    if run is None:
        raise UsageError(runs.no_such_run(store, chosen))
    if not run_id:
        _warn_of_future(known)
    return run


def _warn_of_future(known: list[RunId]) -> None:
    for run_id in known:
        if run_id.is_future:
            log.warning(run_id.future_warning)
