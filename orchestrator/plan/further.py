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


def freeze(planner: Planner, seed: Plan, is_same: Callable[[Plan], bool]) -> Plan:
    """Take the day's next free serial. A run of the same request that comes first is joined."""
    store, first, purpose = planner.reader.store, planner.night, planner.night.purpose
    last = max((r for r in nights.run_ids(store, purpose) if r.day == first.day), default=None)
    for serial in range(last.serial + 1 if last else first.serial, first.serial + SERIALS - 1):
        run_id = RunId(first.day, serial)
        reader = replace(planner.reader, night=run_id)
        new = replace(planner, reader=reader).extend(seed.replace(night=run_id))
        if reader.dry_run:
            return new
        require_conditional_writes(store)
        if new.commit:
            store.put(layout.commit_run(run_id, new.commit), b"")
        plan = nights.update_plan(store, run_id, partial(_unless_stored, new))
        if plan and is_same(plan):
            return plan
    raise RefusedError(f"{first.day} has had its {SERIALS - 1} {purpose} runs")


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
