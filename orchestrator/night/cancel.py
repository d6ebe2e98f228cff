"""Stop jobs from outside the process that runs them."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial

from orchestrator.errors import UnreachableError
from orchestrator.model.base import now
from orchestrator.model.record import Action, JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select
from orchestrator.night import respin, run_ids
from orchestrator.night.coordinator import Coordinator, RunResult
from orchestrator.night.records import transitions
from orchestrator.night.records.build_logs import DEVICE_TESTS
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling.graph import Graph
from orchestrator.night.scheduling.routing import Router
from orchestrator.system.environment import who
from orchestrator.text.logs import log


def cancel(
    coordinator: Coordinator, run_id: RunId | None, selectors: Sequence[str], reason: str
) -> RunResult:
    """Stop jobs. Only their records change; their coordinator sees that, and ends the builds."""
    night = run_ids.read_night(coordinator.store, run_id)
    graph, ledger = Graph(night.plan.jobs), Ledger(coordinator.store, night.plan.night)
    serving = dict.fromkeys(map(graph.serving_job, select(selectors, graph.jobs)))
    action = Action(by=who(), at=now(), reason=reason)
    ledger.refresh()
    before = [ledger[job_id] for job_id in serving]
    # Dependents go first, or a running night would record them as blocked.
    change = partial(transitions.cancel, action=action)
    stopped = [j for j in reversed(serving) if ledger.change(j, change).cancel == action]
    abandon_attempts(coordinator, [record for record in before if record.id in stopped])
    respin.decide(ledger)
    coordinator.reporter.update(ledger.view(night.plan))
    return RunResult(ledger.view(night.plan), graph.with_served(stopped))


def abandon_attempts(coordinator: Coordinator, records: Iterable[JobRecord]) -> None:
    """End the builds of attempts that were just closed, in case their coordinator is gone."""
    attempts = [record.open_attempt for record in records if record.open_attempt]
    devices = [name for name, pool in coordinator.pools.items() if pool.can.has_workers]
    places = [(attempt.pool, attempt.staging) for attempt in attempts]
    places += [(name, attempt.staging + DEVICE_TESTS) for attempt in attempts for name in devices]
    with closing(Router(coordinator.pools, coordinator.store)) as router:
        for name, staging in places:
            try:
                if name not in router.down:
                    router.pool(name).abandon(staging)
            except UnreachableError as error:
                router.down[name] = error
                log.warning("builds may still be running", pool=name, why=str(error))
