"""A night from its first step to its last."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial

from orchestrator.config.load import Config
from orchestrator.errors import FormatError, UsageError
from orchestrator.index.catalog import lookup
from orchestrator.index.catalog.document import File
from orchestrator.index.catalog.shown import catalog_shown
from orchestrator.index.publishing import nightly
from orchestrator.model.base import now
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import Selector, select
from orchestrator.night import advice, reuse, run_ids, stages
from orchestrator.night.coordinator import Coordinator, OpenNight, RunResult, Scope
from orchestrator.night.records import transitions
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling.graph import Graph
from orchestrator.plan import commits, purposes, releases
from orchestrator.plan.matrix import expand
from orchestrator.plan.past import Past
from orchestrator.plan.planner import Planner
from orchestrator.plan.refs import parse_refs, require_frozen_from
from orchestrator.plan.releases import ReleaseRequest
from orchestrator.plan.sites import require_same_site
from orchestrator.plan.snapshots import at_refs
from orchestrator.plan.source_reader import SourceReader
from orchestrator.store import nights
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes
from orchestrator.text.logs import log


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """What `run` is asked to do.

    A `hosted_job` is one job of hosted CI. It takes the night as it is frozen: it must not add
    its own machine's targets, nor try other recipes' sources again. `confirm` puts a question
    to the person at the terminal, if there is one. `refs` are the values of `--ref`.
    `again`, `commit` and `release` each ask for a run other than the day's night.
    """

    run_id: RunId | None = None
    only: Sequence[str] = ()
    refs: Sequence[str] = ()
    force: bool = False
    dry_run: bool = False
    plan_only: bool = False
    build: bool = True
    publish: bool = True
    hosted_job: bool = False
    adopt_store: bool = False
    confirm: Callable[[str], bool] | None = None
    again: bool = False
    commit: str | None = None
    release: ReleaseRequest | None = None


def run_night(coordinator: Coordinator, config: Config, request: RunRequest) -> RunResult:
    """Freeze a night or take it up, then build, publish, report and tidy."""
    if not request.adopt_store and not request.hosted_job:
        require_same_site(coordinator.store, config)
    plan = _further_run(coordinator.store, config, request)
    night = (
        _open(coordinator, plan, _watched(plan, request))
        if plan
        else _freeze(coordinator, config, request)
    )
    chosen = select(request.only, night.graph.jobs)
    if request.dry_run:
        foreseen = _foreseen(night)
        return RunResult(foreseen, chosen, night.errors, coordinator.catalogs.listings(foreseen))
    night.persevere(partial(_mark_reused, night))
    if request.plan_only:
        coordinator.reporter.update(night.view())
        return night.result(chosen)

    job_ids = night.graph.with_needs(chosen)
    scope = Scope(job_ids=job_ids, build=request.build, publish=request.publish)
    stages.build(night, scope)
    if scope.publish:
        stages.publish(night, scope)
        stages.report(night)
        stages.deliver(night, scope)
        stages.tidy(night)
    return night.result(chosen)


def _further_run(store: Store, config: Config, request: RunRequest) -> Plan | None:
    """The plan of a commit run or a release run. Nothing is added to one that is frozen."""
    run_id, dry_run = request.run_id, request.dry_run
    if request.release:
        return releases.of_release(store, config, request.release, dry_run=dry_run)
    if request.commit:
        day = run_id.day if run_id else now().date()
        if day > now().date():
            raise UsageError(f"--date {day} lies in the future")
        return commits.of_commit(store, config, request.commit, day, dry_run=dry_run)
    if not run_id or not run_id.serial:
        return None
    if not (plan := nights.read_plan(store, run_id)):
        raise UsageError(f"there is no run {run_id} to take up")
    require_frozen_from(plan, parse_refs(config, request.refs))
    return None if run_id.is_nightly else plan


def _open(coordinator: Coordinator, plan: Plan, only: set[str] | None) -> OpenNight:
    store, run_id = coordinator.store, plan.night
    night = OpenNight(
        coordinator=coordinator,
        plan=plan,
        ledger=Ledger(store, run_id, only),
        past=Past(store, run_id, only),
    )
    night.ledger.refresh()
    log.info("working on", run=str(run_id), jobs=len(plan.jobs))
    advice.warn_of_failures(night.view())
    return night


def _freeze(coordinator: Coordinator, config: Config, request: RunRequest) -> OpenNight:
    store, matrix = coordinator.store, expand(config)
    if request.again:
        purposes.require_further_versions(config)
        run_id = run_ids.further_night(store, request.run_id.day if request.run_id else None)
    else:
        run_id = request.run_id or run_ids.night_to_run(store)
    stored = nights.read_plan(store, run_id)
    confirm = None if stored or request.dry_run else request.confirm
    run_ids.check_date(store, run_id, is_new=not stored, force=request.force, confirm=confirm)
    # A wrong selector is refused before anything is fetched or written.
    select(request.only, {*matrix.cells, *(job.id for job in (stored.jobs if stored else ()))})

    past, refs = Past(store, run_id), parse_refs(config, request.refs)
    planner = Planner(
        config=at_refs(config, refs),
        matrix=matrix,
        reader=SourceReader(store=store, night=run_id, dry_run=request.dry_run),
        past=past,
        force=request.force,
        chosen=frozenset(refs),
    )
    if stored:
        require_frozen_from(stored, refs)
    plan = _plan(planner, stored, request)
    require_frozen_from(plan, refs)  # another run may have frozen it meanwhile
    only = _watched(plan, request) if stored and _is_frozen(stored, request.only) else None
    past = Past(store, run_id, only) if only else past
    night = OpenNight(
        coordinator=coordinator, plan=plan, ledger=Ledger(store, run_id, only), past=past
    )
    night.ledger.refresh()
    _announce(night, planner, config, stored, request)
    # While any recipe can go on, the others' errors are only the reasons of their jobs.
    if request.dry_run or all(recipe.error for recipe in plan.recipes.values()):
        night.errors += planner.errors.values()
    return night


def _announce(
    night: OpenNight, planner: Planner, config: Config, stored: Plan | None, request: RunRequest
) -> None:
    view = night.view()
    facts = {"night": str(view.plan.night), "jobs": len(view.plan.jobs)}
    log.info("taking up the night" if stored else "planned", **facts)
    for note in view.plan.notes:
        log.warning(note)
    if not stored:
        advice.warn_of_higher_versions(night.plan, night.coordinator.catalogs.listings(view))
        return
    advice.warn_of_edits(view, config, planner.matrix)
    advice.warn_of_failures(view)
    if request.force:
        log.warning("--force has no effect on what is already frozen; use `nightwheel rebuild`")
    if not request.only:
        advice.warn_of_new_source(config, stored, replace(planner.reader, dry_run=True))


def _plan(planner: Planner, stored: Plan | None, request: RunRequest) -> Plan:
    if request.dry_run:
        return planner.extend(stored)
    if stored is None:
        planner.check_sources()
        require_conditional_writes(planner.reader.store)
    elif request.hosted_job and _is_frozen(stored, request.only):
        return stored
    return planner.freeze()


def _watched(plan: Plan, request: RunRequest) -> set[str] | None:
    """The jobs whose records a job of hosted CI goes by. Any other run watches all."""
    if not request.hosted_job or request.dry_run or request.plan_only:
        return None
    graph = Graph(plan.jobs)
    own = graph.with_needs(select(request.only, graph.jobs))
    return set(graph.with_needs([*own, *(need for job in own for need in graph.awaits(job))]))


def _is_frozen(plan: Plan, selectors: Sequence[str]) -> bool:
    frozen = [job.id for job in plan.jobs if not plan.recipes[job.recipe].error]
    return all(any(map(Selector.parse(text).matches, frozen)) for text in selectors)


def _mark_reused(night: OpenNight) -> None:
    def keep(project: str, filenames: Collection[str]) -> dict[str, File]:
        plan = night.plan
        jobs = [job for job in plan.jobs if job.project == project]
        versions = {job.public_version for job in jobs}
        try:
            return nightly.keep(
                night.store, project, filenames, plan.night, versions, plan.channel, jobs
            )
        except FormatError as error:
            night.note(error)
            variants = (str(j.target.variant) for j in night.plan.jobs if j.project == project)
            shown = catalog_shown(night.store, project, variants).files
            return {file.filename: file for file in shown if file.yanked}

    ledger = night.ledger
    found = reuse.reusable(ledger.view(night.plan), night.past, keep, ledger.only)
    for job_id, made in found.items():
        ledger.change(job_id, partial(transitions.reuse, made=made), blindly=True)


def _foreseen(night: OpenNight) -> Night:
    def listed(project: str, _: Collection[str]) -> dict[str, File]:
        return lookup.listed_files(night.store, project)

    reused = {
        job_id: JobRecord(id=job_id, night=night.plan.night, state="reused", made=made)
        for job_id, made in reuse.reusable(night.view(), night.past, listed).items()
    }
    return Night(night.plan, night.ledger.records() | reused)
