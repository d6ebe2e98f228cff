"""Plans and job records in a store."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import TypeVar

from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import Purpose, RunId
from orchestrator.store import documents, layout, record_packs
from orchestrator.store.base import Entry, Store, in_parallel
from orchestrator.text.logs import log

T = TypeVar("T")


def run_ids(store: Store, purpose: Purpose | None = "nightly") -> list[RunId]:
    """The runs of that purpose, or with None of any, that have a plan. Oldest first."""
    found = []
    for entry in store.list(layout.PLANS):
        with suppress(ValueError):
            found.append(RunId.parse(entry.key[len(layout.PLANS) :].removesuffix(".json")))
    return sorted(run_id for run_id in found if purpose in (None, run_id.purpose))


def commit_runs(store: Store) -> dict[str, list[RunId]]:
    """By commit, the runs that were about to be frozen for it, newest first. Plans confirm it."""
    found: dict[str, list[RunId]] = {}
    for entry in store.list(layout.COMMITS):
        run_id, _, commit = entry.key.removeprefix(layout.COMMITS).partition("/")
        with suppress(ValueError):
            found.setdefault(commit, []).append(RunId.parse(run_id))
    return {commit: sorted(each, reverse=True) for commit, each in found.items()}


def read_plan(store: Store, night: RunId) -> Plan | None:
    """A run's plan, or None if it has none."""
    return documents.read(store, layout.plan(night), Plan)


def update_plan(
    store: Store, night: RunId, change: Callable[[Plan | None], Plan | None]
) -> Plan | None:
    """Change a plan as `documents.update` does, and keep a copy from which `fsck` can restore it.

    A plan is the one document that nothing else can give again.
    """
    before: Plan | None = None

    def noting(stored: Plan | None) -> Plan | None:
        nonlocal before
        before = stored
        return change(stored)

    plan = documents.update(store, layout.plan(night), Plan, noting)
    if plan and plan is not before:
        documents.write(store, layout.plan_copy(night), plan)
    return plan


def read_records(store: Store, keys: list[str]) -> dict[str, JobRecord]:
    """The job records at these keys, by job id. A damaged one counts as a failed job."""

    def read(key: str) -> JobRecord | None:
        try:
            return documents.read(store, key, JobRecord)
        except documents.DamagedError as error:
            night, job_id = record_at(key)
            return JobRecord(
                id=job_id, night=night, state="failed", reason=str(error), damaged=True
            )

    return {record.id: record for record in in_parallel(read, keys) if record}


def read_listed_records(
    store: Store, night: RunId, listed: Sequence[Entry]
) -> dict[str, JobRecord]:
    """Like `read_records`, with no request for those that this process or the night's pack has."""
    record_packs.unpack(store, night, listed)
    known = {entry.key: documents.recall(store, entry, JobRecord) for entry in listed}
    read = read_records(store, [key for key, record in known.items() if not record])
    return {record.id: record for record in known.values() if record} | read


def record_at(key: str) -> tuple[RunId, str]:
    """The run and the job whose record lies at `key`."""
    night, _, name = key.removeprefix(layout.RECORDS).partition("/")
    return RunId.parse(night), name.removesuffix(".json")


def unless_damaged(read: Callable[[Store, RunId], T], store: Store, night: RunId) -> T | None:
    """What `read` gives of an earlier night; None, with a warning, if its plan is damaged."""
    try:
        return read(store, night)
    except documents.DamagedError as error:
        log.warning(f"passed over the night {night}", why=str(error))
        return None


def read_night(store: Store, night: RunId) -> Night | None:
    """A run's plan with its records, or None if it has no plan."""
    plan = read_plan(store, night)
    return with_records(store, plan) if plan else None


def with_records(store: Store, plan: Plan, only: Collection[str] | None = None) -> Night:
    """The plan's night, with its records as they are now, or `only` those of some jobs."""
    if only is not None:
        return Night(plan, read_records(store, [layout.record(plan.night, job) for job in only]))
    listed = list(store.list(layout.records(plan.night)))
    return Night(plan, read_listed_records(store, plan.night, listed))
