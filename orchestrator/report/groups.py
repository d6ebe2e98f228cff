"""Broken jobs grouped by cause, and what the jobs of a group have in common."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import get_args

from orchestrator.model.accelerator import TOOLKIT_NAMES
from orchestrator.model.finding import Cause, Diagnosis, causes
from orchestrator.model.job import Job, without
from orchestrator.report.rows import Row
from orchestrator.report.verdict import Label, Verdict, judge
from orchestrator.text.words import counted, some

_ORDER: tuple[Label, ...] = get_args(Label)
#: Gives the traits of a recipe's jobs, by job id.
_TraitsByRecipe = Callable[[str], dict[str, dict[str, int]]]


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
        if not (refusal := self.example.condition.refusal):
            return ""
        said = str(refusal)
        advice = "Try a further fix with `build`, and respin from its commit with `rebuild --ref`"
        if refusal.needs_new_version:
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
        """A compiler error that the build ignored before it made the rejected wheel, if any."""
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
        """The cause and the excerpt, or the excerpt alone if it includes the cause."""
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
        """The hint, unless the cause has it already, as a finding's message does."""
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
    """The broken jobs, grouped by cause.

    Groups that cost a required wheel come first, and then the most urgent.
    """
    members: dict[str, list[Row]] = {}
    blocked: dict[str, list[Row]] = {}
    for row in (row for row in rows.values() if row.broken):
        first = row
        while first.blocked_by:
            first = rows[first.blocked_by[0]]
        cause = first.history.tonight.marks[first.id].cause
        (members if first is row else blocked).setdefault(cause, []).append(row)
    jobs = [row.job for row in rows.values()]
    minors = sorted({job.target.python.minor for job in jobs})
    traits_in = cache(lambda name: {j.id: _traits(j, minors) for j in jobs if j.recipe == name})
    groups = [_group(found, blocked.get(cause, []), traits_in) for cause, found in members.items()]
    return sorted(
        groups, key=lambda g: (not g.required, _ORDER.index(g.verdict.label), -len(g.rows))
    )


def _group(rows: list[Row], blocked: list[Row], traits_in: _TraitsByRecipe) -> Group:
    verdicts = [judge(row) for row in rows]
    votes = Counter(verdict.label for verdict in verdicts)
    label = max(_ORDER, key=lambda label: votes[label])
    verdict, example = min(
        (pair for pair in zip(verdicts, rows, strict=True) if pair[0].label == label),
        key=lambda pair: (bool(pair[1].job.served_by), not pair[0].last_good, pair[0].since),
    )
    common = _common([row.job for row in rows], traits_in)
    return Group(
        rows=tuple(rows), blocked=tuple(blocked), example=example, verdict=verdict, common=common
    )


def _common(jobs: list[Job], traits_in: _TraitsByRecipe) -> str:
    """What sets several jobs apart from the rest of their recipes: "all on Windows with CUDA".

    It names the fewest shared traits that rule out as many other jobs as all of them do.
    """
    if len(jobs) < 2 or any(job.is_sdist for job in jobs):
        return ""
    breadth, *others = (traits_in(job.recipe)[job.id] for job in jobs)
    shared = [trait for trait in breadth if all(trait in other for other in others)]
    siblings = [own for name in {job.recipe for job in jobs} for own in traits_in(name).values()]

    def having(traits: set[str]) -> int:
        return sum(traits <= own.keys() for own in siblings)

    exact = having(set(shared))
    # Narrow traits go first, so that "Windows" is said where it is as exact as "win_amd64".
    for trait in sorted(shared, key=breadth.__getitem__):
        if having(set(shared) - {trait}) == exact:
            shared.remove(trait)
    first, *rest = shared or [""]
    return first and f"all on {first}" + f" with {' and '.join(rest)}" * bool(rest)


def _traits(job: Job, minors: list[int]) -> dict[str, int]:
    """Words for a job's target, in the order in which they are said, each with how broad it is."""
    platform, python, variant = job.target.platform, job.target.python, job.target.variant
    found = {
        platform.row.display_name: 8,
        str(platform): 5,
        TOOLKIT_NAMES[variant.toolkit] if variant.toolkit else "": 7,
        str(without(job.target, job.axes).variant): 4,
        "free-threaded Python" if python.free_threaded else "": 6,
        f"Python {python}": 3,
        **{f"Python 3.{minor} or newer": 2 for minor in minors if minor <= python.minor},
        **{f"Python 3.{minor} or older": 1 for minor in minors[::-1] if minor >= python.minor},
        **{f"{axis.name} {axis.value}": 0 for axis in job.axes},
    }
    return {trait: breadth for trait, breadth in found.items() if trait}
