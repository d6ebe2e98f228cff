"""`nightwheel verify`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from packaging.utils import parse_wheel_filename

from orchestrator.cli import options
from orchestrator.cli.options import argument, option, repeated
from orchestrator.cli.output import print_result
from orchestrator.cli.wheels import (
    ALLOW_LIBRARY,
    WAIVE,
    finding_lines,
    rule_named,
    waivers,
    wheels_at,
)
from orchestrator.errors import RefusedError, UsageError, parsed
from orchestrator.model.accelerator import GpuArch
from orchestrator.model.tags import split_variant_label
from orchestrator.model.target import SDIST_SUFFIX, Target
from orchestrator.text.terminal import printable
from orchestrator.verify.consistency import compare_metadata
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.findings import settle
from orchestrator.verify.provided import libraries_in
from orchestrator.verify.wheel import Report, verify_wheel

if TYPE_CHECKING:
    from orchestrator.model.settings import VerifySettings
    from orchestrator.verify.signing import PublicKey


@dataclass(frozen=True)
class _Signature:
    """Whether a file's signed provenance holds, and the sentence that says so or why not."""

    ok: bool
    message: str


def command(
    wheels: list[Path] = argument("WHEEL...", "Wheels, or folders of them."),
    target: Target | None = option(
        "--target T", "Their target, like `cp313-manylinux_x86_64-cu130`.", parse=Target.parse
    ),
    archs: list[str] = repeated(
        "--archs A,B", "GPU architectures, like `8.0,9.0+PTX` or `gfx90a`."
    ),
    allow_library: list[str] = ALLOW_LIBRARY,
    provided_by: list[Path] = repeated(
        "--provided-by WHEEL", "A dependency whose libraries and symbols they may use."
    ),
    glibc: str | None = option("--glibc X.Y", "The newest glibc they may need."),
    macos: str | None = option("--macos X.Y", "The newest macOS they may need."),
    contents: list[str] = repeated("--contents GLOB", "A file that each must hold."),
    max_size: str | None = option("--max-size SIZE", "The largest size allowed, like 100MB."),
    errors: list[str] = repeated("--error RULE", "Count its warnings as errors.", parse=rule_named),
    waive: list[str] = WAIVE,
    key: Path | None = option("--key FILE", "Also check signed provenance, with this public key."),
    provenance: Path | None = option(
        "--provenance FILE", "The provenance to check. Default: `WHEEL.sigstore.json`."
    ),
    as_json: bool = options.JSON,
) -> None:
    """Works on wheels for any platform. Exits 1 if one is rejected."""
    paths, providers = wheels_at(wheels), wheels_at(provided_by)
    expected = Expectations(
        target=target,
        archs=_archs(archs),
        provided_libraries=_provided(providers),
        providers=providers,
        settings=_settings(
            allow_libraries=allow_library,
            glibc=glibc and parsed("--glibc", _os_version, glibc),
            macos=macos and parsed("--macos", _os_version, macos),
            contents=contents,
            max_size=max_size,
            errors=errors,
            waive=waivers(waive),
        ),
    )
    _require_one_toolkit(expected)
    signatures = _signatures(paths, provenance, key)
    reports = [_report(path, expected, or_sdist=bool(key), hashed=as_json) for path in paths]
    results = list(zip(_compared(reports, expected), signatures, strict=True))
    lines = (line for result in results for line in _lines(*result))
    print_result(as_json, {"wheels": [_json(*result) for result in results]}, lines)
    if not all(_is_ok(*result) for result in results):
        raise typer.Exit(1)


def _signatures(
    paths: list[Path], provenance: Path | None, key_file: Path | None
) -> Sequence[_Signature | None]:
    """Check each file's provenance, if a key is given. By default that lies beside the file."""
    if provenance and not key_file:
        raise UsageError("--provenance needs --key, the public key of whoever signed it")
    if not key_file:
        return [None] * len(paths)
    from orchestrator.store.layout import PROVENANCE_SUFFIX
    from orchestrator.system.keys import read_small
    from orchestrator.verify import signing

    if provenance and len(paths) > 1:
        raise UsageError(f"--provenance is for one file, and {len(paths)} were given")
    pem = read_small(key_file)
    try:
        key = signing.public_key(pem)
    except UsageError as error:
        raise UsageError(f"--key {key_file}: {error}") from None
    bundles = (provenance or path.with_name(path.name + PROVENANCE_SUFFIX) for path in paths)
    return [_signature(path, bundle, key) for path, bundle in zip(paths, bundles, strict=True)]


