"""Wheels that were built elsewhere: read from each what a night would have known."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import dropwhile
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.markers import Marker
from packaging.metadata import parse_email
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.errors import RefusedError
from orchestrator.index import tags
from orchestrator.index.catalog import File
from orchestrator.index.intake import Candidate, described
from orchestrator.index.journal import Index, read_index
from orchestrator.index.publish import Listing, publish
from orchestrator.model.accelerator import Variant
from orchestrator.model.base import now
from orchestrator.model.channels import NIGHTLY
from orchestrator.model.finding import Finding
from orchestrator.model.outline import Outline
from orchestrator.model.requirements import marker_environment, may_hold, readable_requirements
from orchestrator.model.run_id import RunId
from orchestrator.model.tags import split_name, split_variant_label
from orchestrator.model.target import SDIST_SUFFIX, Python
from orchestrator.store.base import MissingKeyError, Store
from orchestrator.system.files import sha256_of
from orchestrator.text.logs import log
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.sdist import sdist_metadata
from orchestrator.verify.wheel import Report, read_outline, verify_wheel

#: A part of a local label that tells builds apart, and not variants: a commit, a date or a count.
_BUILD_PART = re.compile(
    r"[0-9a-f]{7,}|(g|git|h|hg|sha)[0-9a-f]{6,}|(b|build|d|dev|post|pr|r|rev)\d+|dirty|git|local"
)


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    """How to list wheels that were built elsewhere.

    `external` are projects whose pinned nightlies come from another index. `expectations` gives
    what a wheel of some name is judged against.
    """

    variants: Sequence[Variant] = ()
    external: Collection[str] = ()
    reason: str = ""
    channel: str = NIGHTLY
    expectations: Callable[[str], Expectations] = lambda _: Expectations()


def import_wheels(
    store: Store, wheels: Sequence[Path], options: ImportOptions
) -> list[tuple[Report, Listing]]:
    """Verify each wheel or sdist, and publish those that pass."""
    earlier = _Predecessors(index := read_index(store), options)

    @cache
    def outline(key: str, filename: str) -> Outline | None:
        with TemporaryDirectory() as folder, suppress(MissingKeyError):
            store.download(key, copy := Path(folder, filename))
            if found := read_outline(copy):
                return found
        log.warning("cannot compare with a listed wheel that is damaged; run fsck", file=filename)
        return None

    def judged(wheel: Path) -> Report:
        before = outline(last.key, last.filename) if (last := earlier.of(wheel.name)) else None
        return verify_wheel(wheel, replace(options.expectations(wheel.name), last_outline=before))

    reports = [sdist_report(f) if f.name.endswith(SDIST_SUFFIX) else judged(f) for f in wheels]
    is_ours = _ours(
        index, [tags.parse(split_variant_label(each.file)[0]) for each in reports if each.ok]
    )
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


class _Predecessors:
    """Finds what to compare a new wheel with: the live one before it, for the same machines."""

    def __init__(self, index: Index, options: ImportOptions) -> None:
        self._index, self._variants = index, options.variants
        self._known = cache(lambda project: index[project].by_name())
        self._lines = cache(self._by_machines)

    def of(self, filename: str) -> File | None:
        """None also for a name that cannot be read, which verification reports."""
        with suppress(ValueError):
            name = tags.parse(filename)
            variants = sorted(map(str, self._variants or variants_in(name.version) or ()))
            line = self._lines(name.project)[tuple(variants), tags.places(name.tags)]
            at = bisect_right(line, name.version, key=lambda file: file.name.version)
            return line[at - 1] if at and filename not in self._known(name.project) else None
        return None

    def _by_machines(self, project: str) -> defaultdict[object, list[File]]:
        found: defaultdict[object, list[File]] = defaultdict(list)
        for file in sorted(
            self._index[project].files, key=lambda f: (f.name.version, f.name.build)
        ):
            if file.live and (file.is_nightly or file.promoted):
                found[file.variants or (), tags.places(file.name.tags)].append(file)
        return found


def night_in(version: Version) -> RunId | None:
    """The date in `.devYYYYMMDD`, which may go on with a time."""
    with suppress(ValueError):
        return RunId.parse(str(version.dev)[:8])
    return None


def variants_in(version: Version) -> tuple[Variant, ...] | None:
    """The variant in a version's local label, such as `cu130` in `g1a2b3c4.cu130`, if it has one.

    Raises ValueError for a label that only looks like an accelerator.
    """
    parts = (part for part in (version.local or "").split(".") if not _BUILD_PART.fullmatch(part))
    label = ".".join(dropwhile(lambda part: part[:1].isdigit(), parts))
    return (Variant.parse(label),) if label else None


def exact_pins(name: tags.WheelName, metadata: bytes) -> Iterator[tuple[str, Version, bool]]:
    """A wheel's `==` requirements, and whether each holds without an extra anywhere it installs."""
    lines = parse_email(metadata)[0].get("requires_dist", ()) if name.tags else ()
    for requirement in readable_requirements(lines):
        exact = [s.version for s in requirement.specifier if s.operator in ("==", "===")]
        with suppress(ValueError, IndexError):
            always = _applies(requirement.marker, tags.places(name.tags))
            if always or "extra" in str(requirement.marker):
                yield canonicalize_name(requirement.name), Version(exact[0]), always


