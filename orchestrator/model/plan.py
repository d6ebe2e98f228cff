"""A night as frozen by its first run."""

from datetime import date, datetime

from pydantic import Field

from orchestrator.model.base import Document, Value
from orchestrator.model.job import Job, Source


class Skipped(Value):
    """A combination of the matrix that is no job."""

    id: str
    reason: str


class Commit(Value):
    sha: str
    subject: str


class PlannedRecipe(Value):
    """`version` has no local part. `built_on` is the night that it names: an earlier one if reused.

    `commits` are the newest since the recipe's last night, newest first.
    """

    project: str
    version: str
    built_on: date
    source: Source
    requires_python: str | None = None
    commits: tuple[Commit, ...] = ()


class Plan(Document):
    """`jobs` is in dependency order. `notes` are warnings from planning."""

    night: date
    frozen_at: datetime
    recipes: dict[str, PlannedRecipe] = Field(default={})
    jobs: tuple[Job, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
