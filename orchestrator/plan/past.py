"""What earlier nights planned and built."""

from collections.abc import Collection
from functools import cached_property

from orchestrator.model.attempt import Outcome
from orchestrator.model.plan import Plan, PlannedRecipe, Run
from orchestrator.model.run_id import RunId
from orchestrator.model.target import Python
from orchestrator.store import documents, layout, runs
from orchestrator.store.base import Store


class Past:
    """The nights before the one that is being planned.

    Plans are read newest first, each at most once, and only as far back as a question needs.
    Without a store there is no past. With `only`, a night has just the records of those jobs.
    """

    def __init__(
        self, store: Store | None, before: RunId, only: Collection[str] | None = None
    ) -> None:
        self._store, self._before, self._only = store, before, only
        self._plans: dict[RunId, Plan | None] = {}
        self._nights: dict[RunId, Run | None] = {}

    def last_plan(self, recipe: str) -> Plan | None:
        """The latest earlier plan that froze this recipe."""
        for run_id in self._earlier:
            plan = self._plan(run_id)
            if plan and recipe in plan.recipes and not plan.recipes[recipe].error:
                return plan
        return None

    def found_pythons(self) -> set[Python]:
        """The Pythons that the last night built for because they were installed."""
        last = next(filter(None, map(self._plan, self._earlier)), None)
        return last.found_pythons if last else set()

    def last_recipe(self, recipe: str) -> PlannedRecipe | None:
        """The recipe as it was last frozen, if ever."""
        plan = self.last_plan(recipe)
        return plan.recipes[recipe] if plan else None

    def last_night(self, recipe: str) -> Run | None:
        """The latest earlier night that froze this recipe, with its records."""
        plan = self.last_plan(recipe)
        return self.night(plan.night) if plan else None

    def night(self, run_id: RunId) -> Run | None:
        """An earlier night with its records; None if it is missing or damaged."""
        if self._store and run_id not in self._nights:
            plan = self._plan(run_id)
            night = runs.with_records(self._store, plan, self._only) if plan else None
            self._nights[run_id] = night
        return self._nights.get(run_id)

    def staged(self, run_id: RunId, job_id: str) -> list[Outcome]:
        """The outcomes of a job's attempts that made a wheel, newest first."""
        if not (store := self._store):
            return []
        keys = (entry.key for entry in store.list(f"{layout.STAGING}{run_id}/{job_id}/"))
        outcomes = (documents.read(store, k, Outcome) for k in keys if k.endswith(layout.OUTCOME))
        builds = (each for each in outcomes if each and not (each.subject and each.subject.test))
        made = (each for each in builds if each.wheel and each.state == "staged")
        return sorted(made, key=lambda each: each.finished, reverse=True)

    def _plan(self, run_id: RunId) -> Plan | None:
        if self._store and run_id not in self._plans:
            # Without its plan, a night's yanked source would look new and be built again.
            plan = runs.unless_damaged(runs.read_plan, self._store, run_id)
            self._plans[run_id] = plan or runs.unless_damaged(_spare_plan, self._store, run_id)
        return self._plans.get(run_id)

    @cached_property
    def _earlier(self) -> list[RunId]:
        known = runs.run_ids(self._store) if self._store else []
        return [run_id for run_id in reversed(known) if run_id < self._before]


def _spare_plan(store: Store, run_id: RunId) -> Plan | None:
    return documents.read(store, layout.plan_copy(run_id), Plan)
