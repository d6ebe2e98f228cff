"""Every way in which a job record may change. No I/O.

Each function returns the new record, or None if the record is no longer in a state that allows
the change; so each may safely be applied again to its own result.
"""

from typing import Literal

from orchestrator.model.attempt import Outcome, Wheel
from orchestrator.model.base import now
from orchestrator.model.finding import Finding
from orchestrator.model.job import Job, Source
from orchestrator.model.record import (
    BROKEN,
    LISTED,
    Action,
    Attempt,
    JobRecord,
    Kept,
    Lease,
    Rebuild,
    State,
)
from orchestrator.night.records.leases import is_held, is_mine


def is_waiting(record: JobRecord) -> bool:
    """No build has been judged, so any run that is able to may start one."""
    never_tried = record.state == "failed" and not record.attempts
    return never_tried or record.state in ("pending", "blocked", "unroutable")


def is_untouched(record: JobRecord) -> bool:
    return is_waiting(record) and not record.attempts and not record.rebuilds


def is_undelivered(record: JobRecord) -> bool:
    return record.state == "published" and not record.delivered


def claim(record: JobRecord, attempt: Attempt, lease: Lease) -> JobRecord | None:
    if not is_waiting(record) or attempt.number != len(record.attempts) + 1:
        return None
    attempts = (*record.attempts, attempt)
    return record.replace(state="running", reason="", lease=lease, attempts=attempts)


def take_over(record: JobRecord, lease: Lease) -> JobRecord | None:
    if record.state != "running" or is_held(record):
        return None
    return record.replace(lease=lease)


def renew(record: JobRecord, lease: Lease | None) -> JobRecord | None:
    """With None, give the lease up and leave the attempt for the next owner."""
    return record.replace(lease=lease) if record.state == "running" and is_mine(record) else None


def finish(record: JobRecord, number: int, outcome: Outcome, retry: bool) -> JobRecord | None:
    """Only the current attempt is accepted, and only from its owner."""
    if not is_mine(record) or not record.open_attempt or record.open_attempt.number != number:
        return None
    closed = _close(record, outcome)
    if outcome.state == "staged":
        return closed.replace(state="staged", reason="", made=outcome)
    if retry or outcome.state == "cancelled":
        return closed.replace(state="pending", reason=f"to be tried again: {outcome.reason}")
    return end(closed, outcome.state, outcome.reason)


def end(record: JobRecord, state: State, reason: str) -> JobRecord:
    """The job gets no new wheel. If it had a listed one, that stays."""
    if record.kept and not record.respin:
        return record.replace(
            state=record.kept.state,
            reason="",
            failed_rebuild=f"the rebuild ended {state}, and the earlier wheel stays: {reason}",
            made=record.kept.made,
            job=record.kept.job,
            delivered=record.kept.delivered,
            kept=None,
        )
    return record.replace(state=state, reason=reason, made=None)


def set_aside(
    record: JobRecord, state: Literal["failed", "blocked", "unroutable"], reason: str
) -> JobRecord | None:
    return end(record, state, reason) if is_waiting(record) else None


def unblock(record: JobRecord) -> JobRecord | None:
    return record.replace(state="pending", reason="") if record.state == "blocked" else None


def reuse(record: JobRecord, made: Outcome) -> JobRecord | None:
    return record.replace(state="reused", reason="", made=made) if is_untouched(record) else None


def publish(record: JobRecord, wheel: Wheel, findings: tuple[Finding, ...]) -> JobRecord | None:
    if not _stages(record, wheel):
        return None
    assert record.made
    made = record.made.replace(findings=(*record.made.findings, *findings))
    return record.replace(state="published", made=made, kept=None, delivered=False)


def refuse(record: JobRecord, wheel: Wheel, state: State, reason: str) -> JobRecord | None:
    """The index did not take the staged wheel. With state `pending` it is built again."""
    if not _stages(record, wheel):
        return None
    if state == "pending":
        return record.replace(state=state, reason=f"to be tried again: {reason}", made=None)
    return end(record, state, reason)


def begin_delivery(record: JobRecord, lease: Lease) -> JobRecord | None:
    return record.replace(lease=lease) if is_undelivered(record) and not is_held(record) else None


def end_delivery(record: JobRecord, done: bool) -> JobRecord | None:
    mine = record.state == "published" and is_mine(record)
    return record.replace(lease=None, delivered=done) if mine else None


def cancel(record: JobRecord, action: Action) -> JobRecord | None:
    if record.state not in ("pending", "running"):
        return None
    reason = f"cancelled by {action.by}" + (f": {action.reason}" if action.reason else "")
    return end(_interrupt(record, reason).replace(cancel=action), "cancelled", reason)


def request_rebuild(
    record: JobRecord,
    job: Job,
    action: Action,
    respin: tuple[str, str | None, Source | None] | None = None,
) -> JobRecord | None:
    """An attempt under way is ended. `respin` is its id, its ref, and this job's new source."""
    if any((earlier.by, earlier.at) == (action.by, action.at) for earlier in record.rebuilds):
        return None
    respin_id, ref, source = respin or (
        record.respin,
        None,
        record.source if record.respin else None,
    )
    rebuild = Rebuild(
        **action.model_dump(),
        after=len(record.attempts),
        was=record.state,
        ref=ref,
        respin=respin_id,
    )
    return _interrupt(record, f"replaced by a rebuild from {action.by}").replace(
        state="pending",
        reason="",
        failed_rebuild="",
        lease=None,
        job=job,
        source=source,
        respin=respin_id,
        made=None,
        kept=_kept(record),
        rebuilds=(*record.rebuilds, rebuild),
        cancel=None,
    )


def release(record: JobRecord, respin: str) -> JobRecord | None:
    """The respin switched: a staged wheel may be listed, and a failed job keeps its old one."""
    if record.respin != respin:
        return None
    free = record.replace(respin=None)
    if free.state in ("pending", "running", "staged"):
        return free
    return end(free, free.state, free.reason)


def withdraw(record: JobRecord, respin: str, reason: str) -> JobRecord | None:
    """The respin was abandoned: whatever it built is dropped, and the job is as it was."""
    if record.respin != respin:
        return None
    free = _interrupt(record, reason).replace(respin=None, source=None, made=None)
    asked = next(rebuild for rebuild in record.rebuilds if rebuild.respin == respin)
    if record.kept or asked.was in BROKEN:
        return end(free, "failed" if record.kept else asked.was, reason)
    if asked.was == "staged":
        return free.replace(
            state="staged", reason="", made=record.attempts[asked.after - 1].outcome
        )
    return free.replace(state="pending", reason="")


def _kept(record: JobRecord) -> Kept | None:
    if record.made and record.state in LISTED:
        return Kept(
            state=record.state, made=record.made, job=record.job, delivered=record.delivered
        )
    return record.kept


def _stages(record: JobRecord, wheel: Wheel) -> bool:
    return record.state == "staged" and record.wheel == wheel


def _interrupt(record: JobRecord, reason: str) -> JobRecord:
    if not record.open_attempt:
        return record
    started = record.open_attempt.claimed
    return _close(
        record, Outcome(state="cancelled", reason=reason, started=started, finished=now())
    )


def _close(record: JobRecord, outcome: Outcome) -> JobRecord:
    *earlier, last = record.attempts
    return record.replace(lease=None, attempts=(*earlier, last.replace(outcome=outcome)))
