"""What a run is to build, the revisions made to that, and the run with its job records."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal, Self

from pydantic import Field

from orchestrator.model.accelerator import Variant
from orchestrator.model.base import Document, Value
from orchestrator.model.graph import needs_first
from orchestrator.model.job import Job, Source
from orchestrator.model.record import Action, JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.target import Python


class Skipped(Value):
    """A combination of the matrix that gets no job, and why."""

    id: str
    reason: str


#: A plan keeps no more of a recipe's new commits.
MOST_COMMITS = 50


class Commit(Value):
    """A commit, by its hash and the first line of its message."""

    sha: str
    subject: str


class PlannedRecipe(Value):
    """A recipe with its source and version frozen.

    `version` has no local part. `built_on` is the night that it names: an earlier one if reused.

    `declared` is the project's own version, and `asked` says that its build backend gave it.
    `commits` are the newest since the recipe's last night, newest first; `reused_from` is that
    night if its wheels still serve. With an `error` nothing is frozen yet: the source could not
    be read, every job is `blocked` for that reason, and the next run tries again.
    `error_is_ours` says that the fault lies in the project or its recipe. `scheme` and `base` are
    the recipe's `[version]`, by which the version was made, and `version_rule` is a digest of its
    `source.version`, if that is known.
    """

    project: str
    version: str
    built_on: RunId
    source: Source
    requires_python: str | None = None
    commits: tuple[Commit, ...] = ()
    declared: str = ""
    asked: bool = False
    reused_from: RunId | None = None
    error: str | None = None
    error_is_ours: bool = False
    scheme: str = "date"
    base: str = "next"
    version_rule: str | None = None


class Refusal(Value):
    """Why a respin was refused. `source` names what it was built from.

    A job `failed`, the wheels' dependency `metadata` changed, or a later respin `replaced` it.
    """

    kind: Literal["failed", "metadata", "replaced"]
    source: str = ""
    detail: str = ""

    @property
    def needs_new_version(self) -> bool:
        """Whether the change can only come with a new version, whatever commit brings it."""
        return self.kind == "metadata"

    def __str__(self) -> str:
        if self.kind == "replaced":
            return "a later respin replaced this one"
        advice = "; that needs a new version, so a new night" * self.needs_new_version
        return f"the respin from {self.source} was refused, because {self.detail}{advice}"


class Revision(Value):
    """One change to a frozen plan, with who asked for it, when and why. It is never edited.

    `asks` are the jobs to build again. `recipes` and `jobs` replace or join the plan's, and the
    jobs in `dropped` leave it.

    A respin is a revision that proposes other `sources`, by recipe. Its wheels are held back until
    a later revision `decides` it. That one either has a `refusal`, or gives `recipes` the sources.
    """

    id: str
    request: Action
    asks: tuple[str, ...] = ()
    #: Whether those jobs may give a wheel whose inputs somebody has yanked.
    lifts_yanks: bool = True
    recipes: dict[str, PlannedRecipe] = Field(default={})
    jobs: tuple[Job, ...] = ()
    dropped: tuple[str, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    sources: dict[str, Source] = Field(default={})
    decides: str | None = None
    refusal: Refusal | None = None

    @property
    def is_empty(self) -> bool:
        """Whether it would change nothing."""
        return not (self.asks or self.recipes or self.jobs or self.dropped or self.decides)


class PlannedRelease(Value):
    """What a release run was asked for: `versions` by recipe, and by whom and why.

    `source_night` lent the sources that no ref names. `unlabelled` is, by recipe, the variant that
    gets no local label. If it is `forced`, the repositories' tags may disagree with its sources.
    `listed` is when the run had done all of its work.
    """

    versions: dict[str, str]
    request: Action
    source_night: RunId | None = None
    unlabelled: dict[str, Variant] = Field(default={})
    forced: bool = False
    listed: datetime | None = None


class Plan(Document):
    """Everything that a run is to build.

    `recipes` and `jobs` are current: the `revisions` have been applied to them. `jobs` is in
    dependency order. `notes` are warnings from planning. A commit run has its `commit`, and a
    release run its `release`.
    """

    night: RunId
    frozen_at: datetime
    recipes: dict[str, PlannedRecipe] = Field(default={})
    jobs: tuple[Job, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    revisions: tuple[Revision, ...] = ()
    commit: str | None = None
    release: PlannedRelease | None = None

    @property
    def channel(self) -> str:
        """The channel in which the run lists its wheels."""
        return self.night.purpose.channel.format(commit=self.commit)

    @property
    def title(self) -> str:
        """What reports call the run."""
        return self.night.purpose.heading.format(run=self.night, commit=self.commit)

    def borrows(self, recipe: str) -> bool:
        """Whether the recipe's wheels are another run's, which this one may not build."""
        return self.night.purpose.borrows_needs and self.recipes[recipe].reused_from is not None

    def index_folders(self) -> dict[str, tuple[Variant, ...]]:
        """For each job, the variants that list its wheel; none stands for all.

        A need that lacks an axis is also listed wherever its dependents are. An sdist is listed
        only beside wheels, since pip would otherwise compile it for a variant that has none.
        """
        found = {job.id: {job.label} if job.label else set() for job in self.jobs}
        for job in reversed(self.jobs):
            for other in (*job.needs, job.serving_job):
                if found.get(other):
                    found[other] |= found[job.id]
        for sdist in (job for job in self.jobs if job.is_sdist):
            wheels = [
                found[j.id] for j in self.jobs if j.project == sdist.project and not j.is_sdist
            ]
            found[sdist.id] = set().union(*wheels) if all(wheels) else set()
        return {job_id: tuple(sorted(variants)) for job_id, variants in found.items()}

    @property
    def found_pythons(self) -> set[Python]:
        """The Pythons that it builds for because they were installed."""
        return {job.target.python for job in self.jobs if job.python_was_found}

    def pinned_jobs(self) -> dict[str, list[list[str]]]:
        """For each job, and each project that its extras pin, the jobs of which one must be listed.

        Those are the project's jobs for the same targets, or all if it has none for them.
        """
        wheels: dict[str, list[Job]] = defaultdict(list)
        for job in self.jobs:
            wheels[job.project] += [] if job.is_sdist else [job]

        def nearest(job: Job, project: str) -> list[str]:
            places = {target.identifier for target in (job.target, *job.covers)}
            alike = [other for other in wheels[project] if other.target.identifier in places]
            same = [other for other in alike if other.target.variant == job.target.variant]
            return [*dict.fromkeys(other.serving_job for other in same or alike or wheels[project])]

        return {job.id: [nearest(job, p) for p in job.pins if wheels[p]] for job in self.jobs}

    @property
    def sources(self) -> list[Source]:
        """Every source that the night builds from, or has tried to."""
        frozen = [recipe.source for recipe in self.recipes.values()]
        tried = [source for revision in self.revisions for source in revision.sources.values()]
        return [part for source in frozen + tried for part in source.parts]

    def with_jobs(
        self, jobs: Mapping[str, Job], skipped: Iterable[Skipped], notes: Iterable[str]
    ) -> Self:
        """The plan with these jobs, each after those that it waits for. None of them is skipped."""
        order = needs_first({i: (*j.built_from, j.served_by or "") for i, j in jobs.items()})
        return self.replace(
            jobs=tuple(jobs[job_id] for job_id in order),
            skipped=tuple(each for each in skipped if each.id not in jobs),
            notes=tuple(dict.fromkeys(notes)),
        )

    def revised(self, revision: Revision) -> Self:
        """The plan with one more revision."""
        jobs = {job.id: job for job in (*self.jobs, *revision.jobs)}
        for job_id in revision.dropped:
            jobs.pop(job_id, None)
        skipped = {each.id: each for each in (*self.skipped, *revision.skipped)}
        return self.with_jobs(jobs, skipped.values(), (*self.notes, *revision.notes)).replace(
            recipes=self.recipes | revision.recipes, revisions=(*self.revisions, revision)
        )

    def revision(self, revision_id: str) -> Revision | None:
        """The revision with that id."""
        return next((each for each in self.revisions if each.id == revision_id), None)

    def verdict_on(self, respin_id: str) -> Revision | None:
        """The revision that decided a respin, if one has."""
        return next((each for each in self.revisions if each.decides == respin_id), None)

    def refusal_of(self, respin_id: str) -> Refusal | None:
        """Why a respin was refused, if it was."""
        verdict = self.verdict_on(respin_id)
        return verdict.refusal if verdict else None

    @property
    def open_respins(self) -> list[Revision]:
        """The respins that have no verdict yet."""
        return [each for each in self.revisions if each.sources and not self.verdict_on(each.id)]

    def recipes_for(self, job: Job) -> dict[str, PlannedRecipe]:
        """The recipes as the job is built from them: in an open respin, with its sources."""
        for respin in self.open_respins:
            if job.serving_job in respin.asks:
                moved = {n: self.recipes[n].replace(source=s) for n, s in respin.sources.items()}
                return self.recipes | moved
        return self.recipes

    def source_of(self, job: Job) -> Source:
        """What the job is built from."""
        return self.recipes_for(job)[job.recipe].source


@dataclass(frozen=True)
class Run:
    """A plan, and by job id those of its jobs' records that are stored."""

    plan: Plan
    records: Mapping[str, JobRecord]

    def record(self, job: Job) -> JobRecord:
        """The job's record, or that of the abi3 or pure job that serves it."""
        job_id = job.serving_job
        return self.records.get(job_id) or JobRecord(id=job_id, night=self.plan.night)

    def record_by_id(self, job_id: str) -> JobRecord | None:
        """Like `record`; None for a job that the plan lacks."""
        return self.record(self.jobs[job_id]) if job_id in self.jobs else None

    @cached_property
    def jobs(self) -> dict[str, Job]:
        """The plan's jobs, by id."""
        return {job.id: job for job in self.plan.jobs}

    def __iter__(self) -> Iterator[tuple[Job, JobRecord]]:
        """Each job with its record."""
        return ((job, self.record(job)) for job in self.plan.jobs)
