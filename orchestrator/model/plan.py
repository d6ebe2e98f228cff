"""A night as frozen by its first run."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from orchestrator.model import channels
from orchestrator.model.accelerator import Variant
from orchestrator.model.base import Document, Value
from orchestrator.model.formats import Since
from orchestrator.model.job import Job, Source
from orchestrator.model.record import Action
from orchestrator.model.run_id import RunId

#: How the reason of a respin ends that no other commit with the same change could pass.
NEEDS_A_NEW_NIGHT = "that needs a new version, so a new night"


class Skipped(Value):
    """A combination of the matrix that is no job."""

    id: str
    reason: str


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
    the recipe's `[version]`, by which the version was made.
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
    scheme: Annotated[str, Since(2)] = "date"
    base: Annotated[str, Since(2)] = "next"


class Respin(Value):
    """A rebuild of one recipe and its dependents from another commit, listed all or not at all.

    Recipes that share a source are respun together: each has an entry, and all have one `id`.
    """

    id: str
    recipe: str
    source: Source
    jobs: tuple[Job, ...]
    request: Action
    state: Literal["open", "switched", "abandoned"] = "open"
    reason: str = ""


class Release(Value):
    """What a release run was asked for: `versions` by recipe, and by whom and why.

    `source_night` lent the sources that no ref names. `unlabelled` is, by recipe, the variant that
    gets no local label. `listed` is when the run had done all of its work.
    """

    versions: dict[str, str]
    request: Action
    source_night: RunId | None = None
    unlabelled: dict[str, Variant] = Field(default={})
    listed: datetime | None = None


class Plan(Document):
    """Everything that a night is to build.

    `jobs` is in dependency order. `notes` are warnings from planning. A commit run has its
    `commit`, and a release run its `release`.
    """

    night: RunId
    frozen_at: datetime
    recipes: dict[str, PlannedRecipe] = Field(default={})
    jobs: tuple[Job, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
    respins: tuple[Respin, ...] = ()
    commit: Annotated[str | None, Since(2)] = None
    release: Annotated[Release | None, Since(2)] = None

    @property
    def channel(self) -> str:
        """The channel in which the run lists its wheels."""
        if self.commit:
            return channels.of_commit(self.commit)
        return channels.TEST if self.release else channels.NIGHTLY

    @property
    def title(self) -> str:
        """What reports call the run."""
        if self.commit:
            return f"Commit {self.commit[:10]}, run {self.night}"
        return f"Release run {self.night}" if self.release else f"Night {self.night}"

    def borrows(self, recipe: str) -> bool:
        """Whether the recipe's wheels are another run's, which this one may not build."""
        return not self.night.is_nightly and self.recipes[recipe].reused_from is not None

    def index_folders(self) -> dict[str, tuple[Variant, ...]]:
        """For each job, the variants that list its wheel; none stands for all.

        A need that lacks an axis is also listed wherever its dependents are.
        """
        found = {job.id: {job.label} if job.label else set() for job in self.jobs}
        for job in reversed(self.jobs):
            for other in (*job.needs, job.serving_job):
                if found.get(other):
                    found[other] |= found[job.id]
        return {job_id: tuple(sorted(variants)) for job_id, variants in found.items()}

    @property
    def sources(self) -> list[Source]:
        """Every source that the night builds from, or has tried to."""
        frozen = [recipe.source for recipe in self.recipes.values()]
        tried = [respin.source for respin in self.respins]
        return [part for source in frozen + tried for part in source.parts]
