"""The public status document of one project, which `check` reads to say why a wheel is missing."""

from datetime import date, datetime
from typing import Literal

from pydantic import ConfigDict

from orchestrator.model.base import Document, Value
from orchestrator.model.record import State
from orchestrator.model.target import Target


class TargetStatus(Value):
    """`since` is the first night of the present run of failures, or when it left the matrix.

    `skipped` is a combination that the recipe leaves out; a `retired` one was once built.
    `last_good_night` is the last night on which it was published or reused. `blocked_by` are
    job ids. A `running` target whose `alive_until` is long past has lost its coordinator.
    """

    model_config = ConfigDict(extra="ignore")

    target: Target
    state: State | Literal["skipped", "retired"]
    required: bool = True
    reason: str = ""
    since: date | None = None
    blocked_by: tuple[str, ...] = ()
    last_good_version: str | None = None
    last_good_night: date | None = None
    alive_until: datetime | None = None


class ProjectStatus(Document):
    """Without an accelerator axis (`accelerated`), the `cpu` targets stand for every variant."""

    model_config = ConfigDict(extra="ignore")

    project: str
    night: date
    updated: datetime
    version: str
    accelerated: bool = False
    targets: tuple[TargetStatus, ...] = ()
