"""The coordinator's requests to Temporal for one pool. All run in one event loop."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from typing import TypeVar

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from orchestrator.errors import UnreachableError
from orchestrator.model.base import format_duration
from orchestrator.model.site import PoolSettings
from orchestrator.pools.fleet import server
from orchestrator.pools.fleet.ending import GONE, Ending, wait_for_ending
from orchestrator.pools.fleet.order import WORKFLOW, Order, task_queue
from orchestrator.pools.fleet.roll_call import RollCall
from orchestrator.text.logs import log

T = TypeVar("T")

#: Seconds. A server that never answered is more likely misnamed than restarting.
_BRIEFLY = 5
_FIRST_CALL = 2
#: An attempt that everybody has forgotten is not built by a worker that joins a week later.
_LONGEST_QUEUE = timedelta(days=2)
#: What a frozen worker delays the others by, with each workflow task that it swallows.
_WORKFLOW_TASK = timedelta(seconds=5)


class Dispatcher:
    """The coordinator's connection to one pool's task queue.

    Raises UnreachableError once the server has been away too long, and from then on at once.
    """

    def __init__(self, pool: str, settings: PoolSettings) -> None:
        self._error: UnreachableError | None = None
        self.roll_call = RollCall(pool, settings.wait)
        self._pool, self._queue = pool, task_queue(pool, settings)
        self._patience = max(settings.wait, settings.heartbeat)
        self._server = server.Server()
        self._client: Client | None = None
        self._connecting = asyncio.Lock()
        self._away = False

    async def connected(self) -> Client:
        """The client, which connects on first use."""
        async with self._connecting:
            if self._error:
                raise self._error
            try:
                self._client = self._client or await self._server.connect(patience=_BRIEFLY)
            except UnreachableError as error:
                self._error = error
                raise
            return self._client

    async def start(self, workflow_id: str, order: Order) -> None:
        """Start the attempt's workflow, unless it runs already."""
        start = partial(
            (await self.connected()).start_workflow,
            WORKFLOW,
            order.model_dump(),
            id=workflow_id,
            task_queue=self._queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            execution_timeout=_LONGEST_QUEUE + timedelta(seconds=order.limit),
            task_timeout=_WORKFLOW_TASK,
            rpc_timeout=server.ONE_REQUEST,
        )
        await self._patiently(start)

    async def follow(self, workflow_id: str) -> Ending:
        """Wait until the attempt ends, or until no worker can be hoped for."""
        client = await self.connected()
        # The watch for workers is the one that notices when the server stays away.
        history: Awaitable[Ending] = server.retrying(math.inf)(wait_for_ending, client, workflow_id)
        watches = [*map(asyncio.ensure_future, (history, self._until_deserted(workflow_id)))]
        try:
            await asyncio.wait(watches, return_when=asyncio.FIRST_COMPLETED)
            ending: Ending = next(watch for watch in watches if watch.done()).result()
        except RPCError as error:
            raise self._give_up(error) from None
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.gather(*watches, return_exceptions=True)
        if ending.kind == "unroutable" and not ending.worker:
            await self.end(workflow_id, ending.reason)
        elif ending.kind == "done":
            self.roll_call.reset()
        return ending

    async def end(self, workflow_id: str, why: str) -> None:
        """Terminate the attempt's workflow.

        Unlike cancelling, this needs no worker. One that builds hears of it at its heartbeat.
        """
        handle = (await self.connected()).get_workflow_handle(workflow_id)
        try:
            await handle.terminate(reason=why, rpc_timeout=server.ONE_REQUEST)
        except RPCError as error:
            if not server.is_gone(error):
                raise self._server.error(error) from None

    async def _until_deserted(self, workflow_id: str) -> Ending:
        pause = min(_FIRST_CALL, self.roll_call.every)
        while True:
            await asyncio.sleep(pause)
            pause = self.roll_call.every
            client = await self.connected()
            if await self.roll_call.is_answered(client, workflow_id):
                continue
            description = await self._patiently(partial(server.describe, client, workflow_id))
            if description is None:
                return GONE
            # A draining worker answers no call, but finishes what it has.
            if server.worker_of(description) is None:
                self.roll_call.note_waiting()
                if verdict := self.roll_call.verdict():
                    return Ending("unroutable", verdict)

    async def _patiently(self, request: Callable[[], Awaitable[T]]) -> T:
        async def ask() -> T:
            if self._error:
                raise self._error
            return await request()

        retrying = server.retrying(self._patience).copy(before_sleep=self._note_outage)
        try:
            answer: T = await retrying(ask)
        except server.FAULTS as error:
            raise self._give_up(error) from None
        if self._away:
            self._away = False
            log.info("Temporal answers again", pool=self._pool)
        return answer

    def _note_outage(self, _: object) -> None:
        self.roll_call.reset()
        if not self._away:
            self._away = True
            patience = format_duration(self._patience)
            log.warning("Temporal does not answer", pool=self._pool, trying_for=patience)

    def _give_up(self, fault: BaseException) -> UnreachableError:
        self._error = self._error or self._server.error(fault)
        return self._error
