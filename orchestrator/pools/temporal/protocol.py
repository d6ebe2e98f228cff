"""What passes through Temporal: an attempt's order, its workflow, and how that ended.

The assignment, the log and the wheel pass through the store.
"""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, ClassVar, Literal, Self

from pydantic import ConfigDict
from temporalio import workflow
from temporalio.api.enums.v1 import TimeoutType
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.service import RPCError

from orchestrator import __version__
from orchestrator.model.attempt import Assignment
from orchestrator.model.base import FORMAT, Value
from orchestrator.model.site import PoolSettings
from orchestrator.pools.base import time_limit
from orchestrator.pools.temporal.server import is_gone
from orchestrator.store.base import Store

WORKFLOW = "nightwheel-attempt"
ACTIVITY = "nightwheel-build"
ROLL_CALL = "nightwheel-roll-call"

#: Types of the activity's failure: the worker will never build this, or not just now.
REFUSED = "Refused"
SHORT_OF_DISK = "ShortOfDisk"

#: Seconds for which a job that says what it needs may wait on its worker for room.
_FOR_ROOM = 2 * 86400

Payload = dict[str, Any]


class Order(Value):
    """The input of an attempt's workflow. `heartbeat` and `limit` are seconds.

    Every later format must keep `nightwheel`, `heartbeat` and `limit`: an older worker needs them
    to get as far as refusing. `nightwheel` is the coordinator's version.
    """

    model_config = ConfigDict(extra="ignore")

    format: int = FORMAT
    nightwheel: str = __version__
    store: str
    staging: str
    heartbeat: float
    limit: float

    @classmethod
    def of(cls, assignment: Assignment, store: Store, pool: PoolSettings) -> Self:
        """The order for an assignment."""
        build = assignment.job.settings.build
        return cls(
            store=store.location,
            staging=assignment.staging,
            heartbeat=pool.heartbeat,
            limit=time_limit(build, pool) + _FOR_ROOM * bool(build.cores or build.memory),
        )


def incompatibility(payload: Payload) -> str | None:
    """Why a worker cannot read the order. Whether it can build the job is up to the assignment."""
    if payload.get("format") == FORMAT:
        return None
    return (
        f"its version is incompatible: it runs Nightwheel {__version__} (format {FORMAT}), and "
        f"the job comes from Nightwheel {payload.get('nightwheel')} "
        f"(format {payload.get('format')}); run one version on every machine"
    )


def task_queue(name: str, pool: PoolSettings) -> str:
    """The name of the pool's task queue."""
    return pool.task_queue or f"nightwheel-{name}"


def workflow_id(store: Store, staging: str) -> str:
    """The id of an attempt's workflow.

    Any coordinator of the store finds the attempt by it, and stores may share a namespace.
    """
    digest = hashlib.sha256(store.location.encode()).hexdigest()[:12]
    return f"nightwheel/{digest}/{staging.removesuffix('/')}"


@workflow.defn(name=WORKFLOW, sandboxed=False)
class AttemptWorkflow:
    """The workflow of one attempt: a single activity. A change to it stalls those in flight."""

    #: Set by this process's worker: why it takes no jobs, or an empty string.
    hindrance: ClassVar[Callable[[], str]] = str

    @workflow.run
    async def run(self, order: Payload) -> None:
        """Have a worker build the order, once."""
        # A second try would share the staging prefix with a first one that may still be alive.
        await workflow.execute_activity(
            ACTIVITY,
            order,
            heartbeat_timeout=timedelta(seconds=order["heartbeat"]),
            start_to_close_timeout=timedelta(seconds=order["limit"]),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )

    @workflow.query(name=ROLL_CALL)
    def roll_call(self) -> str:
        """Why this worker takes no jobs; empty if it does.

        Any worker of the pool may get to answer, also one whose slots are all taken.
        """
        return AttemptWorkflow.hindrance()


@dataclass(frozen=True)
class Ending:
    """How Temporal says that an attempt ended.

    `reason` is shown if the worker wrote no outcome. `gone` is a workflow that Temporal lacks.
    """

    kind: Literal["done", "gone", "cancelled", "unroutable", "runner", "timeout", "disk-full"]
    reason: str
    worker: str = ""


GONE = Ending("gone", "Temporal no longer knows the attempt")


async def wait_for_ending(client: Client, workflow_id: str, run_id: str | None = None) -> Ending:
    """Wait until a workflow's history shows how its attempt ended.

    The activity's end counts, because the workflow's own needs a worker, and none may be left.
    """
    worker = ""
    try:
        handle = client.get_workflow_handle(workflow_id, run_id=run_id)
        async for event in handle.fetch_history_events(wait_new_event=True):
            worker = event.activity_task_started_event_attributes.identity or worker
            if ending := _ending(event, worker):
                return ending
    except RPCError as error:
        if not is_gone(error):
            raise
    return GONE


def _ending(event: HistoryEvent, worker: str) -> Ending | None:
    match (event.WhichOneof("attributes") or "").removesuffix("_event_attributes"):
        case "activity_task_completed":
            return Ending("done", f"worker {worker} left no outcome in this store", worker)
        case "activity_task_failed":
            return _failed(event.activity_task_failed_event_attributes.failure, worker)
        case "activity_task_timed_out":
            return _timed_out(event.activity_task_timed_out_event_attributes.failure, worker)
        case "workflow_execution_terminated" | "workflow_execution_canceled":
            return Ending("cancelled", "its workflow was ended in Temporal")
        case "workflow_execution_timed_out" | "workflow_execution_failed":
            return Ending("runner", "its workflow expired or failed in Temporal")
    return None


def _failed(failure: Failure, worker: str) -> Ending:
    said = " ".join(failure.message.split())
    if failure.application_failure_info.type == REFUSED:
        return Ending("unroutable", f"worker {worker} refused it: {said}", worker)
    if failure.application_failure_info.type == SHORT_OF_DISK:
        return Ending("disk-full", f"worker {worker} refused it: {said}", worker)
    return Ending("runner", f"worker {worker} could not go on: {said}", worker)


def _timed_out(failure: Failure, worker: str) -> Ending:
    if failure.timeout_failure_info.timeout_type == TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE:
        return Ending("timeout", f"worker {worker} hung past build.timeout", worker)
    return Ending("runner", f"worker {worker} was lost: its heartbeat stopped", worker)
