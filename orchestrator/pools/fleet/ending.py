"""How an attempt ended, as its workflow's history tells."""

from dataclasses import dataclass
from typing import Literal

from temporalio.api.enums.v1 import TimeoutType
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client
from temporalio.service import RPCError

from orchestrator.pools.fleet.order import REFUSED, SHORT_OF_DISK
from orchestrator.pools.fleet.server import is_gone


@dataclass(frozen=True)
class Ending:
    """How Temporal says that an attempt ended.

    `reason` serves when the worker wrote no outcome. A `gone` workflow never had one.
    """

    kind: Literal["done", "gone", "cancelled", "unroutable", "runner", "timeout", "disk-full"]
    reason: str
    worker: str = ""

    @property
    def by_old_worker(self) -> bool:
        """Whether a worker refused the job as too new. Every version says so in these words."""
        return self.kind == "unroutable" and " cannot read a job of " in self.reason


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
