"""The coordinator's requests to Temporal for one pool. All run in one event loop."""

import asyncio
import math
import time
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
from orchestrator.pools.fleet.census import pollers
from orchestrator.pools.fleet.ending import GONE, Ending, wait_for_ending
from orchestrator.pools.fleet.order import WORKFLOW, Order, task_queue
from orchestrator.pools.fleet.roll_call import RollCall
from orchestrator.pools.fleet.uptake import Uptake
from orchestrator.text.logs import log

T = TypeVar("T")

#: Seconds. A server that never answered is more likely misnamed than restarting.
_BRIEFLY = 5
_FIRST_CALL = 2
#: The shortest and the longest pause between two looks at a waiting attempt. Looks are not billed.
_FIRST_LOOK, _LATER_LOOKS = 0.05, 1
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
        self.uptake = Uptake()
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

    async def follow(self, workflow_id: str, *, inherited: bool) -> Ending:
        """Wait until the attempt ends, or until no worker can be hoped for.

        An `inherited` attempt was started by another coordinator.
        """
        with self.uptake.following(workflow_id, inherited=inherited):
            ending = await self._ending(workflow_id)
            if ending.kind == "done":
                self.uptake.note_taken(workflow_id)
                self.roll_call.reset()
        if ending.kind == "unroutable" and not ending.worker:
            await self.end(workflow_id, ending.reason)
        return ending

    async def workers(self) -> set[str]:
        """The pool's workers that Temporal has lately heard of."""
        return set(await self._patiently(partial(pollers, await self.connected(), self._queue)))

    async def end(self, workflow_id: str, why: str) -> None:
        """Terminate the attempt's workflow.

        Unlike cancelling, this needs no worker. One that builds sees it in the history.
        """
        handle = (await self.connected()).get_workflow_handle(workflow_id)
        try:
            await handle.terminate(reason=why, rpc_timeout=server.ONE_REQUEST)
        except RPCError as error:
            if not server.is_gone(error):
                raise self._server.error(error) from None

    async def _ending(self, workflow_id: str) -> Ending:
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
        return ending

    async def _until_deserted(self, workflow_id: str) -> Ending:
        client, every = await self.connected(), self.roll_call.every
        overdue = time.monotonic() + min(_FIRST_CALL, every)
        pause, answered = _FIRST_LOOK, True
        while True:
            await asyncio.sleep(pause)
            description = await self._patiently(partial(server.describe, client, workflow_id))
            if description is None:
                return GONE
            if server.worker_of(description):
                self.uptake.note_taken(workflow_id)
                self.roll_call.reset()
                pause = every
                continue
            if not answered and not self.uptake.is_building:
                self.roll_call.note_waiting()
                if verdict := self.roll_call.verdict():
                    return Ending("unroutable", verdict)
            pause = min(pause * 1.5, _LATER_LOOKS, every)
            if time.monotonic() >= overdue:
                self.uptake.note_full()
                # A call is billed, and a worker that builds has shown that it is there.
                answered = self.uptake.is_building or await self.roll_call.is_answered(
                    client, workflow_id
                )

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
