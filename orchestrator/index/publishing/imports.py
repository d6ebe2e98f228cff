"""Wheels that were built elsewhere: read from each what a night would have known."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.errors import RefusedError
from orchestrator.index.catalog import tags
from orchestrator.index.catalog.document import read_catalog
from orchestrator.index.catalog.pins import PinnedProject
from orchestrator.index.publishing.publish import Candidate, Listing, publish
from orchestrator.model.accelerator import Variant
from orchestrator.model.base import now
from orchestrator.model.finding import Finding
from orchestrator.model.run_id import RunId
from orchestrator.model.tags import split_name
from orchestrator.model.target import SDIST_SUFFIX, Python
from orchestrator.store.base import Store
from orchestrator.system.files import sha256_of
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.sdist import sdist_metadata
from orchestrator.verify.wheel import Report, verify_wheel


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """How to list wheels that were built elsewhere.

    `external` are projects whose pinned nightlies come from another index.
    """

    variants: Sequence[Variant] = ()
    external: Collection[str] = ()
    reason: str = ""
    expectations: Expectations | None = None


def import_wheels(
    store: Store, wheels: Sequence[Path], options: ImportOptions
) -> list[tuple[Report, Listing]]:
    """Verify each wheel or sdist, and publish those that pass."""
    expectations = options.expectations
    reports = [
        _sdist_report(file)
        if file.name.endswith(SDIST_SUFFIX)
        else verify_wheel(file, expectations)
        for file in wheels
    ]
    is_ours = _ours(store, [tags.parse(report.file) for report in reports if report.ok])
    candidates: dict[str, Candidate] = {}
    refusals: dict[Path, Listing] = {}
    for wheel, report in zip(wheels, reports, strict=True):
        try:
            candidate = _candidate(wheel, report, options, is_ours)
            first = candidates.setdefault(report.file, candidate)
            if first.sha256 != candidate.sha256:
                raise RefusedError(f"{first.origin} has the same name and other bytes")
        except RefusedError as error:
            refusals[wheel] = Listing(str(error))
    listings = publish(store, candidates.values())
    results = (refusals.get(wheel) or listings[wheel.name] for wheel in wheels)
    return [
        (report, replace(listing, findings=report.findings + listing.findings))
        for report, listing in zip(reports, results, strict=True)
    ]


def night_in(version: Version) -> RunId | None:
    """The date in `.devYYYYMMDD`, which may go on with a time."""
    with suppress(ValueError):
        return RunId.parse(str(version.dev)[:8])
    return None


def variants_in(version: Version) -> tuple[Variant, ...] | None:
    """The variant that a version's local label names; None without a label.

    Raises ValueError for a local label that names no variant.
    """
    return (Variant.parse(version.local),) if version.local else None


def exact_pins(name: tags.WheelName, metadata: bytes) -> Iterator[tuple[str, Version]]:
    """The `==` requirements that hold, without any extra, somewhere that the wheel installs."""
    for line in parse_email(metadata)[0].get("requires_dist", ()):
        with suppress(ValueError):
            requirement = Requirement(line)
            exact = [s.version for s in requirement.specifier if s.operator in ("==", "===")]
            if exact and _applies(requirement.marker, tags.places(name.tags)):
                yield canonicalize_name(requirement.name), Version(exact[0])


def _sdist_report(file: Path) -> Report:
    report = Report(file=file.name, findings=(), sha256=sha256_of(file), size=file.stat().st_size)
    try:
        with file.open("rb") as content:
            return replace(report, metadata=sdist_metadata(file.name, content))
    except RefusedError as error:
        fault = Finding(rule="archive", severity="error", path="", message=str(error))
        return replace(report, findings=(fault,))


def _candidate(
    wheel: Path, report: Report, options: ImportOptions, is_ours: Callable[[str, Version], bool]
) -> Candidate:
    if not report.ok or report.metadata is None:
        raise RefusedError("it did not pass verification")
    if report.profile:
        raise RefusedError(
            f"it is a trial build, narrowed by the profile '{report.profile}'; "
            "build it without --profile"
        )
    name = tags.parse(report.file)
    try:
        variants = tuple(options.variants) or variants_in(name.version)
    except ValueError as error:
        raise RefusedError(f"its local label {error}, or give --variant") from None
    pins = {
        project: str(version)
        for project, version in exact_pins(name, report.metadata if name.tags else b"")
        if project not in options.external and (night_in(version) or is_ours(project, version))
    }
    night = night_in(name.version) or RunId(now().date())
    return Candidate(
        report.file, report.sha256, report.size, wheel, night, variants, (), pins, options.reason
    )


def _ours(store: Store, arriving: Sequence[tags.WheelName]) -> Callable[[str, Version], bool]:
    """Whether a release is in this index, or is coming with this call."""
    coming = {(name.project, Version(name.version.public)) for name in arriving}
    need = cache(lambda project: PinnedProject(read_catalog(store, project)))

    def is_ours(project: str, version: Version) -> bool:
        listed = need(project).files_of(str(version))
        return bool(listed) or (project, Version(version.public)) in coming

    return is_ours


def _applies(marker: Marker | None, places: frozenset[tags.PythonPlatform]) -> bool:
    named = (place for place in places if place[1] != tags.ANY)
    try:
        return marker is None or any(marker.evaluate(_environment(*place)) for place in named)
    except (UndefinedComparison, UndefinedEnvironmentName):
        return True


def _system_markers(platform: str) -> dict[str, str]:
    """Without a row only the tag is known. A marker that is left out would be this machine's."""
    if parts := split_name(platform):
        family, arch = parts
        return family.markers_on(arch)
    name, _, arch = platform.partition("_")
    return {
        "sys_platform": name,
        "platform_system": name,
        "os_name": "posix",
        "platform_machine": arch,
    }


def _environment(python: str, platform: str) -> dict[str, str]:
    found = {"extra": "", **_system_markers(platform)}
    with suppress(ValueError):
        named = Python.parse(python.partition("_")[0])
        found |= named.row.markers
        found |= {"python_version": f"{named.version}", "python_full_version": f"{named.version}.0"}
    return found
