"""Stop work from outside the process that does it: `cancel` ends jobs, `discard` a whole run."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial

from orchestrator.config.load import Config
from orchestrator.errors import RefusedError, UnreachableError, UsageError
from orchestrator.index import changes
from orchestrator.index.conditions import read_listings
from orchestrator.model.base import now
from orchestrator.model.plan import Skipped
from orchestrator.model.record import BROKEN, BUILT, Action, JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select
from orchestrator.plan.sites import under_frozen_names
from orchestrator.runs import revisions, run_ids
from orchestrator.runs.coordinator import Coordinator, OpenRun, RunResult
from orchestrator.runs.records import leases, transitions
from orchestrator.runs.scheduling.routing import Router
from orchestrator.store import layout, runs
from orchestrator.store.attempts import prefixes_of_tests
from orchestrator.store.base import delete_below
from orchestrator.system.environment import who
from orchestrator.text.logs import log
from orchestrator.text.words import some


def cancel(
    coordinator: Coordinator,
    run_id: RunId | None,
    selectors: Sequence[str],
    reason: str,
    config: Config | None,
) -> RunResult:
    """Stop jobs. Only their records change; their coordinator sees that, and ends the builds.

    Jobs that are named, have no wheel, and whose recipe is gone from `config` leave the run.
    """
    plan = run_ids.read_run(coordinator.store, run_id).plan
    run = coordinator.open(plan)
    revisions.follow(run)
    graph, ledger = run.graph, run.ledger
    named = dict.fromkeys(map(graph.serving_job, select(selectors, graph.jobs)))
    before = [ledger[job_id] for job_id in named if not ledger[job_id].damaged]
    action = Action(by=who(), at=now(), reason=reason)
    # Dependents go first, or a run under way would record them as blocked.
    change = partial(transitions.cancel, action=action)
    stopped = [r.id for r in reversed(before) if ledger.change(r.id, change).cancel == action]
    abandon_attempts(coordinator, [record for record in before if record.id in stopped])
    revisions.decide(run)
    if selectors and config:
        recipes = under_frozen_names(config, plan).recipes
        gone = [
            j for j in named if graph.jobs[j].recipe not in recipes and ledger[j].state in BROKEN
        ]
        if gone:
            _drop(run, gone, reason)
        stopped += gone
    view = run.view()
    coordinator.reporter.update(view)
    return RunResult(view, graph.with_served(stopped), [], read_listings(coordinator.store, view))


def _drop(run: OpenRun, job_ids: list[str], reason: str) -> None:
    """Take jobs out of the plan. What waits for them goes too, unless it has a wheel."""
    unbuilt = run.graph.with_dependents(job_ids, lambda j: run.ledger[j].state not in BUILT)
    dropped = tuple(run.graph.with_served(unbuilt))
    why = "dropped with a recipe that is no longer in the recipes folder"
    skipped = tuple(Skipped(id=job_id, reason=why) for job_id in dropped)
    revision = revisions.new(reason).replace(dropped=dropped, skipped=skipped)
    revisions.add(run, lambda: revision)


def abandon_attempts(coordinator: Coordinator, records: Iterable[JobRecord]) -> None:
    """End the builds of attempts that were just closed, in case their coordinator is gone."""
    attempts = [record.open_attempt for record in records if record.open_attempt]
    devices = [name for name, pool in coordinator.pools.items() if pool.can.detaches]
    places = [(attempt.pool, attempt.staging) for attempt in attempts]
    for attempt in attempts if devices else ():
        tests = prefixes_of_tests(coordinator.store, attempt.staging)
        places += [(name, staging) for staging in tests for name in devices]
    with closing(Router(coordinator.pools, coordinator.store)) as router:
        for name, staging in places:
            try:
                if name not in router.down:
                    router.pool(name).abandon(staging)
            except UnreachableError as error:
                router.down[name] = error
                log.warning("builds may still be running", pool=name, why=str(error))


def discard(
    coordinator: Coordinator, run_id: RunId, reason: str, *, force: bool, dry_run: bool
) -> list[str]:
    """Take a run out of the index and the history, and return the files that leave the pages.

    After a kill, the same call finishes the work.
    """
    store = coordinator.store
    if not any(map(store.stat, (layout.plan(run_id), layout.discarding(run_id)))):
        raise UsageError(runs.no_such_run(store, run_id))
    keys = [entry.key for entry in store.list(layout.records(run_id))]
    records = runs.read_records(store, keys).values()
    if running := [record.id for record in records if leases.is_held(record)]:
        raise RefusedError(
            f"{run_id} is still at work on {some(running, 3)}; "
            f"`nightwheel cancel --date {run_id}` stops it"
        )
    plan = runs.unless_damaged(runs.read_plan, store, run_id)
    frozen_at = plan.frozen_at if plan else None
    files = changes.discard(store, run_id, frozen_at, reason, force=force, dry_run=dry_run)
    if not dry_run:
        store.put(layout.discarding(run_id), b"This run is being discarded.\n")
        abandon_attempts(coordinator, records)
        for prefix in (f"{layout.STAGING}{run_id}/", layout.records(run_id)):
            delete_below(store, prefix)
        for key in (layout.record_pack(run_id), layout.plan_copy(run_id), layout.plan(run_id)):
            store.delete(key)
        coordinator.reporter.forget(run_id)
        store.delete(layout.discarding(run_id))
    return files
