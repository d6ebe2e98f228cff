"""Broken jobs, gathered by cause."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import get_args

from orchestrator.model.diagnosis import Diagnosis
from orchestrator.model.finding import Cause, causes
from orchestrator.model.plan import NEEDS_A_NEW_NIGHT
from orchestrator.report.analysis.rows import Row
from orchestrator.report.analysis.traits import Traits
from orchestrator.report.analysis.verdict import Label, Verdict, judge
from orchestrator.text.words import counted, some

_ORDER: tuple[Label, ...] = get_args(Label)


@dataclass(frozen=True, kw_only=True)
class Group:
    """Jobs that went wrong for one cause.

    `rows` share a cause, and `blocked` wait for them. `example` speaks for the group. `common` is
    what sets these jobs apart from the rest of their recipes: "all on Windows".
    """

    rows: tuple[Row, ...]
    blocked: tuple[Row, ...]
    example: Row
    verdict: Verdict
    common: str

    @property
    def required(self) -> bool:
        """Whether the cause costs a required wheel."""
        return any(row.job.required for row in (*self.rows, *self.blocked))

    @property
    def refusal(self) -> str:
        """Why the last respin of these jobs was refused, and what will work; empty if none was."""
        said = self.example.condition.refusal
        if not said:
            return ""
        advice = "Try a further fix with `build`, and respin from its commit with `rebuild --ref`"
        if said.endswith(NEEDS_A_NEW_NIGHT):
            advice = "The next night builds it; a respin takes only a commit that leaves them alone"
        return f"{said[0].upper()}{said[1:]}. {advice}."

    @property
    def diagnosis(self) -> Diagnosis | None:
        """What the example's log gave as the cause, if anything."""
        return self.example.outcome.diagnosis if self.example.outcome else None

    @cached_property
    def errors(self) -> list[Cause]:
        """The causes for which the example's wheel was rejected."""
        findings = self.example.outcome.findings if self.example.outcome else ()
        return causes(finding for finding in findings if finding.severity == "error")

    @property
    def kind(self) -> str:
        """The kind of failure, or else the example's state."""
        failed = self.example.look == "failed"
        return self.diagnosis.kind if failed and self.diagnosis else self.example.look

    @property
    def cause(self) -> str:
        """What went wrong, in one line."""
        if self.errors:
            return self.errors[0].line
        return (self.diagnosis and self.diagnosis.cause.strip()) or self.example.reason

    @property
    def passed_over(self) -> str:
        """The compiler's error after which the build went on to make the rejected wheel, if any."""
        found = self.diagnosis if self.errors else None
        return found.cause.strip() if found and found.kind != "unknown" else ""

    @property
    def excerpt(self) -> str:
        """The further causes, or the lines of the log around the cause."""
        if self.errors and not self.passed_over:
            return "\n".join(error.line for error in self.errors[1:10])
        return self.diagnosis.excerpt if self.diagnosis else ""

    @property
    def evidence(self) -> str:
        """The excerpt, after the cause unless it holds that."""
        held = self.cause in self.excerpt
        return self.excerpt if held else f"{self.cause}\n{self.excerpt}".strip()

    @property
    def hint(self) -> str:
        """What to try; empty if nothing is known."""
        if self.errors:
            return self.errors[0].example.fix
        return self.diagnosis.hint if self.diagnosis else ""

    @property
    def further_hint(self) -> str:
        """The hint, unless the cause already holds it."""
        return "" if self.hint in self.cause else self.hint

    @property
    def headline(self) -> str:
        """The group's title: its one job, or how many jobs there are and what they share."""
        if len(self.rows) == 1:
            return self.example.id
        recipes = some(list(dict.fromkeys(row.job.recipe for row in self.rows)), 3)
        parts = (f"{recipes}: {counted(len(self.rows), 'job')}", "one cause", self.common)
        return ", ".join(filter(None, parts))


def groups_of(rows: Mapping[str, Row]) -> list[Group]:
    """The jobs that want attention, grouped by cause: first the groups that cost a required wheel,
    then by how much they want attention.
    """
    members: dict[tuple[str, str], list[Row]] = {}
    blocked: dict[tuple[str, str], list[Row]] = {}
    causes: dict[str, tuple[str, str]] = {}
    for row in rows.values():
        if row.blocked_by:
            causes[row.id] = causes[row.blocked_by[0]]
            blocked.setdefault(causes[row.id], []).append(row)
        elif row.broken:
            causes[row.id] = _cause(row)
            members.setdefault(causes[row.id], []).append(row)
    traits = Traits(row.job for row in rows.values() if members)
    groups = [_group(found, blocked.get(cause, []), traits) for cause, found in members.items()]
    return sorted(
        groups, key=lambda g: (not g.required, _ORDER.index(g.verdict.label), -len(g.rows))
    )


def _cause(row: Row) -> tuple[str, str]:
    signature = row.history.tonight.marks[row.id].signature
    if signature:
        # The same rule broken by two packages is two mistakes.
        return row.job.recipe if row.look == "rejected" else row.look, signature
    reason, target = row.reason, row.job.target
    for part in (row.id, target, target.identifier, target.python.tag, f"Python {target.python}"):
        reason = reason.replace(str(part), "")
    return row.look, reason


def _group(rows: list[Row], blocked: list[Row], traits: Traits) -> Group:
    verdicts = [judge(row) for row in rows]
    votes = Counter(verdict.label for verdict in verdicts)
    label = max(_ORDER, key=lambda label: votes[label])
    verdict, example = min(
        (pair for pair in zip(verdicts, rows, strict=True) if pair[0].label == label),
        key=lambda pair: (bool(pair[1].job.served_by), not pair[0].last_good, pair[0].since),
    )
    return Group(
        rows=tuple(rows),
        blocked=tuple(blocked),
        example=example,
        verdict=verdict,
        common=traits.common([row.job for row in rows]),
    )
