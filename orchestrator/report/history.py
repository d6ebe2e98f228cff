"""The history: a small summary, or sheet, of each night, and the questions that sheets answer.

Each night is one document, so writing tonight's costs the same however long the history is.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime, time, timedelta
from typing import NamedTuple

from pydantic import Field

from orchestrator.errors import FormatError
from orchestrator.index.conditions import Condition, conditions_of, read_listings
from orchestrator.model.attempt import Outcome
from orchestrator.model.base import Document, Value
from orchestrator.model.job import Job, Upstream, digest_of
from orchestrator.model.plan import Commit, Run
from orchestrator.model.record import BROKEN, LISTED, JobRecord, State
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout, runs
from orchestrator.store.base import Entry, Store, in_parallel
from orchestrator.text.logs import log

#: The `signature` of a job that was broken earlier in the same night, of a yanked one, and of one
#: whose upstream has deleted a file.
MENDED, YANKED, STRANDED = "mended", "yanked", "stranded"

#: The nights that are kept whole and shown.
WINDOW = 30
_RETIRED_DAYS = 365


class Mark(NamedTuple):
    """One job on one night. A tuple, because a sheet holds thousands.

    `at` is when it came to this state, in seconds since 1970. `inputs` is a key of its sheet's.
    A job that is being rebuilt keeps the state of its listed wheel. Broken jobs with an equal
    `cause` form one group.
    """

    state: State
    at: float
    version: str
    seconds: float | None
    size: int | None
    signature: str
    inputs: str
    cause: str = ""


class Inputs(Value):
    """What a job was built from, in enough detail to say what changed between two nights.

    `sources` are hashes by recipe: the job's own, and those of its needs.
    """

    sources: dict[str, str]
    commit: str | None = None
    settings: str = ""
    packages: dict[str, str] = Field(default={})
    toolchain: dict[str, str] = Field(default={})
    image: str | None = None
    upstreams: tuple[Upstream, ...] = ()
    #: As in the job's record. None if it is not known.
    from_upstreams: dict[str, str] | None = None


class Sheet(Document):
    """What the history keeps of one night.

    `broken` counts required jobs. `projects` and the night's new `commits` are by recipe.
    `published_as` has the name of each job that has another than its project's.
    """

    DISPOSABLE = True

    night: RunId
    frozen_at: datetime
    broken: int = 0
    complete: bool = False
    projects: dict[str, str] = Field(default={})
    published_as: dict[str, str] = Field(default={})
    commits: dict[str, tuple[Commit, ...]] = Field(default={})
    marks: dict[str, Mark] = Field(default={})
    inputs: dict[str, Inputs] = Field(default={})

    @property
    def mended(self) -> int:
        """How many jobs broke and were mended within the night."""
        return sum(mark.signature == MENDED for mark in self.marks.values())

    @property
    def ended(self) -> bool:
        """Whether every job of the night has ended."""
        return all(mark.state in LISTED or mark.state in BROKEN for mark in self.marks.values())


def sheet_of(run: Run, conditions: Mapping[str, Condition]) -> Sheet:
    """The history's summary of a run."""
    plan = run.plan
    lineage = _lineage(run)
    marks, inputs = {}, {}
    for job, record in run:
        given = _inputs(run, job, record, conditions[job.id].outcome, lineage[job.id])
        key = _digest(given)
        inputs[key] = given
        marks[job.id] = _mark(job, record, conditions[job.id], key)
    return Sheet(
        night=plan.night,
        frozen_at=plan.frozen_at,
        broken=sum(job.required and marks[job.id].state in BROKEN for job in plan.jobs),
        complete=all(conditions[job.id].state in LISTED for job in plan.jobs if job.required),
        projects={name: recipe.project for name, recipe in plan.recipes.items()},
        published_as={job.id: job.project for job in plan.jobs if job.publish_as},
        commits={name: recipe.commits for name, recipe in plan.recipes.items()},
        marks=marks,
        inputs=inputs,
    )


def signature_of(condition: Condition) -> str:
    """A key that is equal for broken jobs with the same cause; empty if none is known."""
    outcome = condition.outcome
    if condition.mended:
        return MENDED
    if condition.withdrawn == "yanked":
        return YANKED
    if condition.stranded:
        return STRANDED
    if outcome is None or condition.state not in ("failed", "rejected"):
        return ""
    rules = {finding.rule for finding in outcome.findings if finding.severity == "error"}
    if condition.state == "rejected" and rules:
        return "rejected:" + ",".join(sorted(rules))
    return outcome.diagnosis.signature if outcome.diagnosis else ""


def _cause(job: Job, condition: Condition) -> str:
    signature = signature_of(condition)
    if yank := condition.yank:
        return yank.id or yank.at.isoformat()
    if signature not in ("", YANKED, STRANDED):
        # The same rule broken by two packages is two mistakes.
        return f"{job.recipe} {signature}" if condition.state == "rejected" else signature
    reason, target = condition.reason, job.target
    for part in (job.id, target, target.identifier, target.python.tag, f"Python {target.python}"):
        reason = reason.replace(str(part), "")
    return digest_of([condition.state, reason])[:12]


