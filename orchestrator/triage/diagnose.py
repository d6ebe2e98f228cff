"""Finds why a build failed, from its log, and gives that cause a signature.

The signature is the same on every target, machine and night that has the cause.
"""

import hashlib
import io
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.model.finding import Diagnosis, FailureKind
from orchestrator.triage import lines
from orchestrator.triage.blame import Blame
from orchestrator.triage.blocks import blocks
from orchestrator.triage.matching import Hit, Matcher
from orchestrator.triage.rules import load
from orchestrator.triage.tools import culprit

_PLATFORM = r"(?:(?:many|musl)?linux|macosx|win32|win_|win-|darwin)"
_MACHINE = r"(?:x86[_-]64|aarch64|arm64|amd64|i686|ppc64le|s390x|armv7l|riscv64|universal2)"
_LEAVE_OUT = [
    # What compilers append: MSBuild's project, the warning's flag, a guess
    r"\s\[[^\[\]]+\.vcxproj\]$|\s\[-W[^\]]+\]$|; did you mean .*",
    # Scheme, host and folders of a URL; then the folders of a path, with spaces on Windows
    r"\b[a-z][a-z+]{1,12}://[^\s/'\"`]*",
    r"\b[A-Za-z]:\\(?:[^\\:'\"`]{0,80}\\)*",
    r"(?<![^\s'\"`(\[<=,:])[^\s'\"`()\[\]<>=,:]*[/\\]",
    # Temporary names, identifiers and addresses
    r"\btmp[a-z0-9_]{8}\b|\.tmp\w{6}\b|\btmp\.\w{6,}|\btmpxft_[\w-]+|\bcmTC_\w+",
    r"\b(?:pip-[a-z-]+|build-env|build-via-sdist|cibw-run|mesonpy|nightwheel)-\w{8}\b",
    r"\bcc\w{6}(?=\.(?:ltrans\d*\.)*(?:ltrans\.)?[os]\b)",
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-fA-F]+\b",
    r"\b(?=[a-f]*\d)[0-9a-f]{7,}\b",
    # Dates and times
    r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*Z?)?",
    r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? [\w ]{5,11} \d\d:\d\d:\d\d(?: [A-Z]{3,4})?",
    # Pythons, platforms and variants, and what they make of a file's name
    r"(?<![a-zA-Z])(?:[Cc]?[Pp]ython|cp|pypy|pp|py)[ -]?3[\d.]*t?(?![a-zA-Z])",
    rf"\b{_PLATFORM}[\w.-]*?{_MACHINE}|\b{_MACHINE}(?:-\w+){{0,3}}|\b(?:win32|darwin)\b",
    r"(?<![a-zA-Z_])(?:cu\d{2,3}|rocm[\d.]+)\b|\+(?:cpu|xpu)\b",
    r"\.(?:so|pyd|dylib|dll|exe|obj|o)\b",
    # Versions, line numbers, sizes and durations, but not the digits in a name
    r"(?<!\w)v?\d[\d.]*(?:(?:a|b|rc|dev|post)[\d.]*)*(?:\s?(?:[kKMG]i?B|ms|[smh]))?\b",
]
_PATTERNS = [re.compile(pattern) for pattern in _LEAVE_OUT]
#: The folders in `cub/version.h` are part of a header's name.
_HEADER = re.compile(r"[\w-]+(?:/[\w-]+)+\.(?:h|hh|hpp|cuh)")
_WORD = re.compile(r"\w+|(?<=')[^\w\s']{1,2}(?=')")


def signature(kind: FailureKind, *texts: str) -> str:
    """A short name for a cause, made from its kind and the texts that identify it.

    Like `compile-5d41402abc4b`; safe in a file name, a URL and a page.
    """
    digest = hashlib.sha256("\n".join(texts).encode(errors="replace"))
    return f"{kind}-{digest.hexdigest()[:12]}"


def essence(text: str) -> str:
    """A message without the parts that depend on where and when it was printed."""
    text = text.replace("/", " ") if _HEADER.fullmatch(text) else lines.with_plain_quotes(text)
    for pattern in _PATTERNS:
        text = pattern.sub(" ", text)
    return " ".join(_WORD.findall(text))


#: Failures that may pass on a retry. One that ran out of memory would need fewer compile jobs.
TRANSIENT: frozenset[FailureKind] = frozenset({"network", "runner", "disk-full"})
#: Failures with one signature each, since the line at which they strike is chance.
ONE_CAUSE: frozenset[FailureKind] = frozenset({"timeout", "out-of-memory", "disk-full"})
#: Failures whose signature comes from the rule, since the line names whatever was being fetched.
OUTSIDE: frozenset[FailureKind] = frozenset({"network", "runner"})

#: The kind of a failure in a runner's step when no rule knows better.
STEP_KINDS: dict[str, FailureKind] = {
    "environment": "dependency",
    "repair": "repair",
    "install": "dependency",
    "import": "test",
    "test": "test",
    "device-test": "test",
}

