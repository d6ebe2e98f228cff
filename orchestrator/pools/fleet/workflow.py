"""One attempt as a workflow. A change to what it does would stall those in flight."""

from collections.abc import Callable
from datetime import timedelta
from typing import ClassVar

from temporalio import workflow
from temporalio.common import RetryPolicy

from orchestrator.pools.fleet.order import ACTIVITY, ROLL_CALL, WORKFLOW, Payload


@workflow.defn(name=WORKFLOW, sandboxed=False)
class AttemptWorkflow:
    """The workflow of one attempt, which is a single activity."""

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
