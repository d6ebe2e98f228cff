"""Every way in which a job record may change, and the rules for retries. No I/O.

Each transition returns the new record, or None if the record is no longer in a state that allows
the change; so each may safely be applied again to its own result.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Literal

from orchestrator.model.attempt import Outcome, Wheel
from orchestrator.model.finding import Finding
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan, Revision
from orchestrator.model.record import (
    BROKEN,
    Action,
    Attempt,
    JobRecord,
    Lease,
    Rebuild,
    State,
)
from orchestrator.model.site import RetrySettings
from orchestrator.runs.records.leases import is_held, is_mine

#: The states in which a job can end without an attempt.
Unbuilt = Literal["failed", "blocked", "unroutable"]


def is_waiting(record: JobRecord) -> bool:
    """Whether the job may be started: it is pending, or it ended without any build."""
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


def renew(record: JobRecord, lease: Lease | None, **news: object) -> JobRecord | None:
    """Extend our lease, with `news` of the attempt. With None, leave it for the next owner."""
    if record.state != "running" or not is_mine(record):
        return None
    *earlier, last = record.attempts
    return record.replace(lease=lease, attempts=(*earlier, last.replace(**news)))


def await_tests(record: JobRecord, pools: tuple[str, ...]) -> JobRecord | None:
    """Give up our lease, and leave the attempt to the jobs of these external pools."""
    return renew(record, None, awaits=pools, queued_on="")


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
    if record.replaces and not record.held_back:
        return record.replace(
            state=record.listed_state,
            reason="",
            failed_rebuild=f"the rebuild gave no wheel, so the old one stays: {reason or state}",
            made=record.replaces,
            replaces=None,
        )
    return record.replace(state=state, reason=reason, made=None)


def set_aside(record: JobRecord, state: Unbuilt, reason: str) -> JobRecord | None:
    """End a waiting job without an attempt."""
    return end(record, state, reason) if is_waiting(record) else None


def unblock(record: JobRecord) -> JobRecord | None:
    """Let a blocked job wait again, because none of its needs is broken any more."""
    return record.replace(state="pending", reason="") if record.state == "blocked" else None


def reuse(record: JobRecord, made: Outcome) -> JobRecord | None:
    """Give an untouched job the wheel of an earlier run."""
    return record.replace(state="reused", reason="", made=made) if is_untouched(record) else None


def publish(record: JobRecord, wheel: Wheel, findings: tuple[Finding, ...]) -> JobRecord | None:
    """Note that the index lists the staged wheel, with what it found."""
    if not _stages(record, wheel):
        return None
    assert record.made
    made = record.made
    made = made.replace(findings=(*made.findings, *findings)) if findings else made
    return record.replace(state="published", made=made, replaces=None, delivered=False)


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


def follow(record: JobRecord, plan: Plan) -> JobRecord | None:
    """Take up each revision that asks for the job, and each verdict that it waits for."""
    new = record
    for revision in plan.revisions:
        if record.id in revision.asks and not new.rebuild_for(revision.id):
            new = _asked(new, revision)
        asked = new.rebuild_for(revision.decides) if revision.decides else None
        if asked and asked.verdict == "awaited":
            new = _decided(new, asked, revision)
    return None if new is record else new


def past_rebuilds(job_id: str, plan: Plan) -> tuple[Rebuild, ...]:
    """The notes for a record that is made anew, so that it does not follow old revisions again."""
    followed = follow(JobRecord(id=job_id, night=plan.night), plan)
    return tuple(r for r in followed.rebuilds if r.verdict != "awaited") if followed else ()


def _asked(record: JobRecord, revision: Revision) -> JobRecord:
    """The job is pending again, and an attempt under way is ended."""
    rebuild = Rebuild(
        **dict(revision.request),
        revision=revision.id,
        after=len(record.attempts),
        was=record.state,
        ref=next((source.followed.ref for source in revision.sources.values()), None),
        verdict="awaited" if revision.sources else None,
    )
    return interrupt(record, f"replaced by a rebuild from {rebuild.by}").replace(
        state="pending",
        reason="",
        failed_rebuild="",
        lease=None,
        made=None,
        replaces=record.listed,
        rebuilds=(*record.rebuilds, rebuild),
        cancel=None,
    )


def _decided(record: JobRecord, asked: Rebuild, verdict: Revision) -> JobRecord:
    """After a switch, a staged wheel may be listed. After a refusal, the job is as it was."""
    noted = asked.replace(verdict="refused" if verdict.refusal else "switched")
    free = record.replace(rebuilds=tuple(noted if r is asked else r for r in record.rebuilds))
    if not verdict.refusal:
        return end(free, free.state, free.reason) if free.state in BROKEN else free
    reason = str(verdict.refusal)
    free = interrupt(free, reason).replace(made=None)
    if free.replaces or asked.was in BROKEN:
        return end(free, "failed" if free.replaces else asked.was, reason)
    if asked.was == "staged":
        return free.replace(state="staged", reason="", made=free.attempts[asked.after - 1].outcome)
    return free.replace(state="pending", reason="")


def _stages(record: JobRecord, wheel: Wheel) -> bool:
    return record.state == "staged" and record.wheel == wheel


def interrupt(record: JobRecord, reason: str) -> JobRecord:
    """Close the attempt under way, if there is one, as cancelled."""
    if not record.open_attempt:
        return record
    return _close(record, Outcome.unbuilt("cancelled", reason, record.open_attempt.claimed))


def _close(record: JobRecord, outcome: Outcome) -> JobRecord:
    *earlier, last = record.attempts
    closed = last.replace(outcome=outcome, awaits=(), queued_on="")
    return record.replace(lease=None, attempts=(*earlier, closed))


_LONGEST_WAIT = 600


def deserves_retry(job: Job, record: JobRecord, outcome: Outcome, settings: RetrySettings) -> bool:
    """Whether the record's open attempt, which ends with `outcome`, is followed by another."""
    if outcome.state != "failed" or not outcome.diagnosis:
        return False
    earlier = [failure.diagnosis for failure in _failures(record) if failure.diagnosis]
    alike = sum(diagnosis.kind == outcome.diagnosis.kind for diagnosis in earlier)
    if outcome.diagnosis.kind == "out-of-memory":
        return not alike
    if outcome.diagnosis.kind == "test":
        return alike < job.settings.test.retries
    tried = 1 + sum(diagnosis.transient for diagnosis in earlier)
    return outcome.diagnosis.transient and tried < settings.attempts


