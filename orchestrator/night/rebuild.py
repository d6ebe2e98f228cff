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


def rebuild(coordinator: Coordinator, config: Config, request: RebuildRequest) -> RunResult:
    """Record the request for the chosen jobs, then build, publish and report as `run` does."""
    if not request.selectors and not request.failed:
        raise UsageError("name the jobs to rebuild, such as 'torch/cp313-*', or give --failed")
    store = coordinator.store
    before = run_ids.read_night(store, request.run_id)
    require_same_site(store, config)
    run_id, config = before.plan.night, under_frozen_names(config, before.plan)
    config = purposes.config_for(config, run_id)
    past, reader = (
        Past(store, run_id),
        SourceReader(store=store, night=run_id, dry_run=request.dry_run),
    )
    listings = coordinator.catalogs.listings(before)
    conditions = conditions_of(before, listings)
    selected = _own_jobs(before, listings, _selected(before, request), request)
    selected = selected if request.respins else _less_yanked_sdists(before, conditions, selected)
    damaged = {j: r for j in selected if (r := before.record(before.jobs[j])).damaged}
    selected = [job_id for job_id in selected if job_id not in damaged]
    had = before.jobs.keys()
    moving = _recipes_to_respin(config, before, selected) if request.respins else []
    if moving:
        selected = [job.id for job in before.plan.jobs if job.recipe in moving]
    if request.ref:
        config = at_refs(config, dict.fromkeys(moving, request.ref))
        for name in moving:
            frozen = before.plan.recipes[name].source
            reader.commits.remember(config.recipes[name], frozen, only_checkouts=True)
    before = Night(replanned(before, selected, config, reader, past, moving), before.records)
    night = OpenNight(
        coordinator=coordinator, plan=before.plan, ledger=Ledger(store, run_id), past=past
    )

    for record in damaged.values():
        night.note(FormatError(record.reason))
    chosen = _with_followers(night.graph, conditions, selected, request)
    # A request would freeze the placeholders of a recipe that still cannot be planned.
    planned = [j for j in chosen if _is_planned(before, before.jobs[j])]
    jobs = with_todays_settings(before, planned, config)
    action = Action(by=who(), at=now(), reason=request.reason)
    recipes = [config.recipes[name] for name in moving]
    again = respin.prepare(recipes, jobs, action, reader) if moving else []
    resumed = _unfinished(before, request)
    chosen += resumed
    asked = night.graph.with_served(chosen)
    if request.dry_run or not (jobs or resumed):
        if not request.dry_run and before.jobs.keys() != had:
            coordinator.reporter.update(before)
        return RunResult(_foreseen(before, jobs, action), asked, night.errors)

    _record(night, jobs, action, again)
    abandon_attempts(coordinator, [before.record(job) for job in jobs])
    if request.plan_only:
        coordinator.reporter.update(night.view())
        return night.result(asked)
    scope = Scope(job_ids=night.graph.with_needs(chosen), requested=set(chosen))
    stages.build(night, scope)
    stages.publish(night, scope)
    stages.report(night, also_for=_inherited_yanks(before, conditions, jobs))
    if again and (refusal := respin.refusal(night.plan, again[0])):
        night.errors.insert(0, RefusedError(refusal))
    stages.deliver(night, scope)
    return night.result(asked)


def _selected(night: Night, request: RebuildRequest) -> list[str]:
    job_ids = select(request.selectors, night.jobs)
    if request.failed:
        return [j for j in job_ids if night.record(night.jobs[j]).state in BROKEN]
    return job_ids


def _inherited_yanks(
    night: Night, conditions: Mapping[str, Condition], jobs: Sequence[Job]
) -> list[str]:
    """The jobs' yanked wheels that earlier nights share, whose pages a new build mends too."""
    reused = [job for job in jobs if night.plan.recipes[job.recipe].reused_from]
    known = (conditions[job.id] for job in reused if job.id in conditions)
    return [each.wheel.filename for each in known if each.wheel and each.withdrawn == "yanked"]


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


def _foreseen(night: Night, jobs: Sequence[Job], action: Action) -> Night:
    asked: dict[str, JobRecord] = {}
    for job in jobs:
        record = night.record(job)
        asked[job.id] = transitions.request_rebuild(record, job, action) or record
    return Night(night.plan, {**night.records, **asked})


def _record(night: OpenNight, jobs: Sequence[Job], action: Action, again: Sequence[Respin]) -> None:
    """Needs come first, so that a running night cannot build a dependent against an old wheel."""
    night.ledger.refresh()
    if again:
        night.plan = respin.begin(night.ledger, again)
        return
    for job in jobs:
        night.ledger.change(job.id, partial(transitions.request_rebuild, job=job, action=action))
