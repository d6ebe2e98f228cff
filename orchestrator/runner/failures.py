"""Turn whatever ended an attempt into the state, reason and diagnosis of its outcome."""

import errno
import traceback
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any

from orchestrator.errors import NightwheelError, RefusedError, UnreachableError, UsageError
from orchestrator.model.attempt import Outcome
from orchestrator.model.finding import Diagnosis, FailureKind
from orchestrator.runner.workbench import StopError, Workbench
from orchestrator.text.words import shortened

#: What an outcome keeps of a reason.
LONGEST_REASON = 400


def _diagnose(bench: Workbench, step: str | None = None) -> Diagnosis:
    # Only a failure pays for compiling the patterns.
    from orchestrator.triage.diagnose import diagnose

    return diagnose(bench.log.path, rules=bench.assignment.triage_rules, step=step)


def _known(kind: FailureKind, reason: str, log: Path | None = None) -> Diagnosis:
    from orchestrator.triage.diagnose import known

    return known(kind, reason, log)


def ending(bench: Workbench, error: Exception) -> dict[str, Any]:
    """The state, reason and diagnosis of an attempt that an error has ended."""
    stop = error if isinstance(error, StopError) else _as_stop(error)
    if not isinstance(error, StopError | NightwheelError | OSError):
        bench.log.say("".join(traceback.format_exception(error)).rstrip())
    reason, diagnosis = _one_line(bench.log.mask(stop.reason)), None
    if stop.state == "rejected":
        diagnosis = _of_rejection(bench, reason)
    elif stop.kind:
        diagnosis = _known(stop.kind, reason, bench.log.path)
    elif stop.state == "failed":
        diagnosis = _diagnosed(bench, stop)
        reason = _one_line(f"{bench.current_step} failed: {diagnosis.cause or reason}")
    bench.log.say(f"{stop.state}: {reason}")
    return {"state": stop.state, "reason": reason, "diagnosis": diagnosis}


def cause(bench: Workbench, stop: StopError) -> str:
    """What went wrong, in one line and without the step's name."""
    found = None if stop.kind else _diagnosed(bench, stop).cause
    return _one_line(found or bench.log.mask(stop.reason))


def _diagnosed(bench: Workbench, stop: StopError) -> Diagnosis:
    if not stop.diagnosis:
        stop.diagnosis = _with_denial(bench, _diagnose(bench, bench.current_step), stop.output)
    return stop.diagnosis


def _with_denial(bench: Workbench, found: Diagnosis, output: str) -> Diagnosis:
    """The diagnosis of a command that the sandbox denied a path, unless it has another cause."""
    if not (denial := bench.sandbox.denial(output)):
        return found
    bench.warn(str(denial))
    if found.kind != "unknown" and denial.path not in found.excerpt:
        return found
    hint = "The sandbox denied a path. The pool's `sandbox-read` or `sandbox-write` can allow it."
    return replace(found, kind="toolchain", transient=False, cause=str(denial), hint=hint)


def before_start(error: Exception) -> dict[str, Any]:
    """The state, reason and diagnosis of an attempt that could not start.

    There is no folder, and so no log.
    """
    reason = _one_line(f"the runner could not start the attempt: {error}")
    return {"state": "failed", "reason": reason, "diagnosis": _known(_kind(error), reason)}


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
    """The diagnosis of a rejected wheel, whose build may have gone on after a compiler's error."""
    passed_over = _diagnose(bench)
    if passed_over.kind in ("compile", "link") and any(
        finding.rule == "target" for finding in bench.notes.findings
    ):
        return passed_over
    diagnosis = _known("unknown", reason, bench.log.path)
    fixes = (f.fix for f in bench.notes.findings if f.severity == "error" and f.fix)
    return replace(diagnosis, hint=next(fixes, "The build made the wrong wheel; see the reason."))


def _one_line(text: str) -> str:
    return shortened(" ".join(text.split()), LONGEST_REASON)


def failure(kind: FailureKind, reason: str, started: datetime) -> Outcome:
    """The outcome of an attempt that failed for a known reason, outside any runner."""
    return Outcome.unbuilt("failed", reason, started).replace(diagnosis=_known(kind, reason))
