"""Jobs outside any night: on the site's pools, with records of their own, and never published."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord
from orchestrator.night.cancel import abandon_attempts
from orchestrator.night.coordinator import Coordinator, OpenNight, Scope
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling.scheduler import schedule
from orchestrator.plan.past import Past
from orchestrator.plan.sources import scratch_folder
from orchestrator.store import documents, layout
from orchestrator.store.base import delete_below
from orchestrator.store.location import open_store


@contextmanager
def trial(
    coordinator: Coordinator,
    plan: Plan,
    job_ids: list[str],
    *,
    given: Iterable[JobRecord] = (),
    profile: str | None = None,
) -> Iterator[Night]:
    """Build the jobs, and yield the result. Its files last as long as the context.

    `given` are needs that are already built.
    """
    with scratch_folder() as scratch:
        ledger = Ledger(open_store(str(scratch)), plan.night)
        for record in given:
            documents.write(ledger.store, layout.record(plan.night, record.id), record)
        ledger.refresh()
        night = OpenNight(
            coordinator=coordinator,
            plan=plan,
            ledger=ledger,
            past=Past(None, plan.night),
            trial=f"trial-{uuid.uuid4().hex[:12]}",
            profile=profile,
        )
        try:
            schedule(night, Scope(job_ids=job_ids, publish=False))
            yield night.view()
        finally:
            _clear(coordinator, [ledger[job_id] for job_id in job_ids])


def _clear(coordinator: Coordinator, records: list[JobRecord]) -> None:
    abandon_attempts(coordinator, records)
    for attempt in (attempt for record in records for attempt in record.attempts):
        delete_below(coordinator.store, attempt.staging)
