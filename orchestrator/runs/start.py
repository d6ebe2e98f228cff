"""`run`: freeze a run or take a frozen one up, and lead it through its stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from orchestrator.config.load import Config
from orchestrator.errors import UsageError
from orchestrator.index.conditions import read_listings
from orchestrator.model.base import now
from orchestrator.model.graph import reachable
from orchestrator.model.plan import Plan
from orchestrator.model.purposes import COMMIT, NIGHTLY, RELEASE, Purpose
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import Selector, select
from orchestrator.plan import purposes
from orchestrator.plan.matrix import expand
from orchestrator.plan.past import Past
from orchestrator.plan.planner import Planner
from orchestrator.plan.rechoose import wait_for_upstreams
from orchestrator.plan.requested import commits, releases
from orchestrator.plan.requested.releases import ReleaseRequest
from orchestrator.plan.reuse import require_rerun_versions
from orchestrator.plan.sites import require_same_site
from orchestrator.plan.sources.origins import at_refs, parse_refs, require_frozen_from
from orchestrator.plan.sources.reader import SourceReader
from orchestrator.runs import advice, reuse, revisions, run_ids, stages, upstreams
from orchestrator.runs.coordinator import Coordinator, OpenRun, RunResult, Scope
from orchestrator.runs.scheduling.graph import Graph
from orchestrator.store import runs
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
    pool: str | None = None
    adopt_store: bool = False
    confirm: Callable[[str], bool] | None = None
    again: bool = False
    commit: str | None = None
    release: ReleaseRequest | None = None

    @property
    def purpose(self) -> Purpose:
        """The purpose of the run that is asked for."""
        if self.release or self.commit:
            return RELEASE if self.release else COMMIT
        return self.run_id.purpose if self.run_id else NIGHTLY

    @property
    def follows_upstreams(self) -> bool:
        """Whether it may wait for upstreams, and choose them again."""
        return self.build and not (self.dry_run or self.hosted_job)


def start_run(coordinator: Coordinator, config: Config, request: RunRequest) -> RunResult:
    """Freeze a run or take it up, then build, publish, report and tidy."""
    if not request.adopt_store and not request.hosted_job:
        require_same_site(coordinator.store, config)
    started, plan = now(), _requested_run(coordinator.store, config, request)
    run = (
        _open(coordinator, plan, _watched(plan, request))
        if plan
        else _freeze(coordinator, config, request)
    )
    chosen = select(request.only, run.graph.jobs)
    chosen = _with_pins(run, chosen) if request.only and request.publish else chosen
    if request.dry_run:
        foreseen = reuse.foreseen(run)
        return RunResult(foreseen, chosen, run.errors, read_listings(coordinator.store, foreseen))
    run.persevere(revisions.follow, run)
    run.persevere(reuse.take_over, run)
    if request.follows_upstreams and run.plan.frozen_at < started:
        config = purposes.config_for(config, run.plan.night)
        run.persevere(upstreams.choose_again, run, config, chosen)
    if request.plan_only:
        coordinator.reporter.update(run.view())
        return run.result(chosen)

    scope = Scope(job_ids=chosen, build=request.build, publish=request.publish)
    stages.build(run, scope)
    if scope.publish:
        stages.publish(run, scope)
        stages.report(run)
        stages.deliver(run, scope)
        stages.tidy(run)
    return run.result(chosen)


def _with_pins(run: OpenRun, chosen: list[str]) -> list[str]:
    """The chosen jobs, and the jobs that their extras pin, without which they cannot be listed."""
    graph, pinned = run.graph, run.plan.pinned_jobs()

    def awaited(job_id: str) -> list[str]:
        return [other for job in graph.with_needs([job_id]) for one in pinned[job] for other in one]

    found = reachable(chosen, awaited)
    return [job_id for job_id in graph.jobs if job_id in found]


def _requested_run(store: Store, config: Config, request: RunRequest) -> Plan | None:
    """The plan of the commit run or release run that is asked for; None for a night."""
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
    if not (plan := runs.read_plan(store, run_id)):
        raise UsageError(f"there is no run {run_id} to take up")
    require_frozen_from(plan, parse_refs(config, request.refs))
    return None if run_id.purpose.plan_grows else plan


def _open(coordinator: Coordinator, plan: Plan, only: set[str] | None) -> OpenRun:
    run = coordinator.open(plan, only)
    log.info("working on", run=str(plan.night), jobs=len(plan.jobs))
    advice.warn_of_failures(run.view())
    return run


def _freeze(coordinator: Coordinator, config: Config, request: RunRequest) -> OpenRun:
    store = coordinator.store
    if request.again:
        require_rerun_versions(config)
        run_id = run_ids.rerun(store, request.run_id.day if request.run_id else None)
    else:
        run_id = request.run_id or run_ids.night_to_run(store)
    stored, past = runs.read_plan(store, run_id), Past(store, run_id)
    matrix = expand(config, stored.found_pythons if stored else past.found_pythons())
    confirm = None if stored or request.dry_run else request.confirm
    run_ids.check_date(store, run_id, is_new=not stored, force=request.force, confirm=confirm)
    # A wrong selector is refused before anything is fetched or written.
    select(request.only, {*matrix.cells, *(job.id for job in (stored.jobs if stored else ()))})

    refs = parse_refs(config, request.refs)
    if request.follows_upstreams:
        wait_for_upstreams(config, matrix, stored or Plan(night=run_id, frozen_at=now()), past)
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
    run = coordinator.open(plan, only)
    run.past = run.past if only else past  # planning has read the earlier runs already
    _announce(run, planner, config, stored, request)
    # While any recipe can go on, the others' errors are only the reasons of their jobs.
    if request.dry_run or all(recipe.error for recipe in plan.recipes.values()):
        run.errors += planner.errors.values()
    return run


def _announce(
    run: OpenRun, planner: Planner, config: Config, stored: Plan | None, request: RunRequest
) -> None:
    view = run.view()
    facts = {"night": str(view.plan.night), "jobs": len(view.plan.jobs)}
    log.info("taking up the night" if stored else "planned", **facts)
    for note in view.plan.notes:
        log.warning(note)
    if not stored:
        listings = read_listings(run.store, view)
        advice.warn_of_higher_versions(run.plan, listings, run.past)
        return
    advice.warn_of_edits(view, config, planner.matrix)
    advice.warn_of_failures(view)
    if request.force:
        log.warning("--force has no effect on what is already frozen; use `nightwheel rebuild`")
    if not request.only:
        reader = replace(planner.reader, dry_run=True)
        advice.warn_of_new_source(config, stored, stored.recipes, reader)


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
    """The jobs whose records a job of hosted CI reads. None, which means all, for any other run."""
    if not request.hosted_job or request.dry_run or request.plan_only:
        return None
    graph = Graph(plan.jobs)
    own = graph.with_needs(select(request.only, graph.jobs))
    return set(graph.with_needs([*own, *(need for job in own for need in graph.awaits(job))]))


def _is_frozen(plan: Plan, selectors: Sequence[str]) -> bool:
    frozen = [job.id for job in plan.jobs if not plan.recipes[job.recipe].error]
    return all(any(map(Selector.parse(text).matches, frozen)) for text in selectors)
