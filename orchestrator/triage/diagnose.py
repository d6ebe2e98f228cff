"""Why a build failed, from its log."""

import io
from collections import deque
from collections.abc import Sequence
from pathlib import Path

from orchestrator.model.diagnosis import Diagnosis, FailureKind
from orchestrator.triage import lines
from orchestrator.triage.blame import Blame, Blamed
from orchestrator.triage.kinds import HINTS, ONE_CAUSE, OUTSIDE, STEP_KINDS, TRANSIENT
from orchestrator.triage.matching import Hit, Matcher
from orchestrator.triage.reading import blocks
from orchestrator.triage.rules import built_in, load
from orchestrator.triage.signature import essence, signature

_LINES_BEFORE, _LINES_AFTER = 4, 8


def diagnose(log: Path, *, rules: Sequence[str] = (), step: str | None = None) -> Diagnosis:
    """`rules` are the texts of a site's rule files. `step` is the runner's step that failed."""
    with log.open("rb") as stream:
        return diagnose_stream(stream, rules=rules, step=step)


def diagnose_stream(
    stream: io.BufferedReader, *, rules: Sequence[str] = (), step: str | None = None
) -> Diagnosis:
    """Reads `stream` once, to its end."""
    site_rules = load(rules)
    matcher = Matcher([r for r in (*site_rules, *built_in()) if not r.steps or step in r.steps])
    blame = Blame(site_rules)
    for block in blocks(stream):
        for hit in () if blame.settled else matcher.hits(block):
            if not blame.settled:
                blame.weigh(hit, block)
    fallback = STEP_KINDS.get(step or "", "unknown")
    if blamed := blame.strongest():
        kind = fallback if blamed.hit.rule.kind == "unknown" else blamed.hit.rule.kind
        return _of_line(kind, blamed, blame.items(kind))
    return _of_tail(fallback, block.tail())


def known(kind: FailureKind, cause: str, log: Path | None = None) -> Diagnosis:
    """A failure whose kind the caller knows. The excerpt is the end of `log`, if it is there."""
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


def _of_line(kind: FailureKind, blamed: Blamed, items: tuple[str, ...]) -> Diagnosis:
    hit, rule = blamed.hit, blamed.hit.rule
    earlier, later = blamed.block.around(hit.number)
    # A verdict says only that something failed; why is somewhere above it.
    before = 3 * _LINES_BEFORE if rule.role == "verdict" else _LINES_BEFORE
    return Diagnosis(
        kind=kind,
        transient=kind in TRANSIENT if rule.transient is None else rule.transient,
        line=hit.number,
        cause=lines.printable(hit.message),
        excerpt=lines.excerpt([*earlier[-before:], hit.line, *later[:_LINES_AFTER]]),
        hint=lines.printable(rule.hint.replace("{subject}", _subject(hit)), 1000) or HINTS[kind],
        signature=signature(kind, *_identity(kind, hit, items, earlier)),
        items=tuple(map(lines.printable, items)),
    )


def _of_tail(kind: FailureKind, tail: list[str]) -> Diagnosis:
    return Diagnosis(
        kind=kind,
        excerpt=lines.excerpt(tail),
        hint=HINTS[kind],
        signature=signature(kind, *_last_words(tail)),
    )


def _subject(hit: Hit) -> str:
    return hit.subjects[-1] if hit.subjects else "it"


def _identity(kind: FailureKind, hit: Hit, items: Sequence[str], earlier: list[str]) -> list[str]:
    """What tells this cause from others of its kind."""
    if kind in ONE_CAUSE:
        return []
    if items:
        return sorted({essence(item) for item in items})
    if hit.subjects or kind in OUTSIDE:
        return [hit.rule.name or repr(hit.rule), *map(essence, hit.subjects)]
    if hit.rule.role == "verdict":
        return _last_words(earlier)
    return [essence(hit.message)]


def _last_words(tail: list[str]) -> list[str]:
    said = (essence(lines.message(lines.shown(line))) for line in tail)
    return [words for words in said if words][-2:]
