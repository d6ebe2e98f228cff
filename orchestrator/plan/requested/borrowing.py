"""What commit runs and release runs share: they borrow their needs, and freeze in one step."""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial

from packaging.version import Version

from orchestrator.config.load import Config
from orchestrator.errors import RefusedError, UsageError
from orchestrator.index import lookup
from orchestrator.index.conditions import read_conditions, read_listings
from orchestrator.model import purposes
from orchestrator.model.graph import reachable
from orchestrator.model.job import Obstacle
from orchestrator.model.plan import Plan, Run
from orchestrator.model.purposes import SERIALS
from orchestrator.model.run_id import RunId
from orchestrator.plan.matrix import Matrix
from orchestrator.plan.past import Past
from orchestrator.plan.planner import Planner
from orchestrator.plan.sources.project import admits
from orchestrator.plan.sources.reader import SourceReader
from orchestrator.store import layout, runs
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes


def lending_night(store: Store, recipe: str, job_ids: Collection[str]) -> Plan | None:
    """The latest night on which these jobs are all good, or else the latest with the recipe."""
    latest, oldest = None, None
    for run_id in reversed(runs.run_ids(store)):
        if oldest and run_id < oldest:
            break
        plan = None if run_id.is_future else runs.unless_damaged(runs.read_plan, store, run_id)
        if not plan or recipe not in plan.recipes or plan.recipes[recipe].error:
            continue
        if _are_good(store, runs.with_records(store, plan), job_ids):
            return plan
        if not latest:
            # No night before that of the oldest live wheel can be good.
            projects = {job.project for job in plan.jobs if job.recipe == recipe}
            files = (f for each in projects for f in lookup.listed_files(store, each).values())
            latest, oldest = plan, min((f.night for f in files if f.live), default=run_id)
    return latest


def _are_good(store: Store, night: Run, job_ids: Collection[str]) -> bool:
    conditions = read_conditions(store, night)
    jobs = (night.jobs[job_id] for job_id in job_ids if job_id in night.jobs)
    return all(conditions[job.id].installable for job in jobs if job.required)


def lending_release(store: Store, recipe: str) -> Plan | None:
    """The run of the recipe's highest promoted version, or else of its highest in `test`."""
    ranked = []
    for plan in release_plans(store):
        if (release := plan.release) and (version := release.versions.get(recipe)):
            listings = read_listings(store, Run(plan, {}))
            own = (j for j in plan.jobs if j.recipe == recipe and j.project in listings)
            if files := [file for j in own if (file := listings[j.project].live(j, j.version))]:
                ranked.append((any(file.promoted for file in files), Version(version), plan))
    return max(ranked, key=lambda each: each[:2])[2] if ranked else None


def release_plans(store: Store) -> Iterator[Plan]:
    """The plans of the store's release runs, newest first."""
    for run_id in reversed(runs.run_ids(store, purposes.RELEASE)):
        if plan := runs.unless_damaged(runs.read_plan, store, run_id):
            yield plan


def borrow(plan: Plan, lender: Plan, recipe: str, job_ids: Iterable[str]) -> Plan:
    """The plan with the lender's recipe, those of its jobs, and all that they need."""
    theirs = {job.id: job for job in lender.jobs}
    uses = {job.id: (*job.needs, job.serving_job) for job in lender.jobs}
    wanted = reachable(job_ids, lambda job_id: uses.get(job_id, ()))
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
    for job in lender.jobs:
        if job.id in wanted and job.id not in jobs:
            # It reuses the lender's wheel, and stays blocked if there is none.
            lent_by = Obstacle(kind="borrowed", name=str(recipes[job.recipe].reused_from))
            jobs[job.id] = job.replace(blocked=lent_by)
    return plan.replace(recipes=recipes, jobs=tuple(jobs.values()))


def planner_for(
    store: Store, config: Config, matrix: Matrix, first: RunId, dry_run: bool
) -> Planner:
    """A planner that raises every fault, since nothing is added to such a run later."""
    return Planner(
        config=config,
        matrix=matrix,
        reader=SourceReader(store=store, night=first, dry_run=dry_run),
        past=Past(store, first),
        chosen=frozenset(config.recipes),
    )


def freeze(planner: Planner, seed: Plan, existing: Callable[[], Plan | None]) -> Plan:
    """Store the plan under the day's next serial, unless the request has an `existing` run.

    Of two requests at once, the later either finds the earlier's run or loses the serial to it.
    No run gets the serial of a discarded one, nor a `.dev` version that the index has ever had.
    """
    store, first = planner.reader.store, planner.night
    spent = lookup.discarded_runs(store)
    while True:
        known = {*runs.listed(store, layout.plans_beside(first)), *spent}
        if plan := existing():
            return plan
        today = [each.serial for each in known if RunId.first(each.day, each.purpose) == first]
        serial = max(today, default=first.serial - 1) + 1
        if serial % SERIALS == 0:
            raise RefusedError(f"{first.day} has had its {SERIALS - 1} {first.purpose.name} runs")
        run_id = RunId(first.day, serial)
        reader = replace(planner.reader, night=run_id)
        new = replace(planner, reader=reader).extend(seed.replace(night=run_id))
        if not first.purpose.is_final and _repeats_a_version(store, new):
            spent.add(run_id)
            continue
        if reader.dry_run:
            return new
        require_conditional_writes(store)
        if commit := new.commit:
            store.put(layout.commit_run(run_id, commit), b"")
        plan = runs.update_plan(store, run_id, partial(_unless_stored, new))
        if plan and plan.frozen_at == new.frozen_at:
            return plan


def _repeats_a_version(store: Store, plan: Plan) -> bool:
    """Whether the index has had one of the run's own versions, from a run that is now pruned."""
    own = {(job.project, job.public_version) for job in plan.jobs if not plan.borrows(job.recipe)}
    return any(
        version == taken.public
        for project, version in own
        for taken in lookup.versions(store, project)
    )


def _unless_stored(new: Plan, stored: Plan | None) -> Plan:
    return stored or new


def needs_of(planner: Planner, own: Collection[str]) -> dict[str, set[str]]:
    """The other recipes that these need or pin, dependents first, each with the jobs needed."""
    config, cells = planner.config, planner.matrix.cells
    wanted = {*own, *(name for each in own for name in config.recipes[each].pins)}
    needed = planner.matrix.with_needs(job for job, cell in cells.items() if cell.recipe in wanted)
    found: dict[str, set[str]] = {name: set() for name in reversed(config.recipes)}
    for job_id in needed & cells.keys():
        if not cells[job_id].is_sdist:
            found[cells[job_id].recipe].add(job_id)
    return {name: job_ids for name, job_ids in found.items() if job_ids and name not in own}


def lender_of(store: Store, plan: Plan, recipe: str) -> Plan | None:
    """The run that has already lent the recipe to the plan, as a need of another need."""
    lender = plan.recipes[recipe].reused_from if recipe in plan.recipes else None
    return runs.read_plan(store, lender) if lender else None


def lacking(planner: Planner, lender: Plan, recipe: str, job_ids: Collection[str]) -> list[str]:
    """Those of a recipe's jobs that have joined the matrix since the lender was frozen."""
    allowed, had = lender.recipes[recipe].requires_python, {job.id for job in lender.jobs}
    cells = (planner.matrix.cells[job_id] for job_id in sorted(job_ids) if job_id not in had)
    return [cell.id for cell in cells if admits(allowed, cell.target.python.minor)]
