"""Plans and job records in a store."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from orchestrator.model.plan import Plan, Run
from orchestrator.model.purposes import NIGHTLY, Purpose
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout, record_packs
from orchestrator.store.base import Entry, Store, in_parallel
from orchestrator.text.logs import log
from orchestrator.text.words import some

T = TypeVar("T")


def run_ids(store: Store, purpose: Purpose | None = NIGHTLY) -> list[RunId]:
    """The runs of that purpose, or with None of any, that have a plan. Oldest first."""
    apart = [layout.COMMIT_PLANS] if not purpose or purpose.is_frequent else []
    return [run for run in listed(store, layout.PLANS, *apart) if purpose in (None, run.purpose)]


def no_such_run(store: Store, run_id: RunId) -> str:
    """Says that there is no such run, and which there are."""
    known = run_ids(store, None)[::-1]
    if same_day := [run for run in known if run.day == run_id.day]:
        return (
            f"there is no run {run_id}; that day has {some(same_day, 3)}, so give the id as --date"
        )
    return f"no night ran on {run_id}; the newest are {some(known, 3) or 'none'}"


def recent_run_ids(store: Store) -> list[RunId]:
    """Every night and release, and the commit runs of the last day that has any. Oldest first."""
    return list(listed(store, layout.PLANS, *sorted(store.children(layout.COMMIT_PLANS))[-1:]))


def commit_runs(store: Store, commit: str) -> list[RunId]:
    """The runs that were about to be frozen for a commit, newest first. Plans confirm it."""
    return list(listed(store, f"{layout.COMMITS}{commit}/"))[::-1]


def listed(store: Store, *prefixes: str) -> dict[RunId, Entry]:
    """The keys below these prefixes that are named after a run, oldest first."""
    found = {}
    for entry in (entry for prefix in prefixes for entry in store.list(prefix)):
        with suppress(ValueError):
            found[RunId.parse(entry.key.rpartition("/")[2].removesuffix(".json"))] = entry
    return dict(sorted(found.items()))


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
    found = in_parallel(lambda key: _record(key, partial(documents.read, store, key)), keys)
    return {record.id: record for record in found if record}


def read_listed_records(
    store: Store, night: RunId, listed: Sequence[Entry]
) -> dict[str, JobRecord]:
    """Like `read_records`, with no request for those that the cache or the run's pack has."""

    def read(entry: Entry) -> JobRecord | None:
        return _record(entry.key, partial(documents.read_listed, store, entry))

    record_packs.unpack(store, night, listed)
    known = {entry: documents.recall(store, entry, JobRecord) for entry in listed}
    found = [*known.values(), *in_parallel(read, [each for each in listed if not known[each]])]
    return {record.id: record for record in found if record}


def _record(key: str, read: Callable[[type[JobRecord]], JobRecord | None]) -> JobRecord | None:
    try:
        return read(JobRecord)
    except documents.DamagedError as error:
        night, job_id = record_at(key)
        return JobRecord(id=job_id, night=night, state="failed", reason=str(error), damaged=True)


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


def read_run(store: Store, night: RunId) -> Run | None:
    """A run's plan with its records, or None if it has no plan."""
    plan = read_plan(store, night)
    return with_records(store, plan) if plan else None


def with_records(store: Store, plan: Plan, only: Collection[str] | None = None) -> Run:
    """The plan's night, with its records as they are now, or `only` those of some jobs."""
    if only is not None:
        return Run(plan, read_records(store, [layout.record(plan.night, job) for job in only]))
    entries = list(store.list(layout.records(plan.night)))
    return Run(plan, read_listed_records(store, plan.night, entries))