def described_with_pins(
    file: File, metadata: bytes, is_ours: Callable[[str, Version], bool]
) -> File:
    """The entry of a file that no job made. Its pins are its `==` requirements on our projects."""
    pins: dict[bool, dict[str, str]] = {True: {}, False: {}}
    for project, version, always in exact_pins(file.name, metadata):
        if is_ours(project, version):
            pins[always][project] = str(version)
    return described(file.replace(pins=pins[True]), metadata, pins[False])


def sdist_report(file: Path) -> Report:
    """What `verify_wheel` would say, for an sdist: whether it is sound and is what it is named."""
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
    if label := split_variant_label(report.file)[1]:
        raise RefusedError(
            f"it has the PEP 825 variant label '{label}', and this index lists no variant wheels; "
            "give each variant a local label, like +cu130"
        )
    if report.profile:
        raise RefusedError(
            f"it is a trial build, narrowed by the profile '{report.profile}'; "
            "build it without --profile"
        )
    name = tags.parse(report.file)
    if name.version.is_devrelease and options.channel != NIGHTLY:
        raise RefusedError(f"`{options.channel}` takes no .dev version; publish it to `{NIGHTLY}`")
    try:
        variants = tuple(options.variants) or variants_in(name.version)
    except ValueError as error:
        raise RefusedError(f"its local label {error}, or give --variant") from None
    pins: dict[str, str] = {}
    extra_pins: dict[str, str] = {}
    for project, version, always in exact_pins(name, report.metadata):
        is_from_here = is_ours(project, version) or (always and night_in(version))
        if is_from_here and project not in options.external:
            (pins if always else extra_pins)[project] = str(version)
    return Candidate(
        filename=report.file,
        sha256=report.sha256,
        size=report.size,
        origin=wheel,
        night=night_in(name.version) or RunId(now().date()),
        variants=variants,
        pins=pins,
        extra_pins=extra_pins,
        reason=options.reason,
        channel=options.channel,
    )


def _ours(index: Index, arriving: Sequence[tags.WheelName]) -> Callable[[str, Version], bool]:
    """Whether a release is in this index, or is coming with this call."""
    coming = {(name.project, Version(name.version.public)) for name in arriving}
    pins = index.pins()

    def is_ours(project: str, version: Version) -> bool:
        listed = any(not file.unlisted for file in pins.files_of(project, str(version)))
        return listed or (project, Version(version.public)) in coming

    return is_ours


def _applies(marker: Marker | None, places: frozenset[tags.PythonPlatform]) -> bool:
    named = (place for place in places if place[1] != tags.ANY)
    return marker is None or any(may_hold(marker, _environment(*place)) for place in named)


def _system_markers(platform: str) -> dict[str, str]:
    """A platform's marker values. Even an unknown one gets all, or this machine's would count."""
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


def _environment(tag: str, platform: str) -> dict[str, str]:
    python = None
    with suppress(ValueError):
        python = Python.parse(tag.partition("_")[0])
    return marker_environment(_system_markers(platform), python)