def _signature(file: Path, provenance: Path, key: PublicKey) -> _Signature:
    from orchestrator.system.files import sha256_of
    from orchestrator.system.keys import read_small
    from orchestrator.verify import signing

    bundle = read_small(provenance)
    try:
        signer = signing.check(bundle, [key], file.name, sha256_of(file))
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except UsageError as error:
        raise UsageError(f"{provenance}: {error}") from None
    except RefusedError as error:
        return _Signature(False, str(error))
    return _Signature(True, f"signed with the key {signer}")


def _report(path: Path, expected: Expectations, *, or_sdist: bool, hashed: bool) -> Report:
    if or_sdist and path.name.endswith(SDIST_SUFFIX):
        from orchestrator.index.imports import sdist_report

        return replace(sdist_report(path), metadata=None)  # which is compared with no wheel's
    return verify_wheel(path, expected, with_sha256=hashed)


def _is_ok(report: Report, signature: _Signature | None) -> bool:
    return report.ok and (signature is None or signature.ok)


def _archs(texts: list[str]) -> tuple[GpuArch, ...]:
    words = re.split(
        r"[,;\s]+", re.sub(r"\s*\+\s*(?=ptx)", "+", ",".join(texts), flags=re.IGNORECASE)
    )
    return tuple(parsed("--archs", GpuArch.parse, word) for word in words if word)


def _provided(wheels: list[Path]) -> frozenset[str]:
    try:
        return frozenset().union(*map(libraries_in, wheels))
    except RefusedError as problem:
        raise UsageError(f"--provided-by: {problem}") from None


def _os_version(text: str) -> str:
    if not re.fullmatch(r"[0-9]+([._][0-9]+)?", text.strip()):
        raise ValueError(f"'{text}' is not a version; write it like '2.28' or '11.0'")
    return text.strip().replace("_", ".")


def _settings(**values: Any) -> VerifySettings | None:
    """The settings that the flags give; None if there are none, which saves a slow import."""
    if not (given := {key: value for key, value in values.items() if value}):
        return None
    from orchestrator.model.base import parse_size
    from orchestrator.model.settings import VerifySettings

    if "max_size" in given:
        given["max_size"] = parsed("--max-size", parse_size, given["max_size"])
    return VerifySettings(**given)


def _require_one_toolkit(expected: Expectations) -> None:
    for arch in expected.archs:
        if expected.target and arch.toolkit != expected.target.variant.toolkit:
            raise UsageError(
                f"--archs: {arch} is a {arch.toolkit} architecture, "
                f"and the target's variant is {expected.target.variant}"
            )


def _compared(reports: list[Report], expected: Expectations) -> Iterator[Report]:
    """The reports, with a finding where a wheel's metadata differs from an earlier sibling's."""
    earlier: dict[object, dict[str, bytes]] = defaultdict(dict)
    for report in reports:
        if report.metadata is not None:
            others = earlier[parse_wheel_filename(split_variant_label(report.file)[0])[:2]]
            differences = settle(compare_metadata(report.metadata, others), expected.settings)
            others[report.file] = report.metadata
            report = replace(report, findings=report.findings + differences)
        yield report


def _json(report: Report, signature: _Signature | None) -> dict[str, object]:
    return {
        "file": report.file,
        "ok": _is_ok(report, signature),
        "sha256": report.sha256,
        "size": report.size,
        "gpu_archs": report.gpu_archs,
        "profile": report.profile,
        "findings": list(map(asdict, report.findings)),
        **({"provenance": asdict(signature)} if signature else {}),
    }


def _lines(report: Report, signature: _Signature | None) -> Iterator[str]:
    yield f"{report.file}: {'ok' if _is_ok(report, signature) else 'rejected'}"
    if signature:
        yield f"  provenance{'' if signature.ok else ' refused'}: {printable(signature.message)}"
    if report.gpu_archs:
        yield f"  device code: {', '.join(report.gpu_archs)}"
    yield from finding_lines(report.findings)
