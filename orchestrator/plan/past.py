"""The nights before the one being planned."""

from collections.abc import Callable
from datetime import date
from functools import cached_property
from typing import TypeVar

from orchestrator.errors import FormatError
from orchestrator.logs import log
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan, PlannedRecipe
from orchestrator.store import nights
from orchestrator.store.base import Store
from orchestrator.store.documents import NewerFormatError

T = TypeVar("T")

#: A recipe that none of this many nights froze counts as new.
_LOOK_BACK = 14


def _unless_damaged(read: Callable[[Store, date], T], store: Store, day: date) -> T | None:
    """One bad document must not stop every later night."""
    try:
        return read(store, day)
    except NewerFormatError:
        raise
    except FormatError as error:
        log.warning("nothing is reused from a damaged night", why=str(error))
        return None


class Past:
    """Reads each earlier plan and night at most once. Without a store there is no past."""

    def __init__(self, store: Store | None, before: date) -> None:
        self._store, self._before = store, before
        self._plans: dict[date, Plan | None] = {}
        self._nights: dict[date, Night | None] = {}

    def last_plan(self, recipe: str) -> Plan | None:
        """The latest that froze this recipe."""
        for day in self._dates:
            plan = self._plan(day)
            if plan and recipe in plan.recipes and not plan.recipes[recipe].error:
                return plan
        return None

    def last_recipe(self, recipe: str) -> PlannedRecipe | None:
        plan = self.last_plan(recipe)
        return plan.recipes[recipe] if plan else None

    def last_night(self, recipe: str) -> Night | None:
        plan = self.last_plan(recipe)
        return self.night(plan.night) if plan else None

    def night(self, day: date) -> Night | None:
        if self._store and day not in self._nights:
            self._nights[day] = _unless_damaged(nights.read_night, self._store, day)
        return self._nights.get(day)

    def _plan(self, day: date) -> Plan | None:
        if self._store and day not in self._plans:
            self._plans[day] = _unless_damaged(nights.read_plan, self._store, day)
        return self._plans.get(day)

    @cached_property
    def _dates(self) -> list[date]:
        known = nights.dates(self._store) if self._store else []
        return [day for day in reversed(known) if day < self._before][:_LOOK_BACK]
