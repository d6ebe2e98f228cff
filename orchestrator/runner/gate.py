"""Stamp a built wheel, and judge it against the job that asked for it."""

import platform
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from orchestrator.errors import RefusedError
from orchestrator.model.finding import Finding
from orchestrator.model.settings import VerifySettings
from orchestrator.runner.inputs import Input
from orchestrator.runner.stamp import stamp
from orchestrator.runner.workbench import StopError, Workbench
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.wheel import Report, verify_wheel


def stamped(bench: Workbench, wheel: Path, inputs: Sequence[Input]) -> Path:
    """A copy of a built wheel with the job's version, pins and build number."""
    try:
        result = stamp(
            wheel,
            bench.workspace.folder("stamped"),
            version=bench.job.version,
            pins={item.project: item.version for item in inputs if item.pinned},
            build_number=bench.assignment.build_number,
            profile=bench.assignment.profile,
        )
    except RefusedError as error:
        raise StopError(str(error), "unknown", "rejected") from None
    bench.warn(*result.warnings)
    bench.journal.say(f"{wheel.name} is now {result.path.name}")
    return result.path


def verified(bench: Workbench, wheel: Path, provided_libraries: Collection[str]) -> Report:
    """The report on a wheel that passes as the job's. Raises StopError for one that does not."""
    job = bench.job
    expectations = Expectations(
        target=job.target,
        project=job.project,
        version=job.version,
        kind=job.settings.build.kind,
        covers=job.covers,
        archs=job.settings.archs,
        settings=_with_floors(bench),
        provided_libraries=provided_libraries,
        last_size=bench.assignment.last_size,
    )
    report = verify_wheel(wheel, expectations)
    bench.notes.findings = tuple(report.findings)
    bench.notes.gpu_archs = tuple(map(str, report.gpu_archs))
    for finding in report.findings:
        bench.journal.say(f"{finding.severity}: {_described(finding)}")
    if errors := [finding for finding in report.findings if finding.severity == "error"]:
        more = f" (and {len(errors) - 1} more)" if errors[1:] else ""
        raise StopError(_described(errors[0]) + more, "unknown", "rejected")
    return report


def _described(finding: Finding) -> str:
    named = not finding.path or finding.path in finding.message
    return f"[{finding.rule}] {'' if named else f'{finding.path}: '}{finding.message}"


def _with_floors(bench: Workbench) -> VerifySettings:
    build, verify = bench.settings.build, bench.settings.verify
    libc, release = platform.libc_ver() if build.builder == "host" else ("", "")
    deployment = (bench.pool.env | build.env).get("MACOSX_DEPLOYMENT_TARGET", "")
    defaults = {"glibc": release if libc == "glibc" else "", "macos": deployment}
    floors = {
        key: number[0]
        for key, text in defaults.items()
        if not getattr(verify, key) and (number := re.match(r"\d+(\.\d+)?", text))
    }
    return verify.replace(**floors)
