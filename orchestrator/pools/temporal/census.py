"""A Temporal pool's workers: what each is building, and whether there is any at all."""

import asyncio
import math
import time
from collections.abc import Mapping
from datetime import timedelta

from temporalio.api.enums.v1 import TaskQueueType, WorkflowExecutionStatus
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError

from orchestrator.model.base import format_duration
from orchestrator.model.site import PoolSettings
from orchestrator.pools.base import Census
from orchestrator.pools.temporal import server
from orchestrator.pools.temporal.protocol import ROLL_CALL, task_queue, workflow_id
from orchestrator.store.base import Store
from orchestrator.text.logs import log

_RUNNING = WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING
#: Seconds.
_TO_CONNECT, _TO_ANSWER, _TO_COUNT = 4, 5, 10
#: A live worker polls anew every minute; Temporal lists a dead one for five.
_SILENCE = 90
#: One call may have gone to a worker that has just died, although others live.
_FEWEST_MISSES = 2
#: A job that comes this long after the last waiting one gets the whole wait again.
_MEMORY = 60
#: The most seconds for which an answer counts before workers are asked again. Calls are billed.
_LONGEST_TRUST = 120


def take_census(
    pools: Mapping[str, PoolSettings], store: Store, attempts: Mapping[str, str]
) -> dict[str, Census]:
    """Ask Temporal about each pool, for `status` and `doctor`.

    `attempts` are job ids by staging prefix. Raises UnreachableError within seconds.
    """
    workflows = {workflow_id(store, staging): job_id for staging, job_id in attempts.items()}
    queues = {name: task_queue(name, pool) for name, pool in pools.items()}
    by_queue = asyncio.run(_take(set(queues.values()), workflows))
    return {name: by_queue[queue] for name, queue in queues.items()}


async def _take(queues: set[str], workflows: Mapping[str, str]) -> dict[str, Census]:
    temporal = server.Server()
    client = await temporal.connect(timeout=_TO_CONNECT)
    try:
        async with asyncio.timeout(_TO_COUNT):
            found = {queue: Census(await _pollers(client, queue)) for queue in queues}
            for workflow, job_id in workflows.items():
                attempt = await server.describe(client, workflow)
                if not attempt or attempt.workflow_execution_info.status != _RUNNING:
                    continue
                if census := found.get(attempt.execution_config.task_queue.name):
                    worker = server.worker_of(attempt)
                    jobs = census.workers.setdefault(worker, []) if worker else census.queued
                    jobs.append(job_id)
    except server.FAULTS as fault:
        raise temporal.error(fault) from None
    return found


async def _pollers(client: Client, queue: str) -> dict[str, list[str]]:
    """A queue's live workers, each with an empty list for its jobs.

    Workers are found by their polls for workflow tasks, which go on when all slots are taken.
    """
    request = DescribeTaskQueueRequest(
        namespace=client.namespace, task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
    )
    request.task_queue.name = queue
    known = (await client.workflow_service.describe_task_queue(request)).pollers
    recent = (p for p in known if time.time() - p.last_access_time.seconds < _SILENCE)
    return {name: [] for name in sorted(poller.identity for poller in recent)}


class RollCall:
    """Asks, again and again, whether a pool has any worker.

    A pool's attempts share it, so that a queue of any length waits out `wait` only once.
    Temporal's list of pollers would not do: it keeps a dead worker for minutes.
    """

    def __init__(self, pool: str, wait: float) -> None:
        self._pool, self._wait = pool, wait
        self.every = min(10, max(0.5, wait / 4))
        self._trust = min(_LONGEST_TRUST, max(self.every, wait / 4))
        self._asking = asyncio.Lock()
        self._asked = self._wanted = -math.inf
        self._why_none, self._misses = "", 0
        self._since: float | None = None

    async def is_answered(self, client: Client, workflow: str) -> bool:
        """Whether a worker that takes jobs answered the latest call."""
        async with self._asking:
            if time.monotonic() - self._asked >= (self.every if self._why_none else self._trust):
                self._why_none = await _call(client, workflow)
                self._asked = time.monotonic()
                self._misses += 1
                if not self._why_none:
                    self.reset()
        return not self._why_none

    def reset(self) -> None:
        """Start the wait anew, because a worker was heard of or the server was away."""
        self._since, self._misses = None, 0

    def note_waiting(self) -> None:
        """Note that a job is waiting and that the last call was not answered."""
        self._forget()
        if self._since is None:
            self._since = time.monotonic()
            log.warning(
                self._why_none,
                pool=self._pool,
                fix=f"nightwheel worker --pool {self._pool}",
                unroutable_in=format_duration(self._wait),
            )

    def verdict(self) -> str | None:
        """Why the waiting jobs are unroutable, once they are."""
        self._forget()
        if self._since is None or self._misses < _FEWEST_MISSES:
            return None
        # A worker may have come since an old call.
        if self._asked - self._since < self._wait or time.monotonic() - self._asked > _MEMORY / 2:
            return None
        waited = format_duration(self._wait)
        return f"pool '{self._pool}' did not take it within {waited}: {self._why_none}"

    def _forget(self) -> None:
        if time.monotonic() - self._wanted > _MEMORY:
            self._since = None
        self._wanted = time.monotonic()


async def _call(client: Client, workflow: str) -> str:
    """Ask the pool's workers why none will take a job; empty if one will."""
    limit = timedelta(seconds=_TO_ANSWER)
    try:
        async with asyncio.timeout(_TO_ANSWER):
            handle = client.get_workflow_handle(workflow)
            return str(await handle.query(ROLL_CALL, rpc_timeout=limit))
    except (RPCError, WorkflowQueryFailedError, TimeoutError):
        return "no worker is connected"
