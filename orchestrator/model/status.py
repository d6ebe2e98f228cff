"""The public status document of one project, which `check` reads to say why a wheel is missing.

Every version's `check` reads it, so it has a format of its own, 1, and is written with its
defaults. Readers skip the keys and the targets that they do not know.
"""

from contextlib import suppress
from datetime import date, datetime
from typing import Any

from pydantic import ConfigDict, Field, ValidationError, field_validator

from orchestrator.model.base import Document, Value
from orchestrator.model.target import Target


class TargetStatus(Value):
    """One target's condition. `state` is a job's, `skipped`, `retired`, or a later version's word.

    `skipped` is a combination that the recipe leaves out; a `retired` one was once built.
    `since` is the first night of the present run of failures, or when it left the matrix.
    `last_good_night` is the last night on which it was published or reused. `blocked_by` are
    job ids. A `running` target whose `alive_until` is long past has lost its coordinator.
    `installable` is False if tonight's wheel was built but is yanked, pruned or held back.
    """

    model_config = ConfigDict(extra="ignore")

    target: Target
    state: str
    required: bool = True
    reason: str = ""
    since: date | None = None
    blocked_by: tuple[str, ...] = ()
    last_good_version: str | None = None
    last_good_night: date | None = None
    alive_until: datetime | None = None
    installable: bool | None = None


class ProjectStatus(Document):
    """A project's targets as of its latest night.

    Without an accelerator axis (`accelerated`), the `cpu` targets stand for every variant.
    `kept_days` is the site's retention `max-age`; None if it never prunes by age.
    """

    model_config = ConfigDict(extra="ignore")

    format: int = Field(default=1, exclude=True, repr=False)
    project: str
    night: date
    updated: datetime
    version: str
    accelerated: bool = False
    targets: tuple[TargetStatus, ...] = ()
    kept_days: int | None = None

    @field_validator("targets", mode="before")
    @classmethod
    def _one_by_one(cls, entries: Any) -> Any:
        if not isinstance(entries, list):
            return entries
        known = []
        for entry in entries:
            with suppress(ValidationError):
                known.append(TargetStatus.model_validate(entry))
        return known
