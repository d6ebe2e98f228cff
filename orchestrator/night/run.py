"""Plan a night or take it up; build, verify and publish; then keep house."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial

from orchestrator.config.load import Config
from orchestrator.errors import NightwheelError
from orchestrator.index.catalog import lookup
from orchestrator.index.publishing import nightly
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import Selector, select
from orchestrator.night import reuse, run_ids
from orchestrator.night.records import transitions
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling.graph import Graph
from orchestrator.night.shift import Coordinator, Shift, collecting
from orchestrator.plan.matrix import Matrix, expand
from orchestrator.plan.past import Past
from orchestrator.plan.planner import Planner
from orchestrator.plan.source_reader import SourceReader
from orchestrator.store import nights
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes
from orchestrator.text.logs import log


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    run_id: RunId | None = None
    only: Sequence[str] = ()
    force: bool = False
    dry_run: bool = False
    plan_only: bool = False
    build: bool = True
    publish: bool = True


@dataclass(frozen=True)
class RunResult:
    """`chosen` are the jobs asked for. `errors` did not stop the work, but must not go unseen."""

    night: Night
    chosen: list[str]
    errors: list[NightwheelError] = field(default_factory=list)


def run_night(coordinator: Coordinator, config: Config, request: RunRequest) -> RunResult:
    store, matrix = coordinator.store, expand(config)
    run_id = request.run_id or run_ids.night_to_run(store)
    run_ids.check_date(store, run_id, request.force)
    past, ledger = Past(store, run_id), Ledger(store, run_id)
    stored = nights.read_plan(store, run_id)
    # A wrong selector is refused before anything is fetched or written.
    select(request.only, {*matrix.cells, *(job.id for job in (stored.jobs if stored else ()))})
    reader = SourceReader(store=store, night=run_id, dry_run=request.dry_run)
    planner = Planner(config=config, matrix=matrix, reader=reader, past=past, force=request.force)
    plan = _plan(planner, stored, request)
    ledger.refresh()
    chosen = select(request.only, (job.id for job in plan.jobs))
    _announce(ledger.view(plan), matrix, frozen_before=stored is not None, force=request.force)
    errors = list(planner.errors.values())
    if request.dry_run:
        return RunResult(_foreseen(store, ledger.view(plan), past), chosen, errors)
    if not all(recipe.error for recipe in plan.recipes.values()):
        errors = []  # they are the reasons of some jobs, and the others go on
    _mark_reused(ledger, plan, past)
    if request.plan_only:
        coordinator.reporter().update(ledger.view(plan))
        return RunResult(ledger.view(plan), chosen, errors)
    shift = Shift(
        coordinator=coordinator,
        plan=plan,
        ledger=ledger,
        past=past,
        job_ids=Graph(plan.jobs).with_needs(chosen),
        build=request.build,
        publish=request.publish,
    )
    night, faults = shift.work()
    if request.publish:
        faults += collecting(
            shift.deliver, partial(_third_party, shift, night), partial(_prune, shift)
        )
    return RunResult(night, chosen, errors + faults)


def _plan(planner: Planner, stored: Plan | None, request: RunRequest) -> Plan:
    if request.dry_run:
        return planner.extend(stored)
    if stored is None:
        planner.check_sources()
        require_conditional_writes(planner.reader.store)
    elif request.only and not request.publish and _is_frozen(stored, request.only):
        # A job of hosted CI: it must not add its own machine's targets, nor retry others' sources.
        return stored
    return planner.freeze()


def _is_frozen(plan: Plan, selectors: Sequence[str]) -> bool:
    frozen = [job.id for job in plan.jobs if not plan.recipes[job.recipe].error]
    return all(any(map(Selector.parse(text).matches, frozen)) for text in selectors)


def _mark_reused(ledger: Ledger, plan: Plan, past: Past) -> None:
    keep = partial(nightly.keep, ledger.store, night=plan.night)
    for job_id, made in reuse.reusable(plan, ledger.records(), past, keep).items():
        ledger.change(job_id, partial(transitions.reuse, made=made))


def _foreseen(store: Store, night: Night, past: Past) -> Night:
    def live(project: str, _: Collection[str]) -> Collection[str]:
        return lookup.live_files(store, project)

    reused = {
        job_id: JobRecord(id=job_id, night=night.plan.night, state="reused", made=made)
        for job_id, made in reuse.reusable(night.plan, night.records, past, live).items()
    }
    return Night(night.plan, {**night.records, **reused})


def _announce(night: Night, matrix: Matrix, frozen_before: bool, force: bool) -> None:
    plan = night.plan
    log.info(
        "taking up the night" if frozen_before else "planned",
        night=str(plan.night),
        jobs=len(plan.jobs),
    )
    for note in plan.notes:
        log.warning(note)
    if not frozen_before:
        return
    edited = {
        job.recipe
        for job, _ in night
        if not job.served_by
        and (cell := matrix.cells.get(job.id))
        and cell.settings != job.settings
    }
    for recipe in sorted(edited):
        log.warning(
            f"settings were edited after the freeze; `nightwheel rebuild '{recipe}/*'` applies them"
        )
    if any(record.state in ("failed", "rejected", "cancelled") for _, record in night):
        log.warning(
            "failed jobs are not repeated; `nightwheel rebuild --failed` does that, "
            "and with --fresh-source it takes up a fix in the source"
        )
    if force:
        log.warning("--force has no effect on what is already frozen; use `nightwheel rebuild`")


def _third_party(shift: Shift, night: Night) -> None:
    if settings := shift.coordinator.site.third_party:
        from orchestrator.night.publishing import third_party

        third_party.refresh(shift.coordinator.store, settings, night)


def _prune(shift: Shift) -> None:
    if settings := shift.coordinator.site.retention:
        from orchestrator.index.retention import prune

        pruned = prune.prune(shift.coordinator.store, settings, today=shift.plan.night.day)
        if pruned.unlisted or pruned.deleted or pruned.cleared:
            log.info(
                "pruned",
                unlisted=len(pruned.unlisted),
                deleted=len(pruned.deleted),
                working_files=len(pruned.cleared),
            )
