"""What planning a commit run and a release run have in common."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

from orchestrator.config.load import Config
from orchestrator.errors import RefusedError
from orchestrator.model.plan import Plan
from orchestrator.model.run_id import SERIALS, RunId
from orchestrator.plan.matrix import Matrix
from orchestrator.plan.past import Past
from orchestrator.plan.planner import Planner
from orchestrator.plan.project import admits
from orchestrator.plan.source_reader import SourceReader
from orchestrator.store import layout, nights
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes


def planner_for(
    store: Store, config: Config, matrix: Matrix, first: RunId, dry_run: bool
) -> Planner:
    """A planner for which every fault ends the command, since no later one adds to such a run."""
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
    """
    store, first = planner.reader.store, planner.night
    while True:
        known = nights.run_ids(store, first.purpose)
        if plan := existing():
            return plan
        serials = (run_id.serial + 1 for run_id in known if run_id.day == first.day)
        run_id = RunId(first.day, max(serials, default=first.serial))
        if run_id.serial % SERIALS == 0:
            raise RefusedError(f"{first.day} has had its {SERIALS - 1} {first.purpose} runs")
        reader = replace(planner.reader, night=run_id)
        new = replace(planner, reader=reader).extend(seed.replace(night=run_id))
        if reader.dry_run:
            return new
        require_conditional_writes(store)
        if new.commit:
            store.put(layout.commit_run(run_id, new.commit), b"")
        plan = nights.update_plan(store, run_id, partial(_unless_stored, new))
        if plan and plan.frozen_at == new.frozen_at:
            return plan


def _unless_stored(new: Plan, stored: Plan | None) -> Plan:
    return stored or new


def needs_of(planner: Planner, own: Collection[str]) -> dict[str, set[str]]:
    """The other recipes that these need or pin, dependents first, each with the jobs needed."""
    config, cells = planner.config, planner.matrix.cells
    needed = planner.matrix.with_needs(job for job, cell in cells.items() if cell.recipe in own)
    pinned = {name for each in own for name in config.recipes[each].pins}
    needed |= planner.matrix.with_needs(job for job, cell in cells.items() if cell.recipe in pinned)
    found: dict[str, set[str]] = {name: set() for name in reversed(config.recipes)}
    for job_id in needed & cells.keys():
        if not cells[job_id].is_sdist:
            found[cells[job_id].recipe].add(job_id)
    return {name: job_ids for name, job_ids in found.items() if job_ids and name not in own}


def lender_of(store: Store, plan: Plan, recipe: str) -> Plan | None:
    """The run from which the recipe has already come, with another need."""
    lender = plan.recipes[recipe].reused_from if recipe in plan.recipes else None
    return nights.read_plan(store, lender) if lender else None


def lacking(planner: Planner, lender: Plan, recipe: str, job_ids: Collection[str]) -> list[str]:
    """Those of a recipe's jobs that have joined the matrix since the lender was frozen."""
    allowed, had = lender.recipes[recipe].requires_python, {job.id for job in lender.jobs}
    cells = (planner.matrix.cells[job_id] for job_id in sorted(job_ids) if job_id not in had)
    return [cell.id for cell in cells if admits(allowed, cell.target.python.minor)]
