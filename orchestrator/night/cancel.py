"""Stop jobs from outside the process that runs them."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial

from orchestrator.config.load import Config
from orchestrator.errors import UnreachableError
from orchestrator.model.base import now
from orchestrator.model.plan import Plan, Skipped
from orchestrator.model.record import BROKEN, BUILT, Action, JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select
from orchestrator.night import respin, run_ids
from orchestrator.night.coordinator import Coordinator, RunResult
from orchestrator.night.records import transitions
from orchestrator.night.records.build_logs import prefixes_of_tests
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling.graph import Graph
from orchestrator.night.scheduling.routing import Router
from orchestrator.plan.sites import under_frozen_names
from orchestrator.store import nights
from orchestrator.system.environment import who
from orchestrator.text.logs import log


def cancel(
    coordinator: Coordinator,
    run_id: RunId | None,
    selectors: Sequence[str],
    reason: str,
    config: Config | None,
) -> RunResult:
    """Stop jobs. Only their records change; their coordinator sees that, and ends the builds.

    Jobs that are named, have no wheel, and whose recipe is gone from `config` leave the night.
    """
    night = run_ids.read_night(coordinator.store, run_id)
    graph, ledger = Graph(night.plan.jobs), Ledger(coordinator.store, night.plan.night)
    ledger.refresh()
    named = dict.fromkeys(map(graph.serving_job, select(selectors, graph.jobs)))
    before = [ledger[job_id] for job_id in named if not ledger[job_id].damaged]
    action = Action(by=who(), at=now(), reason=reason)
    # Dependents go first, or a running night would record them as blocked.
    change = partial(transitions.cancel, action=action)
    stopped = [r.id for r in reversed(before) if ledger.change(r.id, change).cancel == action]
    abandon_attempts(coordinator, [record for record in before if record.id in stopped])
    respin.decide(ledger)
    plan = night.plan
    if selectors and config:
        recipes = under_frozen_names(config, plan).recipes
        gone = [
            j for j in named if graph.jobs[j].recipe not in recipes and ledger[j].state in BROKEN
        ]
        plan = _drop(ledger, graph, gone, action) if gone else plan
        stopped += gone
    coordinator.reporter.update(ledger.view(plan))
    view = ledger.view(plan)
    return RunResult(view, graph.with_served(stopped), [], coordinator.catalogs.listings(view))


def _drop(ledger: Ledger, graph: Graph, job_ids: list[str], action: Action) -> Plan:
    """What waits for them goes too, unless it has a wheel."""
    unbuilt = graph.with_dependents(job_ids, lambda job_id: ledger[job_id].state not in BUILT)
    dropped = set(graph.with_served(unbuilt))
    reason = f"dropped by {action.by}, with a recipe that is no longer in the recipes folder"

    def without(plan: Plan | None) -> Plan | None:
        assert plan
        skipped = [Skipped(id=job.id, reason=reason) for job in plan.jobs if job.id in dropped]
        jobs = tuple(job for job in plan.jobs if job.id not in dropped)
        return plan.replace(jobs=jobs, skipped=(*plan.skipped, *skipped))

    plan = nights.update_plan(ledger.store, ledger.night, without)
    assert plan
    return plan


def abandon_attempts(coordinator: Coordinator, records: Iterable[JobRecord]) -> None:
    """End the builds of attempts that were just closed, in case their coordinator is gone."""
    attempts = [record.open_attempt for record in records if record.open_attempt]
    devices = [name for name, pool in coordinator.pools.items() if pool.can.has_workers]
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
