"""Which run a command means, and the dates that are probably slips."""

from collections.abc import Callable
from datetime import date, timedelta

from orchestrator.errors import RefusedError, UsageError
from orchestrator.model.base import now
from orchestrator.model.night import Night
from orchestrator.model.run_id import SERIALS, RunId, latest
from orchestrator.store import nights
from orchestrator.store.base import Store
from orchestrator.text.logs import log

_TAKE_UP_WITHIN = timedelta(hours=12)
_LOOK_BACK = 3
_LONGEST_LEAP = timedelta(days=180)
#: A night that is made up for this late is taken to be meant.
_CATCHING_UP_DAYS = 2


def night_to_run(store: Store) -> RunId:
    """The run that `run` means without `--date`.

    That is today's latest, unless an unfinished night was frozen lately, so that a retry after
    midnight takes it up.
    """
    real = [run_id for run_id in nights.run_ids(store) if not run_id.is_future]
    for run_id in reversed(real[-_LOOK_BACK:]):
        plan = nights.unless_damaged(nights.read_plan, store, run_id)
        if plan and now() - plan.frozen_at < _TAKE_UP_WITHIN and _is_unfinished(store, run_id):
            return run_id
    return max(
        (run_id for run_id in real if run_id.day == now().date()), default=RunId(now().date())
    )


def further_night(store: Store, day: date | None) -> RunId:
    """The run that `--again` means: the day's next, unless a further one is unfinished."""
    known = nights.run_ids(store)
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
    night = nights.unless_damaged(nights.read_night, store, run_id)
    return any(r.state in ("pending", "running", "staged") for _, r in night or ())


def check_date(
    store: Store, run_id: RunId, *, is_new: bool, force: bool, confirm: Callable[[str], bool] | None
) -> None:
    """Warn of a date that is not today's, ask about one in the future, and refuse a distant one."""
    today, known = RunId(now().date()), nights.run_ids(store)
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


def read_night(store: Store, run_id: RunId | None) -> Night:
    """That night, or the latest."""
    known = nights.run_ids(store, None if run_id else "nightly")
    chosen = run_id or latest(known)
    if not known or not chosen:
        raise UsageError(f"no night has run in {store.location}; `nightwheel run` starts one")
    night = nights.read_night(store, chosen)
    if night is None:
        raise UsageError(f"no night ran on {run_id}; the store has {known[0]} to {known[-1]}")
    if not run_id:
        _warn_of_future(known)
    return night


def _warn_of_future(known: list[RunId]) -> None:
    for run_id in known:
        if run_id.is_future:
            log.warning(run_id.future_warning)
