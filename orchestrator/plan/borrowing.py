"""The needs that a commit run or a release run takes from other runs, and does not build."""

from collections.abc import Collection, Iterable, Iterator

from packaging.version import Version

from orchestrator.errors import UsageError
from orchestrator.index.catalog.conditions import CatalogReader, conditions_of
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.store import nights
from orchestrator.store.base import Store

#: How many nights back a need with all its wheels is looked for.
_LOOK_BACK = 7


class Lenders:
    """Finds the run whose wheels of a recipe another run should use."""

    def __init__(self, store: Store) -> None:
        self._store, self._catalogs = store, CatalogReader(store)

    def night(self, recipe: str, job_ids: Collection[str]) -> Plan | None:
        """The latest night on which these jobs are all good, or else the latest with the recipe."""
        fallback = None
        real = [run_id for run_id in nights.run_ids(self._store) if not run_id.is_future]
        for run_id in reversed(real[-_LOOK_BACK:]):
            night = nights.unless_damaged(nights.read_night, self._store, run_id)
            if night and recipe in night.plan.recipes and not night.plan.recipes[recipe].error:
                if self._are_good(night, job_ids):
                    return night.plan
                fallback = fallback or night.plan
        return fallback

    def release(self, recipe: str) -> Plan | None:
        """The run of the recipe's highest promoted version, or else of its highest in `test`."""
        ranked = []
        for plan in release_plans(self._store):
            if plan.release and recipe in plan.release.versions:
                version = plan.release.versions[recipe]
                listings = self._catalogs.listings(Night(plan, {}))
                own = (j for j in plan.jobs if j.recipe == recipe and j.project in listings)
                if files := list(
                    filter(None, (listings[j.project].live(j, j.version) for j in own))
                ):
                    ranked.append((any(file.promoted for file in files), Version(version), plan))
        return max(ranked, key=lambda each: each[:2])[2] if ranked else None

    def _are_good(self, night: Night, job_ids: Collection[str]) -> bool:
        conditions = conditions_of(night, self._catalogs.listings(night))
        jobs = (night.jobs[job_id] for job_id in job_ids if job_id in night.jobs)
        return all(conditions[job.id].installable for job in jobs if job.required)


def release_plans(store: Store) -> Iterator[Plan]:
    """The plans of the store's release runs, newest first."""
    for run_id in reversed(nights.run_ids(store, "release")):
        if plan := nights.unless_damaged(nights.read_plan, store, run_id):
            yield plan


def borrow(plan: Plan, lender: Plan, recipe: str, job_ids: Iterable[str]) -> Plan:
    """The plan with the lender's recipe, those of its jobs, and all that they need."""
    theirs = {job.id: job for job in lender.jobs}
    wanted = set(job_ids)
    for job in reversed(lender.jobs):
        if job.id in wanted:
            wanted.update((*job.needs, job.serving_job))
    jobs = {job.id: job for job in plan.jobs}
    recipes = dict(plan.recipes)
    for name in {recipe, *(theirs[job_id].recipe for job_id in wanted & theirs.keys())}:
        lent = lender.recipes[name]
        origin = lent.reused_from if lender.borrows(name) else lender.night
        known = recipes.setdefault(name, lent.replace(reused_from=origin, commits=()))
        if known.version != lent.version:
            raise UsageError(
                f"its needs pin both {lent.project}=={known.version} and {lent.version}; "
                f"{recipe} must be built again against one of them"
            )
    for job in (job for job in lender.jobs if job.id in wanted):
        jobs.setdefault(job.id, _unbuildable(job, recipes[job.recipe].reused_from))
    return plan.replace(recipes=recipes, jobs=tuple(jobs.values()))


def _unbuildable(job: Job, lender: object) -> Job:
    """A wheel of the lender's version must come from the lender. Reuse comes before this."""
    return job.replace(
        blocked=f"it is taken from the run {lender}, which has no wheel for it; mend that run"
    )
