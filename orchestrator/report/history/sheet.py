"""One night boiled down to what later nights need to know of it."""

import hashlib
from collections.abc import Mapping
from datetime import UTC, datetime, time, timedelta
from typing import Annotated, NamedTuple

from pydantic import Field

from orchestrator.index.catalog.conditions import Condition
from orchestrator.model.attempt import Outcome
from orchestrator.model.base import Document, Value
from orchestrator.model.formats import Since
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.plan import Commit
from orchestrator.model.record import BROKEN, LISTED, JobRecord, State
from orchestrator.model.run_id import RunId

#: The `signature` of a job that has its wheel, and was broken earlier in the same night.
MENDED = "mended"


class Mark(NamedTuple):
    """One job on one night. A tuple, because a sheet holds thousands.

    `at` is when it came to this state, in seconds since 1970. `inputs` is a key of its sheet's.
    A job that is being rebuilt keeps the state of its listed wheel.
    """

    state: State
    at: float
    version: str
    seconds: float | None
    size: int | None
    signature: str
    inputs: str


class Inputs(Value):
    """What an attempt was given. `sources` are digests by recipe: the job's own and its needs'."""

    sources: dict[str, str]
    commit: str | None = None
    settings: str = ""
    packages: dict[str, str] = Field(default={})
    image: str | None = None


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
    published_as: Annotated[dict[str, str], Since(2)] = Field(default={})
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


def sheet_of(night: Night, conditions: Mapping[str, Condition]) -> Sheet:
    """Sum a night up for the history."""
    plan = night.plan
    lineage = _lineage(night)
    marks, inputs = {}, {}
    for job, record in night:
        given = _inputs(night, job, record, conditions[job.id].outcome, lineage[job.id])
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
    """The key by which a job's failure is grouped with others.

    Equal for broken jobs with one cause; empty where only the reason's words can tell.
    """
    outcome = condition.outcome
    if condition.mended:
        return MENDED
    if outcome is None or condition.state not in ("failed", "rejected"):
        return ""
    rules = {finding.rule for finding in outcome.findings if finding.severity == "error"}
    if condition.state == "rejected" and rules:
        return "rejected:" + ",".join(sorted(rules))
    return outcome.diagnosis.signature if outcome.diagnosis else ""


def as_of(night: RunId, moment: datetime) -> datetime:
    """How fresh work done at `moment` is: building an old night today makes nothing newer."""
    if night.day >= moment.astimezone(UTC).date():
        return moment
    return datetime.combine(night.day + timedelta(days=1), time(), UTC)


def _mark(job: Job, record: JobRecord, condition: Condition, inputs: str) -> Mark:
    outcome = condition.outcome
    kept = record.kept if condition.installable and record.state not in BROKEN else None
    # Renewing a lease touches `updated`, and must not make the sheet change.
    running = record.state == "running" and record.attempts
    moment = record.attempts[-1].claimed if running else record.updated
    return Mark(
        state=kept.state if kept else condition.state,
        at=round(moment.timestamp(), 3) if moment else 0,
        version=job.version,
        seconds=round(outcome.seconds, 1) if outcome and record.state != "reused" else None,
        size=record.wheel.size if record.wheel else None,
        signature=signature_of(condition),
        inputs=inputs,
    )


def _lineage(night: Night) -> dict[str, frozenset[str]]:
    """The recipes that go into each job: its own, and those of its needs at any depth."""
    found: dict[str, frozenset[str]] = {}
    for job in night.plan.jobs:
        found[job.id] = frozenset({job.recipe}).union(*(found.get(need, ()) for need in job.needs))
    return found


def _inputs(
    night: Night, job: Job, record: JobRecord, outcome: Outcome | None, recipes: frozenset[str]
) -> Inputs:
    planned = night.plan.recipes
    source = record.source or planned[job.recipe].source
    packages = dict(outcome.dependencies) if outcome else {}
    packages |= {upstream.project: upstream.version for upstream in job.upstreams}
    # Our own nightlies get a new version every night; their sources say whether they changed.
    ours = {planned[name].project for name in recipes} | set(job.names.values())
    return Inputs(
        sources={name: planned[name].source.digest for name in sorted(recipes)}
        | {job.recipe: source.digest},
        commit=source.commit,
        settings=_digest(job.settings),
        packages={name: packages[name] for name in sorted(packages.keys() - ours)},
        image=outcome.image if outcome else None,
    )


def _digest(value: Value) -> str:
    # Without defaults, so that a setting added by a later version is not taken for an edit.
    return hashlib.sha256(value.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:12]
