"""One row for each job of a run, with what reports say of it, and grids of those rows."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Literal, NamedTuple

from packaging.version import Version

from orchestrator.index.catalog import File
from orchestrator.index.conditions import Condition, Listings, ProjectFiles
from orchestrator.model.accelerator import CPU, Variant
from orchestrator.model.attempt import Outcome
from orchestrator.model.base import format_duration, now
from orchestrator.model.finding import causes
from orchestrator.model.job import Job, Source
from orchestrator.model.plan import Run
from orchestrator.model.record import BROKEN, BUILT, LISTED, JobRecord, State
from orchestrator.model.target import Platform, Python, Target
from orchestrator.report.history import STRANDED, DatedMark, History

#: A state as it is shown: `lost` is `running` without a live coordinator, and a `running`
#: job that waits for its turn or for hosted tests is `pending`.
Look = State | Literal["lost", "yanked", "pruned", "untested"]
IsHeld = Callable[[JobRecord], bool]

_NEAR_TIMEOUT = 0.8
_LOST = "its coordinator stopped while it was building; `nightwheel run` takes it up"
#: The reason for a state, where the job's own is not public.
_REASONS: dict[State, str] = {
    "failed": "its build failed",
    "rejected": "its wheel broke a rule",
    "blocked": "something that it needs is missing",
    "unroutable": "no machine could build it",
    "cancelled": "somebody cancelled it",
}


@dataclass(frozen=True, kw_only=True)
class Row:
    """One job of a night, as reports show it. `blocked_by` are the broken jobs that it needs.

    `misplanned` says that a fault of the project or its recipe kept it from being planned.
    """

    id: str
    job: Job
    record: JobRecord
    condition: Condition
    files: ProjectFiles | None
    source: Source
    look: Look
    blocked_by: tuple[str, ...]
    history: History
    misplanned: bool = False

    @property
    def listed(self) -> bool:
        """Whether the job is published or reused, and an installer gets its wheel."""
        return self.look in LISTED

    @property
    def shown(self) -> Look:
        """What a grid shows for it. `look` stays `published` or `reused` for an untested wheel."""
        return "untested" if self.condition.untested else self.look

    @property
    def under_way(self) -> bool:
        """Whether a live coordinator has its attempt, which may still wait for its turn."""
        return self.look == "running" or (self.look == "pending" and bool(self.record.queued_on))

    @property
    def broken(self) -> bool:
        """Whether the job has ended without a wheel."""
        return self.condition.state in BROKEN

    @property
    def unread_source(self) -> bool:
        """Whether the job failed because its source could not be read."""
        is_blocked = self.look == "failed" and bool(self.job.blocked)
        return is_blocked and self.record.night.purpose.plan_grows

    @property
    def file(self) -> File | None:
        """The job's wheel as the index knows it, yanked or not."""
        wheel = self.condition.wheel
        return self.files.by_name.get(wheel.filename) if wheel and self.files else None

    @property
    def promoted(self) -> bool:
        """Whether the job's wheel is in `release`."""
        return bool(self.file and self.file.promoted)

    @property
    def unlisted(self) -> bool:
        """Whether the job's wheel has left the pages, so that no undo of a yank brings it back."""
        return bool(self.file and self.file.unlisted)

    @property
    def outcome(self) -> Outcome | None:
        """The outcome that explains the job's state, if there is one."""
        return self.condition.outcome

    @property
    def reason(self) -> str:
        """Why the job is not as it should be; empty if it is."""
        if self.look == "lost":
            return _LOST
        if self.look == "pending" and self.record.queued_on:
            return f"it waits for its turn on {self.record.queued_on}"
        if self.look == "pending" and self.record.awaits:
            return f"its wheel waits for tests on {', '.join(self.record.awaits)}"
        if self.condition.reason or not self.broken:
            return self.condition.reason
        if self.blocked_by:
            return f"it needs {self.blocked_by[0]}"
        diagnosis = self.outcome and self.look == "failed" and self.outcome.diagnosis
        return (
            f"a failure of kind {diagnosis.kind}" if diagnosis else _REASONS[self.condition.state]
        )

    @cached_property
    def last_good(self) -> DatedMark | None:
        """The latest night whose wheel of this job can still be installed.

        None before a stranded wheel does, since upstreams delete their oldest files first.
        """
        trail = takewhile(lambda p: p.mark.signature != STRANDED, self.history.trail(self.id))
        good = (past for past in trail if past.mark.state in LISTED)
        return next(
            (p for p in good if not self.files or self.files.live(self.job, p.mark.version)), None
        )

    @property
    def last_passed(self) -> DatedMark | None:
        """The latest night on which the job was good, even if that wheel has been pruned."""
        return self.history.last_good(self.id)

    @cached_property
    def failures(self) -> list[DatedMark]:
        """The broken nights since the last good one, newest first."""
        return self.history.failures(self.id)

    @cached_property
    def warnings(self) -> list[str]:
        """What deserves a look although the job has its wheel."""
        record = self.record
        if self.look not in BUILT or record.made is None:
            return []
        found = list(record.made.warnings)
        if record.failed_rebuild:
            found.insert(0, record.failed_rebuild)
        elif (self.job.is_sdist and not self.condition.wheel) or (
            self.look == "staged" and self.reason
        ):
            found.insert(0, self.condition.reason)
        if record.state != "reused":
            found += _near_timeout(self.job, record.made) + _second_try(record)
            # A loss shows only once, since this wheel is the next one's last good one.
            losses = causes(each for each in record.made.findings if each.rule == "regression")
            found += (loss.statement for loss in losses)
        return found


