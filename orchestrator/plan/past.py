"""The nights before the one being planned."""

from functools import cached_property

from orchestrator.model.night import Night
from orchestrator.model.plan import Plan, PlannedRecipe
from orchestrator.model.run_id import RunId
from orchestrator.store import nights
from orchestrator.store.base import Store

#: A recipe that none of this many nights froze counts as new.
_LOOK_BACK = 14


class Past:
    """The nights before the one that is being planned.

    Reads each earlier plan and night at most once. Without a store there is no past.
    """

    def __init__(self, store: Store | None, before: RunId) -> None:
        self._store, self._before = store, before
        self._plans: dict[RunId, Plan | None] = {}
        self._nights: dict[RunId, Night | None] = {}

    def last_plan(self, recipe: str) -> Plan | None:
        """The latest earlier plan that froze this recipe."""
        for run_id in self._earlier:
            plan = self._plan(run_id)
            if plan and recipe in plan.recipes and not plan.recipes[recipe].error:
                return plan
        return None

    def last_recipe(self, recipe: str) -> PlannedRecipe | None:
        """The recipe as it was last frozen, if ever."""
        plan = self.last_plan(recipe)
        return plan.recipes[recipe] if plan else None

    def last_night(self, recipe: str) -> Night | None:
        """The latest earlier night that froze this recipe, with its records."""
        plan = self.last_plan(recipe)
        return self.night(plan.night) if plan else None

    def night(self, run_id: RunId) -> Night | None:
        """An earlier night with its records; None if it is missing or damaged."""
        if self._store and run_id not in self._nights:
            self._nights[run_id] = nights.unless_damaged(nights.read_night, self._store, run_id)
        return self._nights.get(run_id)

    def _plan(self, run_id: RunId) -> Plan | None:
        if self._store and run_id not in self._plans:
            self._plans[run_id] = nights.unless_damaged(nights.read_plan, self._store, run_id)
        return self._plans.get(run_id)

    @cached_property
    def _earlier(self) -> list[RunId]:
        known = nights.run_ids(self._store) if self._store else []
        return [run_id for run_id in reversed(known) if run_id < self._before][:_LOOK_BACK]
