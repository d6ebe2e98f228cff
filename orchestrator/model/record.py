"""What has happened to one job of one night."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from orchestrator.model.attempt import Outcome, Wheel
from orchestrator.model.base import Document, Value
from orchestrator.model.job import Job, Source
from orchestrator.model.run_id import RunId

State = Literal[
    "pending",
    "running",
    "staged",
    "published",
    "reused",
    "failed",
    "rejected",
    "blocked",
    "unroutable",
    "cancelled",
]
LISTED: frozenset[State] = frozenset({"published", "reused"})
BUILT: frozenset[State] = LISTED | {"staged"}
BROKEN: frozenset[State] = frozenset({"failed", "rejected", "blocked", "unroutable", "cancelled"})


class Owner(Value):
    """A process. `machine` tells apart machines and containers that share a host name."""

    host: str
    machine: str
    pid: int
    started: float


class Lease(Value):
    """A process's hold on a job, which it must renew before it `expires`."""

    owner: Owner
    expires: datetime


class Attempt(Value):
    """One try at building a job.

    Its log and outcome lie below `staging`. `outcome` is None until it ends.
    """

    number: int
    build_number: int
    pool: str
    staging: str
    claimed: datetime
    outcome: Outcome | None = None


class Action(Value):
    """Who asked for something, when and why."""

    by: str
    at: datetime
    reason: str = ""


class Rebuild(Action):
    """A request to build a job again.

    `after` is the number of attempts made before it. A respin sets `ref` and its own id.

    `was` is the state that the job was in.
    """

    after: int
    was: State = "pending"
    ref: str | None = None
    respin: str | None = None


class Kept(Value):
    """The listed wheel that stays if its replacement fails."""

    state: State
    made: Outcome
    job: Job | None = None
    delivered: bool = False


class JobRecord(Document):
    """The stored state of one job of one night.

    A job that has no record is pending. A job with `served_by` never has one of its own.

    `wheel` is the job's current wheel, and `made` is the outcome that gave it, also if that was
    on an earlier night. `job` replaces the planned one after a rebuild with other settings, and
    `source` is what a respin builds from. While `respin` is set, a staged wheel is held back.
    `delivered` says that the site's `after-publish` command has had the wheel.

    `failed_rebuild` says why the last rebuild gave no wheel, so that the earlier one stays listed.
    Format 1 stores that as the `reason` of a listed job, which has no other.
    A `damaged` record is never stored: it stands in for one that cannot be read.
    """

    id: str
    night: RunId
    state: State = "pending"
    reason: str = ""
    failed_rebuild: str = ""
    damaged: bool = Field(default=False, exclude=True)
    revision: int = 0
    updated: datetime | None = None
    lease: Lease | None = None
    attempts: tuple[Attempt, ...] = ()
    made: Outcome | None = None
    job: Job | None = None
    source: Source | None = None
    rebuilds: tuple[Rebuild, ...] = ()
    kept: Kept | None = None
    respin: str | None = None
    cancel: Action | None = None
    delivered: bool = False

    @model_validator(mode="before")
    @classmethod
    def _from_format_1(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and str(fields.get("state")) in LISTED and fields.get("reason"):
            return {**fields, "reason": "", "failed_rebuild": fields["reason"]}
        return fields

    @model_serializer(mode="wrap")
    def _to_format_1(self, plainly: SerializerFunctionWrapHandler) -> Any:
        fields = plainly(self)
        failure = fields.pop("failed_rebuild", "")
        return fields | {"reason": failure} if failure else fields

    @property
    def explanation(self) -> str:
        """Why the job is not as it should be; empty if it is."""
        return self.reason or self.failed_rebuild

    @property
    def held_back(self) -> bool:
        """Whether its wheel must wait for the other wheels of a respin."""
        return self.respin is not None

    @property
    def is_replacing(self) -> bool:
        """Whether somebody asked for it anew, and it would be as before if that failed."""
        return self.kept is not None or self.held_back

    @property
    def wheel(self) -> Wheel | None:
        """The job's current wheel, staged or listed."""
        return self.made.wheel if self.made else None

    @property
    def last_outcome(self) -> Outcome | None:
        """How the last attempt ended; None while it is under way."""
        return self.attempts[-1].outcome if self.attempts else None

    @property
    def open_attempt(self) -> Attempt | None:
        """The attempt that is under way."""
        return self.attempts[-1] if self.attempts and not self.last_outcome else None

    @property
    def recent_attempts(self) -> tuple[Attempt, ...]:
        """The attempts since the last request for a rebuild."""
        return self.attempts[self.rebuilds[-1].after if self.rebuilds else 0 :]
