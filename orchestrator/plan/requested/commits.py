"""Plan the run for `--commit`, or find the run that the commit already has."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import date
from functools import partial

from orchestrator.config.load import Config
from orchestrator.errors import UsageError
from orchestrator.index.conditions import read_listings
from orchestrator.model.base import now
from orchestrator.model.graph import reachable
from orchestrator.model.plan import Plan, Run
from orchestrator.model.purposes import COMMIT
from orchestrator.model.run_id import RunId
from orchestrator.plan import purposes
from orchestrator.plan.matrix import expand
from orchestrator.plan.planner import Planner
from orchestrator.plan.requested.borrowing import (
    borrow,
    freeze,
    lacking,
    lender_of,
    lending_night,
    needs_of,
    planner_for,
)
from orchestrator.plan.sources.origins import at_refs, parse_refs
from orchestrator.store import runs
from orchestrator.store.base import Store


def of_commit(store: Store, config: Config, text: str, day: date, *, dry_run: bool) -> Plan:
    """The plan of the run for `--commit [RECIPE=]REF`."""
    refs = parse_refs(config, [text], "--commit")
    name, ref = next(iter(refs.items()))
    matrix = expand(config)
    own = refs.keys() & {cell.recipe for cell in matrix.cells.values()}
    if not own:
        raise UsageError(f"--commit: {name} has no job; `nightwheel matrix` says why")
    if re.fullmatch("[0-9a-f]{40}", ref) and (plan := _run_of(store, ref, own)):
        return plan
    planner = planner_for(store, at_refs(config, refs), matrix, RunId.first(day, COMMIT), dry_run)
    planner.read(own)
    commit = planner.readings[min(own)].planned.source.followed.commit
    assert commit
    if plan := _run_of(store, commit, own):
        return plan
    empty = Plan(night=planner.night, frozen_at=now(), commit=commit)
    seed, built = _with_needs(planner, empty, refs)
    planner = replace(planner, matrix=purposes.matrix_for(seed, matrix, built))
    return freeze(planner, seed, partial(_run_of, store, commit, own))


def _with_needs(planner: Planner, empty: Plan, built: Collection[str]) -> tuple[Plan, set[str]]:
    """A plan with the needs that nights can lend, and the recipes that the run must build."""
    store, own, seed = planner.reader.store, _with_those_between(planner.config, built), empty
    for need, job_ids in needs_of(planner, own).items():
        lender = lender_of(store, seed, need) or lending_night(store, need, job_ids)
        if lender and not lacking(planner, lender, need, job_ids):
            seed = borrow(seed, lender, need, job_ids)
            if own.isdisjoint(seed.recipes):
                continue
        # No night has the need, or it was built against a recipe that this run builds anew.
        return _with_needs(planner, empty, {*own, need})
    return seed, own


def _run_of(store: Store, commit: str, recipes: Collection[str]) -> Plan | None:
    """The run that builds these recipes at the commit, unless its wheels are no longer listed."""
    for run_id in runs.commit_runs(store, commit):
        night = runs.unless_damaged(runs.read_run, store, run_id)
        if night and night.plan.commit == commit and _builds(night.plan, recipes):
            return None if _has_lost_wheels(store, night) else night.plan
    return None


def _builds(plan: Plan, recipes: Iterable[str]) -> bool:
    return all(name in plan.recipes and not plan.borrows(name) for name in recipes)


def _has_lost_wheels(store: Store, night: Run) -> bool:
    listings = read_listings(store, night)
    for job, record in night:
        if record.wheel and record.state == "published" and job.project in listings:
            file = listings[job.project].by_name.get(record.wheel.filename)
            if not file or file.unlisted:
                return True
    return False


def _with_those_between(config: Config, named: Collection[str]) -> set[str]:
    """The named recipes, and those of their needs and pins that depend on one of them."""
    uses = {name: {*recipe.needs, *recipe.pins} for name, recipe in config.recipes.items()}
    used = reachable(named, uses.__getitem__)
    return reachable(named, lambda name: (other for other in used if name in uses[other]))
