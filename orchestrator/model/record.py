"""What has happened to one job of one run."""

from datetime import datetime
from typing import Literal

from pydantic import Field, ValidationInfo, field_validator

from orchestrator.model.attempt import Outcome, Wheel
from orchestrator.model.base import Document, Value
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

    Its log and outcome lie below `staging`. `outcome` is None until it ends. `awaits` are the
    external pools whose jobs have yet to test its staged wheel. `queued_on` is the pool on which
    its build or a test waits for its turn.
    """

    number: int
    build_number: int
    pool: str
    staging: str
    claimed: datetime
    awaits: tuple[str, ...] = ()
    queued_on: str = ""
    outcome: Outcome | None = None


class Action(Value):
    """Who asked for something, when and why."""

    by: str
    at: datetime
    reason: str = ""


class Rebuild(Action):
    """A note in a job's record that a `revision` of the plan has asked to build the job again.

    `after` is the number of attempts made before it, and `was` the state that the job was in. Only
    a respin has a `verdict`, and perhaps a `ref`.
    """

    revision: str = ""
    after: int
    was: State = "pending"
    ref: str | None = None
    verdict: Literal["awaited", "switched", "refused"] | None = None


class JobRecord(Document):
    """The stored state of one job of one run.

    A job that has no record is pending. A job with `served_by` never has one of its own.

    `made` is the outcome that gave the job its current wheel, also if that was in an earlier run.
    During a rebuild, `replaces` is the outcome whose wheel is still listed. `delivered` says that
    the site's `after-publish` command has had the listed wheel. `writes` counts the changes.

    `failed_rebuild` says why the last rebuild gave no wheel, so that the earlier one stays listed.
    A `damaged` record is never stored: it stands in for one that cannot be read.
    """

    id: str
    night: RunId
    state: State = "pending"
    reason: str = ""
    failed_rebuild: str = ""
    damaged: bool = Field(default=False, exclude=True)
    writes: int = 0
    updated: datetime | None = None
    lease: Lease | None = None
    attempts: tuple[Attempt, ...] = ()
    made: Outcome | None = None
    replaces: Outcome | None = None
    rebuilds: tuple[Rebuild, ...] = ()
    cancel: Action | None = None
    delivered: bool = False
    #: Why its listed wheel no longer installs, by the id of this job or of one that it serves.
    stranded: dict[str, str] = Field(default={})
    #: The URLs of the dependencies that only upstreams' indexes have, by `install_key` and project.
    from_upstreams: dict[str, dict[str, str]] = Field(default={})

    @field_validator("made", "replaces")
    @classmethod
    def _held_once(cls, outcome: Outcome | None, info: ValidationInfo) -> Outcome | None:
        """The store repeats an attempt's outcome here, and it is most of a record."""
        outcomes = (attempt.outcome for attempt in info.data.get("attempts", ()))
        return next((each for each in outcomes if each == outcome), outcome)

    def install_key(self, job_id: str) -> str:
        """The key in `from_upstreams` of its listed wheel, for this job or one that it serves."""
        return f"{job_id} {self.listed.wheel.filename}" if self.listed and self.listed.wheel else ""

    @property
    def explanation(self) -> str:
        """Why the job is not as it should be; empty if it is."""
        return self.reason or self.failed_rebuild

    @property
    def held_back(self) -> bool:
        """Whether its wheel must wait for the other wheels of a respin."""
        return any(rebuild.verdict == "awaited" for rebuild in self.rebuilds)

    @property
    def is_open(self) -> bool:
        """Whether the job can still be planned otherwise: it has no wheel, and none is coming."""
        return not (self.made or self.listed or self.held_back or self.state == "running")

    @property
    def is_replacing(self) -> bool:
        """Whether it is being rebuilt, and goes back to its earlier state if that fails."""
        return self.replaces is not None or self.held_back

    @property
    def listed(self) -> Outcome | None:
        """The outcome whose wheel was last listed for the job, even if a rebuild is under way."""
        return self.made if self.state in LISTED else self.replaces

    @property
    def listed_state(self) -> State:
        """The state that `listed` gave the job: `reused`, unless one of its attempts made it."""
        wheel = self.listed and self.listed.wheel
        is_own = any(each.outcome and each.outcome.wheel == wheel for each in self.attempts)
        return "published" if is_own else "reused"

    def rebuild_for(self, revision_id: str) -> Rebuild | None:
        """Its note of that revision; None if the revision has not been applied to it."""
        return next((each for each in self.rebuilds if each.revision == revision_id), None)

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
    def awaits(self) -> tuple[str, ...]:
        """The external pools whose tests the attempt under way waits for."""
        return self.open_attempt.awaits if self.open_attempt else ()

    @property
    def queued_on(self) -> str:
        """The pool on which the attempt under way waits for its turn; empty if it does not."""
        return self.open_attempt.queued_on if self.open_attempt else ""

    @property
    def recent_attempts(self) -> tuple[Attempt, ...]:
        """The attempts since the last request for a rebuild."""
        return self.attempts[self.rebuilds[-1].after if self.rebuilds else 0 :]
