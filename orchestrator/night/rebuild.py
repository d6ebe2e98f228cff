"""Build chosen jobs of a night again: that night's source and version, today's settings."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config
from orchestrator.errors import RefusedError, UsageError
from orchestrator.model.base import now
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan, Respin
from orchestrator.model.record import BROKEN, LISTED, Action, JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select
from orchestrator.night import respin, run_ids
from orchestrator.night.cancel import abandon_attempts
from orchestrator.night.publishing.withdrawn import withdrawn
from orchestrator.night.records import transitions
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.run import RunResult
from orchestrator.night.scheduling.graph import Graph
from orchestrator.night.shift import Coordinator, Shift, collecting
from orchestrator.plan import sources
from orchestrator.plan.past import Past
from orchestrator.plan.revision import replanned, with_todays_settings
from orchestrator.plan.source_reader import SourceReader
from orchestrator.store.base import Store
from orchestrator.system.environment import who


@dataclass(frozen=True, kw_only=True)
class RebuildRequest:
    """With `plan_only` the request is recorded, for hosted CI or a running night to carry out."""

    selectors: Sequence[str] = ()
    run_id: RunId | None = None
    failed: bool = False
    dependents: bool = False
    ref: str | None = None
    fresh_source: bool = False
    reason: str = ""
    dry_run: bool = False
    plan_only: bool = False

    @property
    def respins(self) -> bool:
        return self.fresh_source or bool(self.ref)


def rebuild(coordinator: Coordinator, config: Config, request: RebuildRequest) -> RunResult:
    if not request.selectors and not request.failed:
        raise UsageError("name the jobs to rebuild, such as 'torch/cp313-*', or give --failed")
    night = run_ids.read_night(coordinator.store, request.run_id)
    run_id = night.plan.night
    past, reader = (
        Past(coordinator.store, run_id),
        SourceReader(store=coordinator.store, night=run_id, dry_run=request.dry_run),
    )
    selected = _selected(night, request)
    recipes = {night.jobs[job_id].recipe for job_id in selected}
    night = Night(replanned(night, recipes, config, reader, past), night.records)
    graph = Graph(night.plan.jobs)
    selected = [job_id for job_id in selected if job_id in graph.jobs]
    chosen = _with_followers(coordinator.store, night, graph, selected, request)
    # A request would freeze the placeholders of a recipe that still cannot be planned.
    planned = [j for j in chosen if not night.plan.recipes[graph.jobs[j].recipe].error]
    jobs = with_todays_settings(night, planned, config)
    action = Action(by=who(), at=now(), reason=request.reason)
    again = (
        _respin(night, config, reader, recipes, jobs, request, action) if request.respins else None
    )
    resumed = _unfinished(night, request)
    chosen += resumed
    asked = graph.with_served(chosen)
    if request.dry_run or not (jobs or resumed):
        return RunResult(_foreseen(night, jobs, action), asked)
    ledger = Ledger(coordinator.store, run_id)
    plan = _record(ledger, night.plan, jobs, action, again)
    abandon_attempts(coordinator, [night.record(job) for job in jobs])
    if request.plan_only:
        coordinator.reporter().update(ledger.view(plan))
        return RunResult(ledger.view(plan), asked)
    shift = Shift(
        coordinator=coordinator,
        plan=plan,
        ledger=ledger,
        past=past,
        job_ids=graph.with_needs(chosen),
        requested=set(chosen),
    )
    return _carry_out(shift, asked, again)


def _selected(night: Night, request: RebuildRequest) -> list[str]:
    selectors = [
        f"{text}/*" if request.respins and text in night.plan.recipes else text
        for text in request.selectors
    ]
    job_ids = select(selectors, night.jobs)
    if request.failed:
        return [j for j in job_ids if night.record(night.jobs[j]).state in BROKEN]
    return job_ids


def _unfinished(night: Night, request: RebuildRequest) -> list[str]:
    """Rebuilds that were asked for and have not ended: `--failed`, repeated, finishes them."""
    if request.respins or not request.failed:
        return []
    job_ids = select(request.selectors, night.jobs)
    records = (night.record(night.jobs[job_id]) for job_id in job_ids)
    return [r.id for r in records if r.rebuilds and r.state not in BROKEN | LISTED]


def _with_followers(
    store: Store, night: Night, graph: Graph, selected: list[str], request: RebuildRequest
) -> list[str]:
    if request.respins:
        recipes = {graph.jobs[job_id].recipe for job_id in selected}
        selected = [job.id for job in graph.jobs.values() if job.recipe in recipes]
    if request.respins or request.dependents:
        return graph.with_dependents(selected)
    gone = withdrawn(store, night).items()
    waiting = {job_id for job_id, file in gone if file.yanked and file.yanked.because_of}
    waiting |= {job.id for job, record in night if record.state == "blocked"}
    return graph.with_dependents(selected, waiting.__contains__)


def _respin(
    night: Night,
    config: Config,
    reader: SourceReader,
    names: set[str],
    jobs: Sequence[Job],
    request: RebuildRequest,
    action: Action,
) -> Respin:
    if len(names) != 1:
        found = ", ".join(sorted(names)) or "none"
        raise UsageError(f"a respin takes one recipe, and the selection has {found}")
    recipe: Recipe = config.recipes[next(iter(names))]
    if request.ref:
        other = sources.at_ref(recipe.source, recipe.path, request.ref)
        recipe = replace(recipe, other_source=other)
    return Respin(
        id=uuid.uuid4().hex[:12],
        recipe=recipe.name,
        source=reader.freeze_source(recipe),
        jobs=tuple(jobs),
        request=action,
    )


def _foreseen(night: Night, jobs: Sequence[Job], action: Action) -> Night:
    asked: dict[str, JobRecord] = {}
    for job in jobs:
        record = night.record(job)
        asked[job.id] = transitions.request_rebuild(record, job, action) or record
    return Night(night.plan, {**night.records, **asked})


def _record(
    ledger: Ledger, plan: Plan, jobs: Sequence[Job], action: Action, again: Respin | None
) -> Plan:
    """Needs come first, so that a running night cannot build a dependent against an old wheel."""
    ledger.refresh()
    if again:
        return respin.begin(ledger, again)
    for job in jobs:
        ledger.change(job.id, partial(transitions.request_rebuild, job=job, action=action))
    return plan


def _carry_out(shift: Shift, asked: list[str], again: Respin | None) -> RunResult:
    night, faults = shift.work()
    refusals = [
        RefusedError(done.reason)
        for done in night.plan.respins
        if again and done.id == again.id and done.state == "abandoned"
    ]
    return RunResult(night, asked, [*refusals, *faults, *collecting(shift.deliver)])
