"""The names that programs may rely on. Everything else in the package is free to change."""

from orchestrator.check.api import (
    Answer,
    PackageAnswer,
    Question,
    RaisedPin,
    TargetAnswer,
    check,
)
from orchestrator.errors import NightwheelError, UnreachableError, UsageError
from orchestrator.model.accelerator import GpuArch
from orchestrator.model.finding import Diagnosis, Finding
from orchestrator.model.settings import VerifySettings
from orchestrator.model.target import Target
from orchestrator.triage.diagnose import diagnose
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.wheel import Report, verify_wheel

__all__ = [
    "Answer",
    "Diagnosis",
    "Expectations",
    "Finding",
    "GpuArch",
    "NightwheelError",
    "PackageAnswer",
    "Question",
    "RaisedPin",
    "Report",
    "Target",
    "TargetAnswer",
    "UnreachableError",
    "UsageError",
    "VerifySettings",
    "check",
    "diagnose",
    "verify_wheel",
]
