"""Build chosen jobs of a night again: that night's source and version, today's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from orchestrator.config.load import Config
from orchestrator.errors import FormatError, RefusedError, UsageError
from orchestrator.index.catalog.conditions import Condition, Listings, conditions_of
from orchestrator.model.base import now
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.plan import Respin
from orchestrator.model.record import BROKEN, LISTED, Action, JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select
from orchestrator.night import respin, run_ids, stages
from orchestrator.night.cancel import abandon_attempts
from orchestrator.night.coordinator import Coordinator, OpenNight, RunResult, Scope
from orchestrator.night.records import transitions
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling.graph import Graph
from orchestrator.plan import pinning, purposes
from orchestrator.plan.past import Past
from orchestrator.plan.revision import replanned, with_todays_settings
from orchestrator.plan.sites import require_same_site, under_frozen_names
from orchestrator.plan.snapshots import at_refs, sharing_source
from orchestrator.plan.source_reader import SourceReader
from orchestrator.system.environment import who
from orchestrator.text.logs import log


@dataclass(frozen=True, kw_only=True)
class RebuildRequest:
    """What `rebuild` is asked to do.

    With `plan_only` the request is recorded, for hosted CI or a running night to carry out.
    """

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
        """Whether it asks for another source than the night's."""
        return self.fresh_source or bool(self.ref)


@dataclass(frozen=True)
class _Work:
    """A request, worked out. Of the `chosen` jobs, `jobs` are asked for anew.

    `resumed` were asked for by an earlier command, which did not finish them.
    """

    night: OpenNight
    chosen: list[str]
    jobs: list[Job]
    resumed: list[str]
    action: Action
    respins: list[Respin]


def rebuild(coordinator: Coordinator, config: Config, request: RebuildRequest) -> RunResult:
    """Record the request for the chosen jobs, then build, publish and report as `run` does."""
    if not request.selectors and not request.failed:
        raise UsageError("name the jobs to rebuild, such as 'torch/cp313-*', or give --failed")
    before = run_ids.read_night(coordinator.store, request.run_id)
    require_same_site(coordinator.store, config)
    config = purposes.config_for(under_frozen_names(config, before.plan), before.plan.night)
    work = _prepare(coordinator, config, before, request)
    night, asked = work.night, work.night.graph.with_served(work.chosen)
    if request.dry_run or not (work.jobs or work.resumed):
        replanned_night = Night(night.plan, before.records)
        if not request.dry_run and replanned_night.jobs.keys() != before.jobs.keys():
            coordinator.reporter.update(replanned_night)
        return RunResult(_foreseen(replanned_night, work), asked, night.errors)

    _record(work)
    abandon_attempts(coordinator, [before.record(job) for job in work.jobs])
    if request.plan_only:
        coordinator.reporter.update(night.view())
        return night.result(asked)
    scope = Scope(job_ids=night.graph.with_needs(work.chosen), requested=set(work.chosen))
    stages.build(night, scope)
    stages.publish(night, scope)
    stages.report(night)
    if work.respins and (refusal := respin.refusal(night.plan, work.respins[0])):
        night.errors.insert(0, RefusedError(refusal))
    stages.deliver(night, scope)
    return night.result(asked)


def _prepare(
    coordinator: Coordinator, config: Config, before: Night, request: RebuildRequest
) -> _Work:
    """Choose the jobs, plan what the night lacks for them, and freeze the source of a respin."""
    store, run_id = coordinator.store, before.plan.night
    listings = coordinator.catalogs.listings(before)
    conditions = conditions_of(before, listings)
    selected = _own_jobs(before, listings, _selected(before, request), request)
    selected = selected if request.respins else _less_yanked_sdists(before, conditions, selected)
    damaged = {j: r for j in selected if (r := before.record(before.jobs[j])).damaged}
    selected = [job_id for job_id in selected if job_id not in damaged]
    moving = _recipes_to_respin(config, before, selected) if request.respins else []
    if moving:
        selected = [job.id for job in before.plan.jobs if job.recipe in moving]

    past = Past(store, run_id)
    reader = SourceReader(store=store, night=run_id, dry_run=request.dry_run)
    if request.ref:
        config = at_refs(config, dict.fromkeys(moving, request.ref))
        for name in moving:
            frozen = before.plan.recipes[name].source
            reader.commits.remember(config.recipes[name], frozen, only_checkouts=True)
    view = Night(replanned(before, selected, config, reader, past, moving), before.records)
    ledger = Ledger(store, run_id)
    night = OpenNight(coordinator=coordinator, plan=view.plan, ledger=ledger, past=past)
    for record in damaged.values():
        night.note(FormatError(record.reason))

    chosen = _with_followers(night.graph, conditions, selected, request)
    # A request would freeze the placeholders of a recipe that still cannot be planned.
    planned = [job_id for job_id in chosen if _is_planned(view, view.jobs[job_id])]
    jobs = with_todays_settings(view, planned, config)
    action = Action(by=who(), at=now(), reason=request.reason)
    recipes = [config.recipes[name] for name in moving]
    respins = respin.prepare(recipes, jobs, action, reader) if moving else []
    resumed = _unfinished(view, request)
    return _Work(night, [*chosen, *resumed], jobs, resumed, action, respins)


