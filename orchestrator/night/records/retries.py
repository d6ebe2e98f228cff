"""Whether, when and how a failed attempt is repeated. The diagnosis decides."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from orchestrator.model.attempt import Outcome
from orchestrator.model.job import Job
from orchestrator.model.record import JobRecord
from orchestrator.model.site import RetrySettings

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


def spent(records: Iterable[JobRecord]) -> int:
    """The night's retries so far: failures that were followed by another attempt, unasked."""
    count = 0
    for record in records:
        asked = {rebuild.after for rebuild in record.rebuilds}
        followed = record.attempts if record.state == "pending" else record.attempts[:-1]
        count += sum(_failed(a.outcome) and a.number not in asked for a in followed)
    return count


def not_before(record: JobRecord, settings: RetrySettings) -> datetime | None:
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
