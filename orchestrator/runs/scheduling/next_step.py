"""What a job does next, from its record, its needs and its pool. Nothing here reads or writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from orchestrator.model.base import format_duration
from orchestrator.model.job import Job
from orchestrator.model.record import BROKEN, BUILT, JobRecord
from orchestrator.model.site import PoolSettings, RetrySettings
from orchestrator.runs.records import transitions
from orchestrator.runs.records.transitions import Unbuilt

#: The owner of a `doubtful` lease is on another machine, and has not renewed it since we looked.
LeaseState = Literal["lapsed", "doubtful", "held"]


@dataclass(frozen=True)
class SetAside:
    """The step that ends a job without an attempt."""

    state: Unbuilt
    reason: str


#: `wait` is for a need, `await claim` for hosted CI, and `look again` for a lease or a retry.
Step = (
    SetAside
    | Literal["start", "take over", "unblock", "wait", "await claim", "look again", "leave"]
)


@dataclass(frozen=True, kw_only=True)
class PoolState:
    """A job's pool, as far as this run knows it.

    `refusal` is why it cannot take the job. `waited_out` says that its `wait` has passed.
    """

    name: str
    settings: PoolSettings
    refusal: str | None = None
    waited_out: bool = False


@dataclass(frozen=True, kw_only=True)
class Situation:
    """All else that decides a step.

    `started` is when this run began to schedule, and `unfinished` are the job's needs that it is
    still working on. `requested` says that it asked for the job's rebuild itself. The job is
    `awaiting` while this run still works on a need of a target that it serves. `testers` is the
    step to take while its wheel waits to be tested by other jobs of hosted CI.
    """

    now: datetime
    started: datetime
    retries: RetrySettings
    build: bool = True
    unfinished: frozenset[str] = frozenset()
    awaiting: bool = False
    requested: bool = False
    lease: LeaseState = "lapsed"
    testers: Literal["look again", "leave"] | None = None


def next_step(
    job: Job,
    record: JobRecord,
    needs: Sequence[JobRecord],
    pool: PoolState | None,
    situation: Situation,
) -> Step:
    """What to do with the job now. `needs` are those at any depth, the direct ones first."""
    if record.state == "running":
        return _while_running(pool, situation)
    if not transitions.is_waiting(record):
        return "leave"
    step = _for_needs(job, record, needs, situation) or _for_pool(record, pool, situation)
    return "leave" if isinstance(step, SetAside) and _is_recorded(step, record, situation) else step


def _while_running(pool: PoolState | None, situation: Situation) -> Step:
    if situation.lease == "lapsed":
        return situation.testers or ("leave" if pool and pool.refusal else "take over")
    return "look again" if situation.build or situation.lease == "doubtful" else "leave"


def _for_needs(
    job: Job, record: JobRecord, needs: Sequence[JobRecord], situation: Situation
) -> Step | None:
    if job.blocked:
        return SetAside(
            "failed" if job.blocked.kind == "unplanned" else "blocked", str(job.blocked)
        )
    if any(need.damaged for need in needs):
        return "leave"
    broken = [need for need in needs if need.state in BROKEN]
    if final := next((need for need in broken if need.id not in situation.unfinished), None):
        return SetAside("blocked", f"it needs {final.id}, which is {final.state}")
    if record.state == "blocked" and not broken:
        return "unblock"
    if unbuilt := {need.id for need in needs if need.state not in BUILT}:
        return "wait" if unbuilt & situation.unfinished else "leave"
    return "wait" if situation.awaiting else None


def _for_pool(record: JobRecord, pool: PoolState | None, situation: Situation) -> Step:
    tried = record.last_outcome and record.attempts[-1].claimed >= situation.started
    if record.state == "unroutable" and tried:
        return "leave"
    if pool is None:
        return _refused(record, "no pool of the site file selects it", situation)
    if pool.settings.can.claims_own_work:
        if situation.build and not pool.waited_out:
            return "await claim"
        within = f" within {format_duration(pool.settings.wait)}" * situation.build
        return SetAside("unroutable", f"no job of the external pool '{pool.name}' built it{within}")
    if not situation.build:
        return "leave"
    if pool.refusal:
        return _refused(record, f"pool '{pool.name}': {pool.refusal}", situation)
    due = transitions.next_attempt_due(record, situation.retries)
    return "look again" if due and due > situation.now else "start"


def _refused(record: JobRecord, reason: str, situation: Situation) -> Step:
    """End the job as unroutable, unless it is another's rebuild, which their machine may manage."""
    theirs = record.is_replacing and not situation.requested
    return "leave" if theirs else SetAside("unroutable", reason)


def _is_recorded(step: SetAside, record: JobRecord, situation: Situation) -> bool:
    """Whether the record has this ending already.

    Another machine's fresh reason counts too, or the two would overwrite each other for ever.
    """
    fresh = record.updated is not None and record.updated >= situation.started
    return record.state == step.state and (record.reason == step.reason or fresh)
