"""Stop jobs from outside the process that runs them."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import date
from functools import partial

from orchestrator.errors import UnreachableError
from orchestrator.identity import who
from orchestrator.logs import log
from orchestrator.model.base import now
from orchestrator.model.record import Action, JobRecord
from orchestrator.model.selector import select
from orchestrator.night import choice, respin, transitions
from orchestrator.night.build_logs import DEVICE_TESTS
from orchestrator.night.graph import Graph
from orchestrator.night.ledger import Ledger
from orchestrator.night.routing import Router
from orchestrator.night.run import Result
from orchestrator.night.shift import Means


def cancel(means: Means, day: date | None, selectors: Sequence[str], reason: str) -> Result:
    """The record changes at once; the job's coordinator sees that, and ends the build."""
    night = choice.existing(means.store, day)
    graph, ledger = Graph(night.plan.jobs), Ledger(means.store, night.plan.night)
    builders = dict.fromkeys(map(graph.builder, select(selectors, graph.jobs)))
    action = Action(by=who(), at=now(), reason=reason)
    ledger.refresh()
    before = [ledger[job_id] for job_id in builders]
    # Dependents go first, or a running night would record them as blocked.
    change = partial(transitions.cancel, action=action)
    stopped = [j for j in reversed(builders) if ledger.change(j, change).cancel == action]
    abandon_attempts(means, [record for record in before if record.id in stopped])
    respin.settle(ledger)
    means.reporter().update(ledger.view(night.plan))
    return Result(ledger.view(night.plan), graph.with_served(stopped))


def abandon_attempts(means: Means, records: Iterable[JobRecord]) -> None:
    """End the builds of attempts that were just closed, in case their coordinator is gone."""
    attempts = [record.open_attempt for record in records if record.open_attempt]
    devices = [name for name, pool in means.pools.items() if pool.engine == "temporal"]
    places = [(attempt.pool, attempt.staging) for attempt in attempts]
    places += [(name, attempt.staging + DEVICE_TESTS) for attempt in attempts for name in devices]
    with closing(Router(means.pools, means.store)) as router:
        for name, staging in places:
            try:
                if name not in router.down and (pool := router.named(name)):
                    pool.abandon(staging)
            except UnreachableError as error:
                router.down[name] = error
                log.warning("builds may still be running", pool=name, why=str(error))
