"""`nightwheel verify`: judge any wheels."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from packaging.utils import parse_wheel_filename

from orchestrator.cli.finding_lines import finding_lines
from orchestrator.cli.options import JsonOption, parsed
from orchestrator.cli.output import print_json
from orchestrator.cli.wheel_paths import wheels_at
from orchestrator.errors import RefusedError, UsageError, choice_hint
from orchestrator.model.accelerator import GpuArch
from orchestrator.model.finding import RULES
from orchestrator.model.target import SDIST_SUFFIX, Target
from orchestrator.text.terminal import printable
from orchestrator.verify.consistency import compare_metadata
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.findings import settle
from orchestrator.verify.provided import libraries_in
from orchestrator.verify.wheel import Report, verify_wheel

if TYPE_CHECKING:
    from orchestrator.cli.provenance_check import Verdict
    from orchestrator.model.settings import VerifySettings


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, show_default=False)


def command(
    wheels: Annotated[
        list[Path], typer.Argument(metavar="WHEEL...", help="Wheels, or folders of them.")
    ],
    target: Annotated[
        str | None,
        _option("--target", "T", "What they must be for, like cp313-manylinux_x86_64-cu130."),
    ] = None,
    archs: Annotated[
        list[str] | None,
        _option("--archs", "A,B", "GPU architectures, like 8.0,9.0+PTX or gfx90a."),
    ] = None,
    allow_library: Annotated[
        list[str] | None,
        _option("--allow-library", "GLOB", "A library that users provide. Repeats."),
    ] = None,
    provided_by: Annotated[
        list[Path] | None,
        _option(
            "--provided-by",
            "WHEEL",
            "A dependency whose libraries and symbols may be used. Repeats.",
        ),
    ] = None,
    glibc: Annotated[
        str | None, _option("--glibc", "X.Y", "The newest glibc they may need.")
    ] = None,
    macos: Annotated[
        str | None, _option("--macos", "X.Y", "The newest macOS they may need.")
    ] = None,
    contents: Annotated[
        list[str] | None, _option("--contents", "GLOB", "A member that each must hold. Repeats.")
    ] = None,
    max_size: Annotated[
        str | None, _option("--max-size", "SIZE", "The largest allowed, like 100MB.")
    ] = None,
    errors: Annotated[
        list[str] | None,
        _option("--error", "RULE", "Count this rule's warnings as errors. Repeats."),
    ] = None,
    key: Annotated[
        Path | None,
        _option("--key", "FILE", "Also check their signed provenance, with this public key."),
    ] = None,
    provenance: Annotated[
        Path | None,
        _option("--provenance", "FILE", "The provenance. Default: WHEEL.sigstore.json."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Judge any wheels, for any platform, without installing them. Exits 1 if one is rejected."""
    paths, providers = wheels_at(wheels), wheels_at(provided_by or [])
    expected = Expectations(
        target=parsed("--target", Target.parse, target) if target is not None else None,
        archs=_archs(archs or []),
        provided_libraries=_provided(providers),
        providers=providers,
        settings=_settings(
            allow_libraries=allow_library,
            glibc=glibc and parsed("--glibc", _os_version, glibc),
            macos=macos and parsed("--macos", _os_version, macos),
            contents=contents,
            max_size=max_size,
            errors=[parsed("--error", _rule, rule) for rule in errors or ()],
        ),
    )
    _require_one_toolkit(expected)
    verdicts = _verdicts(paths, provenance, key)
    reports = [_report(path, expected, or_sdist=bool(key)) for path in paths]
    results = list(zip(_compared(reports, expected), verdicts, strict=True))
    if as_json:
        print_json({"wheels": [_json(*result) for result in results]})
    else:
        for result in results:
            typer.echo("\n".join(_lines(*result)))
    if not all(_is_ok(*result) for result in results):
        raise typer.Exit(1)


def _verdicts(
    paths: list[Path], provenance: Path | None, key: Path | None
) -> Sequence[Verdict | None]:
    if key:
        from orchestrator.cli.provenance_check import verdicts

        return verdicts(paths, provenance, key)
    if provenance:
        raise UsageError("--provenance needs --key, the public key of whoever signed it")
    return [None] * len(paths)


def _report(path: Path, expected: Expectations, *, or_sdist: bool) -> Report:
    if or_sdist and path.name.endswith(SDIST_SUFFIX):
        from orchestrator.index.publishing.imports import sdist_report

        return replace(sdist_report(path), metadata=None)  # which is compared with no wheel's
    return verify_wheel(path, expected)


def _is_ok(report: Report, verdict: Verdict | None) -> bool:
    return report.ok and (verdict is None or verdict.ok)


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


def _rule(text: str) -> str:
    if text not in RULES:
        raise ValueError(f"'{text}' is not a rule{choice_hint(text, RULES)}")
    return text


def _settings(**values: Any) -> VerifySettings | None:
    """None without any such flag, which saves building the model."""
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
    """Each wheel is compared with the earlier ones of its project and full version."""
    earlier: dict[object, dict[str, bytes]] = defaultdict(dict)
    for report in reports:
        if report.metadata is not None:
            others = earlier[parse_wheel_filename(report.file)[:2]]
            differences = settle(compare_metadata(report.metadata, others), expected.settings)
            others[report.file] = report.metadata
            report = replace(report, findings=report.findings + differences)
        yield report


def _json(report: Report, verdict: Verdict | None) -> dict[str, object]:
    return {
        "file": report.file,
        "ok": _is_ok(report, verdict),
        "sha256": report.sha256,
        "size": report.size,
        "gpu_archs": report.gpu_archs,
        "profile": report.profile,
        "findings": list(map(asdict, report.findings)),
        **({"provenance": asdict(verdict)} if verdict else {}),
    }


def _lines(report: Report, verdict: Verdict | None) -> Iterator[str]:
    yield f"{report.file}: {'ok' if _is_ok(report, verdict) else 'rejected'}"
    if verdict:
        yield f"  provenance{'' if verdict.ok else ' refused'}: {printable(verdict.message)}"
    if report.gpu_archs:
        yield f"  device code: {', '.join(report.gpu_archs)}"
    yield from finding_lines(report.findings)
