"""The documents of a night, and how `fsck --repair` mends each kind."""

import time
from contextlib import suppress

from orchestrator.errors import FormatError
from orchestrator.index.fsck.problems import DocumentKind
from orchestrator.index.journal import read_catalog
from orchestrator.index.retention.housekeeping import SnapshotUses
from orchestrator.model.attempt import Assignment, Outcome
from orchestrator.model.base import now
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan
from orchestrator.model.record import Attempt, JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.report.alerts import AlertState
from orchestrator.report.dashboard.run_list import RunList
from orchestrator.report.history import HistoryStore, Sheet
from orchestrator.report.settings import RememberedSettings
from orchestrator.runs.records import transitions
from orchestrator.store import documents, layout, runs
from orchestrator.store.base import Store, delete_below
from orchestrator.store.record_packs import RecordPack


def _restore_plan(store: Store, key: str) -> None:
    """Restore a plan from its copy. With none, forget the run, or it might mix two sources."""
    run_id = _run_of(key)
    with suppress(documents.DamagedError):
        if copy := documents.read(store, layout.plan_copy(run_id), Plan):
            documents.write(store, key, copy)
            return
    for entry in list(store.list(layout.records(run_id))):
        documents.set_aside(store, entry.key)
    for prefix in (layout.records(run_id), f"{layout.STAGING}{run_id}/"):
        delete_below(store, prefix)
    store.delete(key)


def _copy_plan(store: Store, key: str) -> None:
    if plan := runs.read_plan(store, _run_of(key)):
        documents.write(store, key, plan)
    else:
        store.delete(key)


def _rebuild_record(store: Store, key: str) -> None:
    """Make a job's record anew from its attempts' outcomes, the revisions and the catalog."""
    run_id, job_id = runs.record_at(key)
    plan = runs.read_plan(store, run_id)
    job = next((job for job in plan.jobs if job.id == job_id), None) if plan else None
    if not plan or not job:
        store.delete(key)
        return
    attempts = _attempts(store, run_id, job_id)
    # More writes than any that a running coordinator has seen.
    record = JobRecord(
        id=job_id, night=run_id, attempts=attempts, writes=int(time.time()), updated=now()
    )
    record = record.replace(rebuilds=transitions.past_rebuilds(job_id, plan))
    hashes = {file.sha256 for file in read_catalog(store, job.project).files}
    outcomes = [attempt.outcome for attempt in attempts if attempt.outcome]
    listed = [outcome for outcome in outcomes if outcome.wheel and outcome.wheel.sha256 in hashes]
    if listed:
        record = record.replace(state="published", made=listed[-1])
    elif outcomes and (last := outcomes[-1]).state != "cancelled":
        # Separate tests may be still to come, so the next run takes it from here.
        if last.state == "staged":
            unfinished = (*attempts[:-1], attempts[-1].replace(outcome=None))
            record = record.replace(state="running", attempts=unfinished)
        else:
            record = record.replace(state=last.state, reason=last.reason)
    elif not attempts and (made := _reused(store, plan, job, hashes)):
        record = record.replace(state="reused", made=made)
    documents.write(store, key, record)


def _reused(store: Store, plan: Plan, job: Job, hashes: set[str]) -> Outcome | None:
    earlier = plan.recipes[job.recipe].reused_from
    keys = [layout.record(earlier, job.id)] if earlier else []
    made = (record.made for record in runs.read_records(store, keys).values())
    return next(
        (each for each in made if each and each.wheel and each.wheel.sha256 in hashes), None
    )


def _attempts(store: Store, run_id: RunId, job_id: str) -> tuple[Attempt, ...]:
    prefix = f"{layout.STAGING}{run_id}/{job_id}/"
    names = {entry.key.removeprefix(prefix).partition("/")[0] for entry in store.list(prefix)}
    found = []
    for number in range(1, max(map(int, filter(str.isdecimal, names)), default=0) + 1):
        staging = layout.staging(run_id, job_id, number)
        outcome = _outcome(store, staging)
        build_number = outcome.wheel.build_number if outcome.wheel else 0
        found.append(
            Attempt(
                number=number,
                build_number=build_number,
                pool="unknown",
                staging=staging,
                claimed=outcome.started,
                outcome=outcome,
            )
        )
    return tuple(found)


def _outcome(store: Store, staging: str) -> Outcome:
    """The attempt's own outcome. Whether an unlisted wheel counts is left to the next run."""
    found = documents.read(store, staging + layout.OUTCOME, Outcome)
    return found or Outcome.unbuilt("cancelled", "its outcome is lost")


def _rebuild_sheet(store: Store, key: str) -> None:
    store.delete(key)
    with suppress(FormatError):
        if run := runs.read_run(store, _run_of(key)):
            HistoryStore(store).record(run)


def _run_of(key: str) -> RunId:
    return RunId.parse(key.rpartition("/")[2].removesuffix(".json"))


#: In the order of repair: each may rely on those before it.
NIGHT_KINDS = (
    DocumentKind(f"{layout.PLANS}*.json", Plan, _restore_plan),
    DocumentKind(f"{layout.COMMIT_PLANS}*.json", Plan, _restore_plan),
    DocumentKind(f"{layout.PLAN_COPIES}*.json", Plan, _copy_plan),
    DocumentKind(f"{layout.STAGING}*/{layout.OUTCOME}", Outcome),
    DocumentKind(f"{layout.STAGING}*/{layout.ASSIGNMENT}", Assignment),
    DocumentKind(f"{layout.RECORDS}*.json", JobRecord, _rebuild_record),
    DocumentKind(f"{layout.RECORD_PACKS}*.json", RecordPack),
    DocumentKind(f"{layout.HISTORY}*.json", Sheet, _rebuild_sheet),
    DocumentKind(layout.ALERTS, AlertState),
    DocumentKind(layout.SETTINGS, RememberedSettings),
    DocumentKind(layout.RUN_LIST, RunList),
    DocumentKind(layout.SNAPSHOT_USES, SnapshotUses),
)