def retries_spent(records: Iterable[JobRecord]) -> int:
    """The night's retries so far: failures that were followed by another attempt, unasked."""
    count = 0
    for record in records:
        asked = {rebuild.after for rebuild in record.rebuilds}
        followed = record.attempts if record.state == "pending" else record.attempts[:-1]
        count += sum(_failed(a.outcome) and a.number not in asked for a in followed)
    return count


def next_attempt_due(record: JobRecord, settings: RetrySettings) -> datetime | None:
    """When the job's next attempt may begin; None for at once."""
    failures, last = _failures(record), record.last_outcome
    if (
        not failures
        or not record.updated
        or not (last and last.diagnosis and last.diagnosis.transient)
    ):
        return None
    seconds = min(settings.backoff * 4 ** (len(failures) - 1), max(_LONGEST_WAIT, settings.backoff))
    return record.updated + timedelta(seconds=seconds)


def reduced_cores(record: JobRecord) -> int | None:
    """Half the compile jobs, once an attempt has run out of memory."""
    for failure in _failures(record):
        if failure.diagnosis and failure.diagnosis.kind == "out-of-memory":
            return max(1, (failure.cores or 1) // 2)
    return None


def _failures(record: JobRecord) -> list[Outcome]:
    return [a.outcome for a in record.recent_attempts if a.outcome and _failed(a.outcome)]


def _failed(outcome: Outcome | None) -> bool:
    return outcome is not None and outcome.state == "failed"
