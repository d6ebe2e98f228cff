"""Which night a command means."""

from datetime import date, timedelta

from orchestrator.errors import UsageError
from orchestrator.logs import log
from orchestrator.model.base import now
from orchestrator.model.night import Night
from orchestrator.store import nights
from orchestrator.store.base import Store

_TAKE_UP_WITHIN = timedelta(hours=12)
_LOOK_BACK = 3
_LONGEST_LEAP = timedelta(days=180)


def to_run(store: Store) -> date:
    """An unfinished night that was frozen lately, so that a retry after midnight takes it up."""
    for day in reversed(nights.dates(store)[-_LOOK_BACK:]):
        plan = nights.read_plan(store, day)
        if plan and now() - plan.frozen_at < _TAKE_UP_WITHIN:
            night = nights.read_night(store, day)
            if night and any(
                record.state in ("pending", "running", "staged") for _, record in night
            ):
                return day
    return now().date()


def check_date(store: Store, day: date, force: bool) -> None:
    """A night in the future outranks the real ones until then, and retention goes by its date."""
    tomorrow, known = now().date() + timedelta(days=1), nights.dates(store)
    if day <= tomorrow:
        if known and known[-1] > tomorrow:
            log.warning(f"status, dashboard and alerts show the future night {known[-1]}, not this")
        return
    if known and day - max(known[-1], tomorrow) > _LONGEST_LEAP and not force:
        raise UsageError(
            f"--date {day} is far in the future: its wheels would outrank all others until then, "
            "and retention would go by it. If you mean it, add --force"
        )
    log.warning("this night lies in the future, so it outranks all others until then")


def existing(store: Store, day: date | None) -> Night:
    """That night, or the latest."""
    known = nights.dates(store)
    if not known:
        raise UsageError(f"no night has run in {store.location}; `nightwheel run` starts one")
    night = nights.read_night(store, day or known[-1])
    if night is None:
        raise UsageError(f"no night ran on {day}; the store has {known[0]} to {known[-1]}")
    return night
