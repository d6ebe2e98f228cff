"""Every way in which a job record may change. No I/O.

Each function returns the new record, or None if the record is no longer in a state that allows
the change; so each may safely be applied again to its own result.
"""

from typing import Literal

from orchestrator.model.attempt import Outcome, Wheel
from orchestrator.model.base import now
from orchestrator.model.finding import Finding
from orchestrator.model.job import Job
from orchestrator.model.record import (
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

#: The states in which a job can end without an attempt.
Unbuilt = Literal["failed", "blocked", "unroutable"]


def is_waiting(record: JobRecord) -> bool:
    """Whether no build has been judged, so that any run that is able to may start one."""
    never_tried = record.state == "failed" and not record.attempts and not record.damaged
    return never_tried or record.state in ("pending", "blocked", "unroutable")


def is_untouched(record: JobRecord) -> bool:
    """Whether nobody has built the job, or asked for it again."""
    return is_waiting(record) and not record.attempts and not record.rebuilds


def is_undelivered(record: JobRecord) -> bool:
    """Whether the `after-publish` command has yet to get the job's wheel."""
    return record.state == "published" and not record.delivered


def claim(record: JobRecord, attempt: Attempt, lease: Lease) -> JobRecord | None:
    """Open the next attempt."""
    if not is_waiting(record) or attempt.number != len(record.attempts) + 1:
        return None
    attempts = (*record.attempts, attempt)
    return record.replace(state="running", reason="", lease=lease, attempts=attempts)


def take_over(record: JobRecord, lease: Lease) -> JobRecord | None:
    """Take the lease of a running job whose owner has lost it, or is this process."""
    if record.state != "running" or (is_held(record) and not is_mine(record)):
        return None
    return record.replace(lease=lease)


def renew(record: JobRecord, lease: Lease | None) -> JobRecord | None:
    """Extend our lease. With None, give it up and leave the attempt for the next owner."""
    return record.replace(lease=lease) if record.state == "running" and is_mine(record) else None


def finish(record: JobRecord, number: int, outcome: Outcome, retry: bool) -> JobRecord | None:
    """Close the attempt with its outcome. Only the current one is accepted, from its owner."""
    if not is_mine(record) or not record.open_attempt or record.open_attempt.number != number:
        return None
    closed = _close(record, outcome)
    if outcome.state == "staged":
        return closed.replace(state="staged", reason="", made=outcome)
    if retry or outcome.state == "cancelled":
        return closed.replace(state="pending", reason=f"to be tried again: {outcome.reason}")
    return end(closed, outcome.state, outcome.reason)


def end(record: JobRecord, state: State, reason: str) -> JobRecord:
    """End the job without a new wheel. If it had a listed one, that stays."""
    if record.kept and not record.held_back:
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


def set_aside(record: JobRecord, state: Unbuilt, reason: str) -> JobRecord | None:
    """End a waiting job without an attempt."""
    return end(record, state, reason) if is_waiting(record) else None


def unblock(record: JobRecord) -> JobRecord | None:
    """Let a blocked job wait again, because none of its needs is broken any more."""
    return record.replace(state="pending", reason="") if record.state == "blocked" else None


def reuse(record: JobRecord, made: Outcome) -> JobRecord | None:
    """Give an untouched job the wheel of an earlier night."""
    return record.replace(state="reused", reason="", made=made) if is_untouched(record) else None


def publish(record: JobRecord, wheel: Wheel, findings: tuple[Finding, ...]) -> JobRecord | None:
    """Note that the index lists the staged wheel, with what it found."""
    if not _stages(record, wheel):
        return None
    assert record.made
    made = record.made.replace(findings=(*record.made.findings, *findings))
    return record.replace(state="published", made=made, kept=None, delivered=False)


def refuse(record: JobRecord, wheel: Wheel, state: State, reason: str) -> JobRecord | None:
    """Note that the index did not take the staged wheel. With state `pending` it is built again."""
    if not _stages(record, wheel):
        return None
    if state == "pending":
        return record.replace(state=state, reason=f"to be tried again: {reason}", made=None)
    return end(record, state, reason)


def begin_delivery(record: JobRecord, lease: Lease) -> JobRecord | None:
    """Take the lease for handing the wheel to `after-publish`."""
    return record.replace(lease=lease) if is_undelivered(record) and not is_held(record) else None


def end_delivery(record: JobRecord, done: bool) -> JobRecord | None:
    """Give that lease back, and note whether the command had the wheel."""
    mine = record.state == "published" and is_mine(record)
    return record.replace(lease=None, delivered=done) if mine else None


def cancel(record: JobRecord, action: Action) -> JobRecord | None:
    """End a pending or running job at somebody's request."""
    if record.state not in ("pending", "running"):
        return None
    reason = f"cancelled by {action.by}" + (f": {action.reason}" if action.reason else "")
    return end(interrupt(record, reason).replace(cancel=action), "cancelled", reason)


def request_rebuild(record: JobRecord, job: Job, action: Action) -> JobRecord | None:
    """Make the job pending again, as `job`. An attempt under way is ended."""
    if any((earlier.by, earlier.at) == (action.by, action.at) for earlier in record.rebuilds):
        return None
    rebuild = Rebuild(
        **action.model_dump(), after=len(record.attempts), was=record.state, respin=record.respin
    )
    return interrupt(record, f"replaced by a rebuild from {action.by}").replace(
        state="pending",
        reason="",
        failed_rebuild="",
        lease=None,
        job=job,
        source=record.source if record.held_back else None,
        made=None,
        kept=_kept(record),
        rebuilds=(*record.rebuilds, rebuild),
        cancel=None,
    )


def _kept(record: JobRecord) -> Kept | None:
    if record.made and record.state in LISTED:
        return Kept(
            state=record.state, made=record.made, job=record.job, delivered=record.delivered
        )
    return record.kept


def _stages(record: JobRecord, wheel: Wheel) -> bool:
    return record.state == "staged" and record.wheel == wheel


def interrupt(record: JobRecord, reason: str) -> JobRecord:
    """Close the attempt under way, if there is one, as cancelled."""
    if not record.open_attempt:
        return record
    started = record.open_attempt.claimed
    return _close(
        record, Outcome(state="cancelled", reason=reason, started=started, finished=now())
    )


def _close(record: JobRecord, outcome: Outcome) -> JobRecord:
    *earlier, last = record.attempts
    return record.replace(lease=None, attempts=(*earlier, last.replace(outcome=outcome)))