def rows_of(
    run: Run,
    conditions: Mapping[str, Condition],
    listings: Listings,
    history: History,
    is_held: IsHeld,
) -> dict[str, Row]:
    """A night's rows by job id, in the plan's order."""
    rows: dict[str, Row] = {}
    for job, record in run:
        condition = conditions[job.id]
        unheld = record.state == "running" and not is_held(record)
        idle: Look = "pending" if record.awaits or not unheld else "lost"
        serving = run.jobs.get(job.serving_job, job)
        needs = (*job.built_from, *serving.needs) if condition.state == "blocked" else ()
        rows[job.id] = Row(
            id=job.id,
            job=job,
            record=record,
            condition=condition,
            files=listings.get(job.project),
            source=run.plan.source_of(job).followed,
            look=idle if unheld or record.queued_on else condition.withdrawn or condition.state,
            blocked_by=tuple(n for n in dict.fromkeys(needs) if n in rows and rows[n].broken),
            history=history,
            misplanned=run.plan.recipes[job.recipe].error_is_ours,
        )
    # A wheel may also be yanked because of one that is no need, such as one that an extra pins.
    asked = (row for row in rows.values() if row.condition.yank and row.condition.state == "failed")
    yanked = {row.file.filename: row.job.serving_job for row in asked if row.file}
    for row in list(rows.values()):
        origin = row.condition.yank and yanked.get(row.condition.yank.because_of or "")
        if origin and not row.blocked_by:
            rows[row.id] = replace(row, blocked_by=(origin,))
    return rows


def has_live_lease(record: JobRecord) -> bool:
    """Whether a coordinator holds the job, and its lease has not expired."""
    return record.lease is not None and record.lease.expires > now()


def _near_timeout(job: Job, made: Outcome) -> list[str]:
    limit = job.settings.build.timeout
    if made.seconds < _NEAR_TIMEOUT * limit:
        return []
    took = format_duration(made.seconds)
    return [f"nears its time-out: took {took} of {format_duration(limit)}; raise build.timeout"]


def _second_try(record: JobRecord) -> list[str]:
    """A warning if the job passed only on a retry. A rebuild that somebody asked for is none."""
    outcomes = (attempt.outcome for attempt in record.recent_attempts[:-1])
    kinds = {
        outcome.diagnosis.kind
        for outcome in outcomes
        if outcome and outcome.diagnosis and outcome.state == "failed"
    }
    if not kinds or record.failed_rebuild:
        return []
    return [f"flaky: passed on a retry after a failure of kind {', '.join(sorted(kinds))}"]


class Symbol(NamedTuple):
    """How reports draw a job's state.

    Each state has a glyph of its own, so that no report depends on colour.
    """

    glyph: str
    tone: str


SYMBOLS: dict[Look, Symbol] = {
    "published": Symbol("✓", "good"),
    "reused": Symbol("=", "good"),
    "untested": Symbol("◇", "warn"),
    "staged": Symbol("↑", "busy"),
    "running": Symbol("»", "busy"),
    "pending": Symbol("○", "idle"),
    "lost": Symbol("?", "warn"),
    "failed": Symbol("✕", "bad"),
    "rejected": Symbol("!", "bad"),
    "yanked": Symbol("⊘", "bad"),
    "pruned": Symbol("·", "idle"),
    "blocked": Symbol("■", "warn"),
    "unroutable": Symbol("Ø", "warn"),
    "cancelled": Symbol("/", "warn"),
}


@dataclass(frozen=True, kw_only=True)
class Grid:
    """A table of one recipe's jobs, with a column for each Python.

    `lines` has a row, or None, for each of `pythons`. `variant` is None without that axis.
    """

    variant: Variant | None
    pythons: list[Python]
    lines: dict[Platform, list[Row | None]]


def grids_of(rows: Iterable[Row]) -> list[Grid]:
    """One recipe's grids. They have the same columns, so that they line up, and lack the sdist."""
    cells = {row.job.target: row for row in rows if not row.job.is_sdist}
    pythons = sorted({target.python for target in cells})
    platforms: dict[Variant, set[Platform]] = {}
    for target in cells:
        platforms.setdefault(target.variant, set()).add(target.platform)
    accelerated = any(row.job.accelerated or row.job.axes for row in cells.values())
    return [
        Grid(
            variant=variant if accelerated else None,
            pythons=pythons,
            lines={
                platform: [cells.get(Target(python, platform, variant)) for python in pythons]
                for platform in sorted(platforms[variant])
            },
        )
        for variant in sorted(platforms, key=variant_order)
    ]


def variant_order(variant: Variant) -> tuple[bool, str, tuple[int, ...], Version]:
    """The key that sorts variants: `cpu` first, then by toolkit, its version and the axes."""
    first = variant.accelerator
    return first != CPU, first.toolkit or first.name, first.toolkit_version, Version(f"0+{variant}")