#: For rules without a hint of their own.
HINTS: dict[FailureKind, str] = {
    "compile": "Fix the source at the place named. A retry would fail in the same way.",
    "link": "Check the extension's list of sources and libraries, and the library search path.",
    "dependency": "Check that the requirement exists for this Python and platform.",
    "toolchain": "Install or update the tool on the pool or in the image, or exclude the target.",
    "test": "Run the failing tests against the installed wheel, on this Python and platform.",
    "compatibility": (
        "A change breaks what earlier releases offered. Restore it, or add it to the check's "
        "allow-list if the break is meant."
    ),
    "repair": "The wheel was built, but its libraries could not be bundled for the platform.",
    "timeout": "The end of the log shows what was running. If it was not stuck, raise the limit.",
    "out-of-memory": "Set build.memory, use fewer compile jobs (build.cores), or add memory.",
    "disk-full": "Free space on the build machine: caches, old images and temporary folders.",
    "network": "A server did not answer. Try again; if it lasts, check the address and the proxy.",
    "runner": "The build machine or its container engine failed, not the build. Try again.",
    "unknown": "No rule knows this failure. Read the log, and add a triage rule if it comes back.",
}

_LINES_BEFORE, _LINES_AFTER = 5, 8
_LINES_FOR_TOOL = 500
_LONGEST_HINT = 1000


def diagnose(log: Path, *, rules: Sequence[str] = (), step: str | None = None) -> Diagnosis:
    """Find why a build failed, from its log file.

    `rules` are the texts of a site's rule files. `step` is the runner's step that failed.
    """
    with log.open("rb") as stream:
        return diagnose_stream(stream, rules=rules, step=step)


def diagnose_stream(
    stream: io.BufferedReader, *, rules: Sequence[str] = (), step: str | None = None
) -> Diagnosis:
    """Find why a build failed, as `diagnose` does, reading `stream` once to its end."""
    site_rules = load(rules)
    matcher, blame = Matcher(site_rules, step or ""), Blame(site_rules)
    for block in blocks(stream):
        if not blame.settled:
            blame.weigh_all(matcher.hits(block), block)
    of_step = STEP_KINDS.get(step or "") or STEP_KINDS.get(matcher.step)
    blamed = blame.strongest()
    if blamed is None:
        return _without_cause(of_step or "unknown", block.tail())
    hit = blamed.hit
    earlier, later = blamed.block.around(hit.number)
    if hit.rule.kind != "unknown":
        return _with_cause(hit.rule.kind, hit, blame.items(hit.rule.kind), earlier, later)
    found = culprit(hit.message, *blamed.block.around(hit.number, _LINES_FOR_TOOL))
    found = found if found and (found.speaks or not of_step) else None
    kind = found.kind if found else of_step or "unknown"
    if hit.rule.role == "verdict":
        diagnosis = _without_cause(kind, earlier, verdict=[hit.line, *later[:_LINES_AFTER]])
    else:
        diagnosis = _with_cause(kind, hit, blame.items(kind), earlier, later)
    if found and not hit.rule.hint:
        hint = f"No rule knows this error. It came while {found.tool} ran, which gives the kind."
        return replace(diagnosis, hint=hint)
    return diagnosis


def known(kind: FailureKind, cause: str, log: Path | None = None) -> Diagnosis:
    """The diagnosis of a failure of known kind. Its excerpt is the end of `log`, if that exists."""
    tail: list[str] = []
    if log and log.is_file():
        with log.open("rb") as stream:
            tail = deque(blocks(stream), maxlen=1)[0].tail()
    return Diagnosis(
        kind=kind,
        transient=kind in TRANSIENT,
        cause=cause,
        excerpt=lines.excerpt(tail or cause.splitlines()),
        hint=HINTS[kind],
        signature=signature(kind) if kind in ONE_CAUSE else signature(kind, essence(cause[:2000])),
    )


def _with_cause(
    kind: FailureKind, hit: Hit, items: Sequence[str], earlier: list[str], later: list[str]
) -> Diagnosis:
    return Diagnosis(
        kind=kind,
        transient=kind in TRANSIENT if hit.rule.transient is None else hit.rule.transient,
        line=hit.number,
        cause=lines.printable(hit.message),
        excerpt=lines.excerpt([*earlier[-_LINES_BEFORE:], hit.line, *later[:_LINES_AFTER]]),
        hint=lines.printable(hit.filled(hit.rule.hint), _LONGEST_HINT) or HINTS[kind],
        signature=signature(kind, *_identity(kind, hit, items)),
        items=tuple(map(lines.printable, items)),
    )


def _without_cause(kind: FailureKind, tail: list[str], verdict: Sequence[str] = ()) -> Diagnosis:
    """The diagnosis of a failure that no rule explains, which goes by the log's last line."""
    said = [words for line in tail if (words := essence(lines.message(lines.shown(line))))]
    return Diagnosis(
        kind=kind,
        excerpt=lines.excerpt([*tail, *verdict]),
        hint=HINTS[kind],
        signature=signature(kind, *said[-1:]),
    )


def _identity(kind: FailureKind, hit: Hit, items: Sequence[str]) -> list[str]:
    """The texts from which the cause's signature is made."""
    if kind in ONE_CAUSE:
        return []
    if items:
        return sorted({essence(item) for item in items})
    if hit.subjects or kind in OUTSIDE:
        rule = hit.rule.name or repr(hit.rule.contains + hit.rule.pattern)
        return [rule, *map(essence, hit.subjects)]
    return [essence(hit.message)]