def as_of(night: RunId, moment: datetime) -> datetime:
    """The time from which to count the age of work that was done at `moment`.

    For a past night that is the night's end: building it again today makes it no fresher.
    """
    if night.day >= moment.astimezone(UTC).date():
        return moment
    return datetime.combine(night.day + timedelta(days=1), time(), UTC)


def _mark(job: Job, record: JobRecord, condition: Condition, inputs: str) -> Mark:
    outcome = condition.outcome
    stays = record.replaces and condition.installable and record.state not in BROKEN
    # Renewing a lease touches `updated`, and must not make the sheet change.
    running = record.state == "running" and record.attempts
    moment = record.attempts[-1].claimed if running else record.updated
    return Mark(
        state=record.listed_state if stays else condition.state,
        at=round(moment.timestamp(), 3) if moment else 0,
        version=job.version,
        seconds=round(outcome.seconds, 1) if outcome and record.state != "reused" else None,
        size=record.wheel.size if record.wheel else None,
        signature=signature_of(condition),
        inputs=inputs,
        cause=_cause(job, condition) if condition.state in BROKEN else "",
    )


def _lineage(run: Run) -> dict[str, frozenset[str]]:
    """The recipes that go into each job: its own, and those of its needs at any depth."""
    found: dict[str, frozenset[str]] = {}
    for job in run.plan.jobs:
        found[job.id] = frozenset({job.recipe}).union(*(found.get(need, ()) for need in job.needs))
    return found


def _inputs(
    run: Run, job: Job, record: JobRecord, outcome: Outcome | None, recipes: frozenset[str]
) -> Inputs:
    planned = run.plan.recipes
    source = run.plan.source_of(job)
    packages = dict(outcome.dependencies) if outcome else {}
    packages |= {upstream.project: upstream.version for upstream in job.upstreams}
    # Our own projects are left out: their versions change nightly, and `sources` covers them.
    ours = {planned[name].project for name in recipes} | set(job.names.values())
    return Inputs(
        sources={name: planned[name].source.digest for name in sorted(recipes)}
        | {job.recipe: source.digest},
        commit=source.followed.commit,
        settings=_digest(job.settings),
        packages={name: packages[name] for name in sorted(packages.keys() - ours)},
        toolchain=outcome.toolchain if outcome else {},
        image=outcome.image if outcome else None,
        upstreams=job.upstreams,
        from_upstreams=record.from_upstreams.get(record.install_key(job.id)),
    )


def _digest(value: Value) -> str:
    # Without defaults, so that a setting added by a later version is not taken for an edit.
    return hashlib.sha256(value.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:12]


class DatedMark(NamedTuple):
    """A job's mark, with the sheet of its night."""

    sheet: Sheet
    mark: Mark

    @property
    def night(self) -> RunId:
        """The night that the mark is of."""
        return self.sheet.night

    @property
    def inputs(self) -> Inputs:
        """What the job was given on that night."""
        return self.sheet.inputs[self.mark.inputs]

    @property
    def moment(self) -> datetime:
        """The time from which the mark's age is counted."""
        at = datetime.fromtimestamp(self.mark.at, UTC) if self.mark.at else self.sheet.frozen_at
        return as_of(self.night, at)


