"""Read plans and job records."""

from contextlib import suppress

from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout
from orchestrator.store.base import Store, in_parallel


def run_ids(store: Store) -> list[RunId]:
    """The runs that have a plan, oldest first."""
    found = []
    for entry in store.list(layout.PLANS):
        with suppress(ValueError):
            found.append(RunId.parse(entry.key[len(layout.PLANS) :].removesuffix(".json")))
    return sorted(found)


def read_plan(store: Store, night: RunId) -> Plan | None:
    """A run's plan, or None if it has none."""
    return documents.read(store, layout.plan(night), Plan)


def read_records(store: Store, keys: list[str]) -> dict[str, JobRecord]:
    """The job records at these keys, by job id. Missing ones are left out."""
    found = in_parallel(lambda key: documents.read(store, key, JobRecord), keys)
    return {record.id: record for record in found if record}


def read_night(store: Store, night: RunId) -> Night | None:
    """A run's plan with its records, or None if it has no plan."""
    plan = read_plan(store, night)
    if plan is None:
        return None
    keys = [entry.key for entry in store.list(layout.records(night))]
    return Night(plan, read_records(store, keys))
