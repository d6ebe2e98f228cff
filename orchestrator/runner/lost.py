"""The outcome of an attempt whose runner wrote none."""

from datetime import datetime

from orchestrator.model.attempt import Outcome
from orchestrator.model.base import now
from orchestrator.model.diagnosis import FailureKind
from orchestrator.triage.diagnose import known


def failure(kind: FailureKind, reason: str, started: datetime) -> Outcome:
    diagnosis = known(kind, reason)
    return Outcome(
        state="failed", reason=reason, diagnosis=diagnosis, started=started, finished=now()
    )