class History:
    """The nights up to and including `tonight`. Later ones among `sheets` are left out."""

    def __init__(self, tonight: Sheet, sheets: Iterable[Sheet] = ()) -> None:
        self.stored = sheets = list(sheets)
        others = sorted({sheet.night for sheet in sheets} - {tonight.night})
        #: The real nights after this one, and all nights that lie in the future.
        self.newer = [night for night in others if night > tonight.night and not night.is_future]
        self.future = [night for night in (*others, tonight.night) if night.is_future]
        earlier = (sheet for sheet in sheets if sheet.night < tonight.night)
        self.tonight = tonight
        self.sheets = [*sorted(earlier, key=lambda sheet: sheet.night), tonight]
        # A past night is drawn as it ended, whatever has been yanked since.
        ended = [sheet for sheet in sheets if self.newer and sheet.night == tonight.night]
        self.shown = [*self.sheets[-WINDOW:-1], *(ended or [tonight])]

    def trail(self, job_id: str) -> Iterator[DatedMark]:
        """The job's marks, newest first."""
        for sheet in reversed(self.sheets):
            if mark := sheet.marks.get(job_id):
                yield DatedMark(sheet, mark)

    def last_good(self, job_id: str) -> DatedMark | None:
        """The job's latest mark as published or reused, if any."""
        return next((past for past in self.trail(job_id) if past.mark.state in LISTED), None)

    def failures(self, job_id: str) -> list[DatedMark]:
        """The broken nights since the last good one, newest first."""
        found = []
        for past in self.trail(job_id):
            if past.mark.state in LISTED:
                break
            if past.mark.state in BROKEN:
                found.append(past)
        return found

    def before(self) -> "History | None":
        """The history as it was one night earlier."""
        return History(self.sheets[-2], self.sheets) if len(self.sheets) > 1 else None

    def commits_after(self, night: RunId, recipe: str) -> list[Commit]:
        """A recipe's commits since the given night, newest first."""
        later = (sheet for sheet in reversed(self.sheets) if sheet.night > night)
        commits = (commit for sheet in later for commit in sheet.commits.get(recipe, ()))
        return list({commit.sha: commit for commit in commits}.values())

    def retired(self) -> dict[str, RunId]:
        """The jobs that once were planned and tonight are not, with their first night away."""
        left: dict[str, RunId] = {}
        for sheet, following in zip(self.sheets, self.sheets[1:], strict=False):
            left |= dict.fromkeys(sheet.marks.keys() - following.marks.keys(), following.night)
        return {job_id: left[job_id] for job_id in sorted(left.keys() - self.tonight.marks.keys())}

    def thinned(self) -> Iterator[tuple[Sheet, Sheet | None]]:
        """Each sheet before the window, with the part of it to keep; None if nothing is needed."""
        old = self.sheets[:-WINDOW]
        needed = self._needed() if old else {}
        for sheet in old:
            if sheet.night not in needed:
                yield sheet, None
                continue
            marks = {job_id: sheet.marks[job_id] for job_id in sorted(needed[sheet.night])}
            inputs = {mark.inputs: sheet.inputs[mark.inputs] for mark in marks.values()}
            yield sheet, sheet.replace(marks=marks, inputs=inputs)

    def _needed(self) -> dict[RunId, set[str]]:
        """The old marks to keep: each job's last good, first broken and last planned night.

        The night on which a job left the plan is kept too.
        """
        retired = {
            job_id: left
            for job_id, left in self.retired().items()
            if self.tonight.night.days_after(left) < _RETIRED_DAYS
        }
        needed: dict[RunId, set[str]] = {left: set() for left in retired.values()}
        for job_id in (*self.tonight.marks, *retired):
            newest = next(self.trail(job_id))
            for past in (newest, self.last_good(job_id), *self.failures(job_id)[-1:]):
                if past:
                    needed.setdefault(past.night, set()).add(job_id)
        return needed


class HistoryStore:
    """The history in a store: one sheet for each night."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def sheets(self) -> dict[RunId, Sheet]:
        """Every sheet that can be read, by night."""
        found = in_parallel(self._sheet, self._store.list(layout.HISTORY))
        return {sheet.night: sheet for sheet in found if sheet}

    def record(self, run: Run) -> tuple[Run, Sheet]:
        """Store a night's sheet. The run is read again, and returned, if another's is newer."""

        def change(stored: Sheet | None) -> Sheet:
            nonlocal run
            sheet = self._sheet_of(run)
            theirs, ours = stored.marks if stored else {}, sheet.marks
            if any(job not in ours or mark.at > ours[job].at for job, mark in theirs.items()):
                run = runs.read_run(self._store, run.plan.night) or run
                return self._sheet_of(run)
            return sheet

        sheet = documents.update(self._store, layout.sheet(run.plan.night), Sheet, change)
        assert sheet is not None
        return run, sheet

    def mend(self, tonight: RunId) -> None:
        """Write the sheets of recent runs that were killed before they could report."""
        sheets = self.sheets()
        recent = [
            run_id
            for run_id in runs.run_ids(self._store)
            if run_id < tonight and tonight.days_after(run_id) < WINDOW
        ]
        for run_id in recent:
            if run_id not in sheets or (run_id == recent[-1] and not sheets[run_id].ended):
                with _skipping():
                    if run := runs.read_run(self._store, run_id):
                        self.record(run)

    def replace(self, night: RunId, sheet: Sheet | None) -> None:
        """Overwrite a night's sheet or, given None, delete it."""
        if sheet is None:
            self._store.delete(layout.sheet(night))
        else:
            documents.write(self._store, layout.sheet(night), sheet)

    def _sheet_of(self, run: Run) -> Sheet:
        """The run's sheet, without the yanks that came after the next night began."""
        listings = read_listings(self._store, run)
        conditions = conditions_of(run, listings)
        if any(condition.yank for condition in conditions.values()):
            later = (s for s in self.sheets().values() if s.night > run.plan.night)
            if ended := min((s.frozen_at for s in later if not s.night.is_future), default=None):
                then = {name: files.without_yanks_after(ended) for name, files in listings.items()}
                conditions = conditions_of(run, then)
        return sheet_of(run, conditions)

    def _sheet(self, listed: Entry) -> Sheet | None:
        with _skipping():
            return documents.read_listed(self._store, listed, Sheet)
        return None


@contextmanager
def _skipping() -> Iterator[None]:
    """Log an unreadable night and go on, so that the rest of the history still shows."""
    try:
        yield
    except FormatError as error:
        log.warning("a night is left out of the history", error=str(error))
