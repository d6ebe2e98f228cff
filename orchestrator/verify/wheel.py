"""Judge a wheel for any platform, from any platform, without installing or running it."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from orchestrator.model.finding import Finding
from orchestrator.model.outline import Outline
from orchestrator.model.tags import split_variant_label
from orchestrator.system.files import sha256_of
from orchestrator.verify import limits, members, regressions
from orchestrator.verify.archive import Archive, ZipEntry, ZipError
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.findings import error, settle
from orchestrator.verify.outline import outline_of
from orchestrator.verify.rules import (
    abi,
    archive,
    gpu,
    imports,
    installed,
    libraries,
    loading,
    metadata,
    native,
    symbols,
    tags,
    target,
)
from orchestrator.verify.subject import PROFILE_HEADER, Subject

_DOCUMENTS = ("METADATA", "WHEEL", "RECORD", "entry_points.txt", "variant.json")
_CHECKS = (
    archive.check_members,
    archive.check_record,
    metadata.check,
    tags.check,
    target.check_target,
    native.check,
    loading.check_loading,
    loading.check_libc,
    abi.check_python,
    libraries.check,
    symbols.check,
    abi.check_numpy,
    gpu.check,
    installed.check,
    imports.check,
    target.check_recipe,
)


@dataclass(frozen=True, kw_only=True)
class Report:
    """The verdict on one wheel, with the facts that were read from it.

    `file` is the file's name. `gpu_archs` is the device code of the project's own libraries.

    `profile` is that of a trial build, which is no fault but must not be published.
    The `outline` is worked out only for a wheel that is judged against a target or another wheel.
    """

    file: str
    findings: tuple[Finding, ...]
    sha256: str
    size: int
    metadata: bytes | None = None
    gpu_archs: tuple[str, ...] = ()
    profile: str | None = None
    outline: Outline | None = None

    @property
    def ok(self) -> bool:
        """Whether the wheel passed: no finding is an error."""
        return not any(finding.severity == "error" for finding in self.findings)


def verify_wheel(
    path: str | os.PathLike[str],
    expectations: Expectations | None = None,
    *,
    with_sha256: bool = True,
) -> Report:
    """Judge a wheel by every rule.

    Whatever is wrong with the wheel is a finding. Raises OSError if the file cannot be read.
    No rule needs the whole file's hash, so it is left empty unless `with_sha256`.
    """
    path, expected = Path(path), expectations or Expectations()
    size = path.stat().st_size
    with ThreadPoolExecutor(1) as pool:
        sha256 = pool.submit(lambda: sha256_of(path) if with_sha256 else "")
        read = read_wheel(path, expected)
    if isinstance(read, Finding):
        # Nothing else was judged, so no waiver may let this through.
        return Report(file=path.name, findings=(read,), sha256=sha256.result(), size=size)
    findings = [found for check in _CHECKS for found in check(read)]
    outline = outline_of(read) if expected.target or expected.last_outline else None
    if outline and expected.last_outline:
        findings += regressions.check(expected.last_outline, outline, expected.kind == "pure")
    return Report(
        file=path.name,
        findings=settle(findings, expected.settings),
        outline=outline,
        sha256=sha256.result(),
        size=size,
        metadata=read.documents.get("METADATA"),
        gpu_archs=gpu.found_archs(read),
        profile=read.about.get(PROFILE_HEADER, "").strip() or None,
    )


def read_outline(path: Path) -> Outline | None:
    """A wheel's outline; None if it cannot be read."""
    read = read_wheel(path, Expectations(), hashed=False)
    return None if isinstance(read, Finding) else outline_of(read)


def read_wheel(path: Path, expected: Expectations, *, hashed: bool = True) -> Subject | Finding:
    """Read every member of a wheel. The finding says why it cannot be read."""
    try:
        with path.open("rb") as file:
            return _subject(path, Archive(file), expected, hashed)
    except ZipError as problem:
        return archive.unreadable("", problem)
    except InvalidWheelFilename as problem:
        return error(
            "metadata",
            "",
            f"has a name that installers refuse ({str(problem).partition(':')[0]})",
            found=path.name,
            expected="name-version[-build]-python-abi-platform.whl",
            fix="Keep the name that the build gave it.",
        )


def _subject(path: Path, opened: Archive, expected: Expectations, hashed: bool) -> Subject:
    plain_name, label = split_variant_label(path.name)
    project, version, build, wheel_tags = parse_wheel_filename(plain_name)
    if len(wheel_tags) > limits.TAGS:
        raise InvalidWheelFilename(f"more than {limits.TAGS} tags")
    info = metadata.info_folder(project, (entry.name for entry in opened.entries))
    known = _documents(opened, (f"{info}/{name}" for name in _DOCUMENTS))
    documents = {entry.name.rpartition("/")[2]: content for entry, content in known.items()}
    algorithms = archive.algorithms(documents.get("RECORD", b"")) if hashed else None
    return Subject(
        path=path,
        project=project,
        version=version,
        build="".join(map(str, build)),
        variant_label=label,
        tags=wheel_tags,
        size=path.stat().st_size,
        members=members.scan(opened, algorithms, known),
        info=info,
        documents=documents,
        expected=expected,
    )


def _documents(opened: Archive, names: Iterable[str]) -> dict[ZipEntry, bytes]:
    """The content of the named members.

    One that is damaged is left out, and reported with the other members.
    """
    entries = {entry.name: entry for entry in opened.entries}
    found = {}
    for entry in filter(None, map(entries.get, names)):
        if entry.size > limits.DOCUMENT_BYTES:
            most = f"at most {limits.DOCUMENT_BYTES >> 20} MiB"
            raise ZipError(f"has too large a {entry.name}", f"{entry.size} bytes", most)
        with suppress(ZipError):
            found[entry] = opened.read(entry)
    return found
