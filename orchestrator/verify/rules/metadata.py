"""The `metadata` rule: file name, folders and METADATA agree, and installers can read them."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial

from packaging.metadata import InvalidMetadata, Metadata
from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.model.finding import Finding
from orchestrator.model.requirements import admits_python
from orchestrator.verify.findings import error, listed, warning
from orchestrator.verify.subject import Subject

_FIX = "Correct the project's metadata and build again."
_invalid = partial(error, "metadata", fix=_FIX)
_RENAMED = "Build the wheel under the name and version that it is to have; renaming is not enough."
_misnamed = partial(error, "metadata", fix=_RENAMED)
#: Installers read past mistakes in these.
_DESCRIPTIVE = (
    "summary",
    "description_content_type",
    "dynamic",
    "license_expression",
    "license_files",
    "provides_extra",
)


def info_folder(project: str, names: Iterable[str]) -> str:
    """The .dist-info folder to read: the project's own, where there are several."""
    folders = _top_folders(names, ".dist-info")
    own = [folder for folder in folders if canonicalize_name(folder.rpartition("-")[0]) == project]
    return next(iter(own + folders), "")


def check(wheel: Subject) -> Iterator[Finding]:
    """Find metadata that is missing, invalid or at odds with the file name."""
    yield from _folders(wheel)
    for name in ("METADATA", "WHEEL"):
        if wheel.info and (path := f"{wheel.info}/{name}") not in wheel.names:
            yield _invalid(path, "is missing", found="nothing", expected="that file")
    if "WHEEL" in wheel.documents:
        yield from _wheel_version(wheel)
    if wheel.variant_label:
        yield _variant(wheel)
    if "METADATA" in wheel.documents:
        path = f"{wheel.info}/METADATA"
        yield from _vital_fields(wheel, path)
        yield from _descriptive_fields(wheel, path)
        yield from _identity(wheel, path)
        yield from _requires_python(wheel, path)


def _top_folders(names: Iterable[str], suffix: str) -> list[str]:
    tops = {name.partition("/")[0] for name in names if "/" in name}
    return sorted(top for top in tops if top.endswith(suffix))


def _same_version(text: str, version: Version) -> bool:
    try:
        return Version(text) == version
    except InvalidVersion:
        return False


def _folders(wheel: Subject) -> Iterator[Finding]:
    infos = _top_folders(wheel.names, ".dist-info")
    if len(infos) != 1:
        problem = "does not have one .dist-info folder"
        fix = "Build in a clean folder, with a PEP 517 backend."
        yield error("metadata", "", problem, found=listed(infos), expected="one", fix=fix)
    for folder in infos + _top_folders(wheel.names, ".data"):
        stem, _, suffix = folder.rpartition(".")
        name, _, version = stem.rpartition("-")
        if canonicalize_name(name) != wheel.project or not _same_version(version, wheel.version):
            expected = f"{wheel.project.replace('-', '_')}-{wheel.version}.{suffix}"
            yield _misnamed(folder, "disagrees with the file name", found=folder, expected=expected)


def _wheel_version(wheel: Subject) -> Iterator[Finding]:
    version = wheel.about.get("Wheel-Version", "").strip()
    if not re.fullmatch(r"1\.\d+", version):
        yield error(
            "metadata",
            f"{wheel.info}/WHEEL",
            "has a Wheel-Version that installers refuse",
            found=version or "none",
            expected="1.0",
            fix="Update the build backend.",
        )


def _variant(wheel: Subject) -> Finding:
    """What there is to say of a wheel with a PEP 825 label, which variant.json must describe."""
    labels: list[str] = []
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        labels = list(json.loads(wheel.documents["variant.json"])["variants"].keys())
    if wheel.variant_label in labels:
        return warning(
            "metadata",
            "",
            "is a variant wheel, which only installers that know PEP 825 take",
            found=f"the label {wheel.variant_label}",
            expected="a wheel without a label beside it",
            fix="Offer one for pip too.",
        )
    return error(
        "metadata",
        f"{wheel.info}/variant.json",
        "does not describe the variant label of the file name (PEP 825)",
        found=listed(labels),
        expected=wheel.variant_label,
        fix="Give the label with a tool that also writes this file, or take it out of the name.",
    )


def _metadata_version(text: str) -> None:
    if not re.fullmatch(r"[12]\.\d+", text.strip()):
        raise ValueError("it must be 1.x or 2.x")


def _vital_fields(wheel: Subject, path: str) -> Iterator[Finding]:
    raw, unparsed = wheel.parsed_metadata
    fields: list[tuple[str, list[str], Callable[[str], object]]] = [
        ("Metadata-Version", [raw.get("metadata_version", "")], _metadata_version),
        (
            "Name",
            [raw.get("name", "")],
            lambda text: canonicalize_name(text.strip(), validate=True),
        ),
        ("Version", [raw.get("version", "")], Version),
        ("Requires-Python", [raw.get("requires_python", "")], SpecifierSet),
        ("Requires-Dist", raw.get("requires_dist", []), Requirement),
    ]
    for field, values, parse in fields:
        if field.lower() in unparsed:
            found = listed(map(repr, unparsed[field.lower()]))
            yield _invalid(
                path, f"repeats or garbles {field}", found=found, expected="one value, in UTF-8"
            )
            continue
        for value in values:
            try:
                parse(re.sub(r"\r?\n", "", value))
            except (ValueError, RecursionError) as problem:
                expected = f"a valid one ({str(problem).splitlines()[0][:200]})"
                found = repr(value[:200]) if value else "none"
                yield _invalid(path, f"has an invalid {field}", found=found, expected=expected)


def _descriptive_fields(wheel: Subject, path: str) -> Iterator[Finding]:
    try:
        wheel.documents["METADATA"].decode()
    except UnicodeDecodeError as problem:
        yield _invalid(path, "cannot be decoded", found=str(problem), expected="UTF-8")
    raw = wheel.parsed_metadata[0]
    metadata = Metadata.from_raw(raw, validate=False)
    for field in filter(raw.__contains__, _DESCRIPTIVE):
        try:
            getattr(metadata, field)
        except InvalidMetadata as problem:
            expected = "what the core metadata specification allows"
            yield warning(
                "metadata",
                path,
                f"has an invalid {problem.field}",
                found=str(problem),
                expected=expected,
                fix=_FIX,
            )


def _identity(wheel: Subject, path: str) -> Iterator[Finding]:
    raw = wheel.parsed_metadata[0]
    name, version = raw.get("name", "").strip(), raw.get("version", "")
    if name and canonicalize_name(name) != wheel.project:
        problem = "disagrees with the file name about Name"
        yield _misnamed(path, problem, found=name, expected=wheel.project)
    if version and not _same_version(version, wheel.version):
        problem = "disagrees with the file name about Version"
        yield _misnamed(path, problem, found=version, expected=str(wheel.version))


def _requires_python(wheel: Subject, path: str) -> Iterator[Finding]:
    try:
        allowed = SpecifierSet(wheel.parsed_metadata[0].get("requires_python", ""))
    except InvalidSpecifier:
        return
    minors = {target.python.minor for target in wheel.expected.targets}
    minors |= {int(m[1]) for tag in wheel.tags if (m := re.fullmatch(r"cp3(\d+)[dmt]*", tag.abi))}
    for minor in sorted(minors):
        if not admits_python(allowed, minor):
            yield error(
                "metadata",
                path,
                f"has a Requires-Python that excludes Python 3.{minor}",
                found=str(allowed),
                expected=f"a range that holds 3.{minor}",
                fix="Widen requires-python, or take this Python out of the matrix.",
            )
