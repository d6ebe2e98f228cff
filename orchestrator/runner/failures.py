"""Turn whatever ended an attempt into the state, reason and diagnosis of its outcome."""

import errno
import traceback
from dataclasses import replace
from datetime import datetime
from typing import Any

from orchestrator.errors import NightwheelError, RefusedError, UnreachableError, UsageError
from orchestrator.model.attempt import Outcome
from orchestrator.model.base import now
from orchestrator.model.diagnosis import Diagnosis, FailureKind
from orchestrator.runner.workbench import StopError, Workbench
from orchestrator.text.words import shortened
from orchestrator.triage.diagnose import diagnose, known

#: What an outcome keeps of a reason.
LONGEST_REASON = 400


def ending(bench: Workbench, error: Exception) -> dict[str, Any]:
    """The state, reason and diagnosis of an attempt that an error has ended."""
    stop = error if isinstance(error, StopError) else _as_stop(error)
    if not isinstance(error, StopError | NightwheelError | OSError):
        bench.journal.say("".join(traceback.format_exception(error)).rstrip())
    reason, diagnosis = _one_line(bench.journal.mask(stop.reason)), None
    if stop.state == "rejected":
        diagnosis = _of_rejection(bench, reason)
    elif stop.kind:
        diagnosis = known(stop.kind, reason, bench.journal.path)
    elif stop.state == "failed":
        step, rules = bench.current_step, bench.assignment.triage_rules
        diagnosis = diagnose(bench.journal.path, rules=rules, step=step)
        reason = _one_line(f"{step} failed: {diagnosis.cause or reason}")
    bench.journal.say(f"{stop.state}: {reason}")
    return {"state": stop.state, "reason": reason, "diagnosis": diagnosis}


def before_start(error: Exception) -> dict[str, Any]:
    """The state, reason and diagnosis of an attempt that could not start.

    There is no folder, and so no log.
    """
    reason = _one_line(f"the runner could not start the attempt: {error}")
    return {"state": "failed", "reason": reason, "diagnosis": known(_kind(error), reason)}


def _as_stop(error: Exception) -> StopError:
    described = str(error) if isinstance(error, NightwheelError | OSError) else repr(error)
    return StopError(f"the runner could not go on: {described}", _kind(error))


def _kind(error: Exception) -> FailureKind:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "disk-full"
    if isinstance(error, UnreachableError):
        return "network"
    passing = isinstance(error, OSError | NightwheelError)
    return "runner" if passing and not isinstance(error, UsageError | RefusedError) else "unknown"


def _of_rejection(bench: Workbench, reason: str) -> Diagnosis:
    """A wheel may be wrong because its build went on after a compiler's error."""
    passed_over = diagnose(bench.journal.path, rules=bench.assignment.triage_rules)
    if passed_over.kind in ("compile", "link") and any(
        finding.rule == "target" for finding in bench.notes.findings
    ):
        return passed_over
    diagnosis = known("unknown", reason, bench.journal.path)
    fixes = (f.fix for f in bench.notes.findings if f.severity == "error" and f.fix)
    return replace(diagnosis, hint=next(fixes, "The build made the wrong wheel; see the reason."))


def _one_line(text: str) -> str:
    return shortened(" ".join(text.split()), LONGEST_REASON)


def failure(kind: FailureKind, reason: str, started: datetime) -> Outcome:
    """The outcome of an attempt that failed for a known reason, outside any runner."""
    diagnosis = known(kind, reason)
    return Outcome(
        state="failed", reason=reason, diagnosis=diagnosis, started=started, finished=now()
    )
