"""Freeze the run of one commit, or find the one that it has."""

import re
from collections.abc import Collection
from dataclasses import replace
from datetime import date
from functools import partial

from orchestrator.config.load import Config
from orchestrator.errors import UsageError
from orchestrator.index.catalog.conditions import CatalogReader
from orchestrator.model.base import now
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.run_id import RunId
from orchestrator.plan import purposes
from orchestrator.plan.borrowing import Lenders, borrow
from orchestrator.plan.further import freeze, lacking, lender_of, needs_of, planner_for
from orchestrator.plan.matrix import expand
from orchestrator.plan.planner import Planner
from orchestrator.plan.refs import parse_refs
from orchestrator.plan.snapshots import at_refs
from orchestrator.store import nights
from orchestrator.store.base import Store


def of_commit(store: Store, config: Config, text: str, day: date, *, dry_run: bool) -> Plan:
    """The plan of the run for `--commit [RECIPE=]REF`."""
    refs = parse_refs(config, [text], "--commit")
    name, ref = next(iter(refs.items()))
    if re.fullmatch("[0-9a-f]{40}", ref) and (plan := _run_of(store, ref)):
        return plan
    matrix = expand(config)
    planner = planner_for(store, at_refs(config, refs), matrix, RunId.first(day, "commit"), dry_run)
    planner.read(refs)
    read = [planner.readings[each].planned for each in refs if each in planner.readings]
    if not read:
        raise UsageError(f"--commit: {name} has no job; `nightwheel matrix` says why")
    commit = read[0].source.commit
    assert commit
    if plan := _run_of(store, commit):
        return plan
    seed, own = _with_needs(
        planner, Plan(night=planner.night, frozen_at=now(), commit=commit), refs
    )
    planner = replace(planner, matrix=purposes.matrix_for(seed, matrix, own))
    return freeze(planner, seed, partial(_run_of, store, commit))


def _with_needs(planner: Planner, empty: Plan, built: Collection[str]) -> tuple[Plan, set[str]]:
    """The plan with what the nights can lend, and the recipes that it must build itself."""
    store, own, seed = planner.reader.store, _with_those_between(planner.config, built), empty
    lenders = Lenders(store)
    for need, job_ids in needs_of(planner, own).items():
        lender = lender_of(store, seed, need) or lenders.night(need, job_ids)
        can_lend = lender and not lacking(planner, lender, need, job_ids)
        seed = borrow(seed, lender, need, job_ids) if lender and can_lend else seed
        if not can_lend or own & seed.recipes.keys():
            return _with_needs(planner, empty, {*own, need})
    return seed, own


def _run_of(store: Store, commit: str) -> Plan | None:
    """The commit's run, unless retention or a discard has taken its wheels."""
    for run_id in nights.commit_runs(store).get(commit, ()):
        night = nights.unless_damaged(nights.read_night, store, run_id)
        if night and night.plan.commit == commit:
            return None if _has_lost_wheels(store, night) else night.plan
    return None


def _has_lost_wheels(store: Store, night: Night) -> bool:
    listings = CatalogReader(store).listings(night)
    for job, record in night:
        if record.wheel and record.state == "published" and job.project in listings:
            file = listings[job.project].by_name.get(record.wheel.filename)
            if not file or file.unlisted:
                return True
    return False


def _with_those_between(config: Config, named: Collection[str]) -> set[str]:
    """The named recipes, and those that they need or pin and that lead back to one of them."""
    uses = {name: {*recipe.needs, *recipe.pins} for name, recipe in config.recipes.items()}
    used, stale = set(named), set(named)
    while more := {other for name in used for other in uses[name]} - used:
        used |= more
    while more := {name for name in used - stale if uses[name] & stale}:
        stale |= more
    return stale