def _selected(night: Night, request: RebuildRequest) -> list[str]:
    job_ids = select(request.selectors, night.jobs)
    if request.failed:
        return [j for j in job_ids if night.record(night.jobs[j]).state in BROKEN]
    return job_ids


def _less_yanked_sdists(
    night: Night, conditions: Mapping[str, Condition], selected: list[str]
) -> list[str]:
    sdists = [job_id for job_id in selected if night.jobs[job_id].is_sdist]
    yanked = [job_id for job_id in sdists if conditions[job_id].withdrawn == "yanked"]
    for job_id in yanked:
        log.warning(f"{job_id} stays yanked: it has no build number, so only `yank --undo` helps")
    return [job_id for job_id in selected if job_id not in yanked]


def _own_jobs(
    night: Night, listings: Listings, selected: list[str], request: RebuildRequest
) -> list[str]:
    """Those of the jobs that the run may build again: in a night, all."""
    if (plan := night.plan).night.is_nightly:
        return selected
    own = [job_id for job_id in selected if not plan.borrows(night.jobs[job_id].recipe)]
    if selected and not own:
        lender = plan.recipes[night.jobs[selected[0]].recipe].reused_from
        raise UsageError(
            f"{selected[0]} is taken from another run; rebuild it with --date {lender}"
        )
    if request.respins and plan.commit:
        raise UsageError("a commit run keeps its commit; `nightwheel run --commit` builds another")
    if request.respins and any(record.state == "published" or record.kept for _, record in night):
        raise RefusedError(f"{plan.night} is listed, so other source needs another version")
    affected = Graph(plan.jobs).with_dependents(own, lambda _: request.dependents)
    for job in map(night.jobs.__getitem__, affected):
        file = listings[job.project].live(job, job.version) if job.project in listings else None
        if file and file.promoted:
            raise RefusedError(
                f"{file.filename} is promoted; yank it first, or release another version"
            )
    return own


def _unfinished(night: Night, request: RebuildRequest) -> list[str]:
    """Rebuilds that were asked for and have not ended: `--failed`, repeated, finishes them."""
    if request.respins or not request.failed:
        return []
    job_ids = select(request.selectors, night.jobs)
    records = (night.record(night.jobs[job_id]) for job_id in job_ids)
    return [r.id for r in records if r.rebuilds and r.state not in BROKEN | LISTED]


def _with_followers(
    graph: Graph, conditions: Mapping[str, Condition], selected: list[str], request: RebuildRequest
) -> list[str]:
    selected = [job_id for job_id in selected if job_id in graph.jobs]
    if request.respins:
        recipes = {graph.jobs[job_id].recipe for job_id in selected}
        selected = [job.id for job in graph.jobs.values() if job.recipe in recipes]
    if request.respins or request.dependents:
        return graph.with_dependents(selected)
    waiting = {job_id for job_id, condition in conditions.items() if condition.state == "blocked"}
    return graph.with_dependents(selected, waiting.__contains__)


def _recipes_to_respin(config: Config, night: Night, selected: Sequence[str]) -> list[str]:
    """The selected recipe, and the night's others that share its source."""
    names = sorted({night.jobs[job_id].recipe for job_id in selected})
    if lost := [name for name in names if name not in config.recipes]:
        raise UsageError(f"the recipe '{lost[0]}' of that night is not in the recipes folder")
    together = sharing_source(config, names[0]) if names else []
    if not names or not set(names) <= set(together):
        raise UsageError(
            "a respin takes one recipe, with those that share its source, and the selection has "
            f"{', '.join(names) or 'none'}"
        )
    return [name for name in together if name in night.plan.recipes]


def _is_planned(night: Night, job: Job) -> bool:
    is_own = not night.plan.borrows(job.recipe)
    return is_own and not night.plan.recipes[job.recipe].error and not pinning.waits(job)


def _foreseen(night: Night, work: _Work) -> Night:
    asked: dict[str, JobRecord] = {}
    for job in work.jobs:
        record = night.record(job)
        asked[job.id] = transitions.request_rebuild(record, job, work.action) or record
    return Night(night.plan, {**night.records, **asked})


def _record(work: _Work) -> None:
    """Needs come first, so that a running night cannot build a dependent against an old wheel."""
    ledger = work.night.ledger
    ledger.refresh()
    if work.respins:
        work.night.plan = respin.begin(ledger, work.respins)
        return
    for job in work.jobs:
        ledger.change(job.id, partial(transitions.request_rebuild, job=job, action=work.action))
