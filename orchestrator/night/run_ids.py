"""Which night a command means."""

from datetime import timedelta

from orchestrator.errors import UsageError
from orchestrator.model.base import now
from orchestrator.model.night import Night
from orchestrator.model.run_id import RunId
from orchestrator.store import nights
from orchestrator.store.base import Store
from orchestrator.text.logs import log

_TAKE_UP_WITHIN = timedelta(hours=12)
_LOOK_BACK = 3
_LONGEST_LEAP = timedelta(days=180)


def night_to_run(store: Store) -> RunId:
    """The run that `run` means without `--date`.

    An unfinished night that was frozen lately, so that a retry after midnight takes it up.
    """
    for run_id in reversed(nights.run_ids(store)[-_LOOK_BACK:]):
        plan = nights.read_plan(store, run_id)
        if plan and now() - plan.frozen_at < _TAKE_UP_WITHIN:
            night = nights.read_night(store, run_id)
            if night and any(
                record.state in ("pending", "running", "staged") for _, record in night
            ):
                return run_id
    return RunId(now().date())


def check_date(store: Store, run_id: RunId, force: bool) -> None:
    """Refuse a run that is far in the future, and warn of any that is in it.

    A night in the future outranks the real ones until then, and retention goes by its date.
    """
    tomorrow, known = now().date() + timedelta(days=1), nights.run_ids(store)
    if run_id.serial and run_id not in known:
        raise UsageError(f"there is no run {run_id} to take up")
    if run_id.day <= tomorrow:
        if known and known[-1].day > tomorrow:
            log.warning(f"status, dashboard and alerts show the future night {known[-1]}, not this")
        return
    if known and run_id.day - max(known[-1].day, tomorrow) > _LONGEST_LEAP and not force:
        raise UsageError(
            f"--date {run_id} is far in the future: its wheels would outrank all others, "
            "and retention would go by it. If you mean it, add --force"
        )
    log.warning("this night lies in the future, so it outranks all others until then")


def read_night(store: Store, run_id: RunId | None) -> Night:
    """That night, or the latest."""
    known = nights.run_ids(store)
    if not known:
        raise UsageError(f"no night has run in {store.location}; `nightwheel run` starts one")
    night = nights.read_night(store, run_id or known[-1])
    if night is None:
        raise UsageError(f"no night ran on {run_id}; the store has {known[0]} to {known[-1]}")
    return night
