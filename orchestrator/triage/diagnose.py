"""Why a build failed, from its log."""

import io
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from orchestrator.model.diagnosis import Diagnosis, FailureKind
from orchestrator.triage import lines
from orchestrator.triage.blame import Blame
from orchestrator.triage.matching import Hit, Matcher
from orchestrator.triage.reading import blocks
from orchestrator.triage.rules import load
from orchestrator.triage.signature import essence, signature

#: The same attempt may pass later. After running out of memory only a smaller one may.
TRANSIENT: frozenset[FailureKind] = frozenset({"network", "runner", "disk-full"})
#: Which line of the build they happened to strike says nothing about them.
ONE_CAUSE: frozenset[FailureKind] = frozenset({"timeout", "out-of-memory", "disk-full"})
#: The rule tells their causes apart, since the line names whatever was being fetched or run.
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
    "out-of-memory": "Use fewer compile jobs (MAX_JOBS) or fewer slots, or add memory.",
    "disk-full": "Free space on the build machine: caches, old images and temporary folders.",
    "network": "A server did not answer. Try again; if it lasts, check the address and the proxy.",
    "runner": "The build machine or its container engine failed, not the build. Try again.",
    "unknown": "No rule knows this failure. Read the log, and add a triage rule if it comes back.",
}

_LINES_BEFORE, _LINES_AFTER = 5, 8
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
    fallback = STEP_KINDS.get(step or "") or STEP_KINDS.get(matcher.step, "unknown")
    blamed = blame.strongest()
    if blamed is None:
        return _without_cause(fallback, block.tail())
    hit = blamed.hit
    kind = fallback if hit.rule.kind == "unknown" else hit.rule.kind
    earlier, later = blamed.block.around(hit.number)
    if hit.rule.role == "verdict" and hit.rule.kind == "unknown":
        return _without_cause(kind, earlier, verdict=[hit.line, *later[:_LINES_AFTER]])
    return _with_cause(kind, hit, blame.items(kind), earlier, later)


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
    """What tells this cause from others of its kind."""
    if kind in ONE_CAUSE:
        return []
    if items:
        return sorted({essence(item) for item in items})
    if hit.subjects or kind in OUTSIDE:
        return [
            hit.rule.name or repr(hit.rule.contains + hit.rule.pattern),
            *map(essence, hit.subjects),
        ]
    return [essence(hit.message)]
