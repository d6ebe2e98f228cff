"""The coordinator's requests to Temporal for one pool, and its watch for the pool's workers.

All of them run in one event loop.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from functools import partial
from typing import TypeVar

from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from orchestrator.errors import UnreachableError
from orchestrator.model.base import format_duration
from orchestrator.model.site import PoolSettings
from orchestrator.pools.temporal import server
from orchestrator.pools.temporal.protocol import (
    GONE,
    ROLL_CALL,
    WORKFLOW,
    Ending,
    Order,
    task_queue,
    wait_for_ending,
)
from orchestrator.text.logs import log

T = TypeVar("T")

_TIME_TO_ANSWER = 5
#: One call may have gone to a worker that has just died, although others live.
_FEWEST_MISSES = 2
#: A job that comes this long after the last waiting one gets the whole wait again.
_MEMORY = 60
#: The most seconds for which an answer counts before workers are asked again. Calls are billed.
_LONGEST_TRUST = 120
#: Seconds. A server that never answered is more likely misnamed than restarting.
_BRIEFLY = 5
_FIRST_CALL = 2
#: The shortest and the longest pause between two looks at a waiting attempt. Looks are not billed.
_FIRST_LOOK, _LATER_LOOKS = 0.05, 1
#: For each so many builds one more job may wait, so that a large fleet fills up in few rounds.
_BUILDS_PER_SPARE = 8
#: Seconds. A job this brief may end before anybody sees that a worker has it.
_BRIEF = 2
#: An attempt that everybody has forgotten is not built by a worker that joins a week later.
_LONGEST_QUEUE = timedelta(days=2)
#: The time limit of a workflow task. A frozen worker that takes one delays the job by this much.
_WORKFLOW_TASK = timedelta(seconds=5)


class RollCall:
    """The repeated question whether a pool has any worker.

    A pool's attempts share it, so that a queue of any length waits out `wait` only once.
    Temporal's list of pollers would not do: it keeps a dead worker for minutes.
    """

    def __init__(self, pool: str, wait: float) -> None:
        self._pool, self._wait = pool, wait
        self.every = min(10, max(0.5, wait / 4))
        self._trust = min(_LONGEST_TRUST, max(self.every, wait / 4))
        self._asking = asyncio.Lock()
        self._asked = self._wanted = -math.inf
        self._absence, self._misses = "", 0
        self._since: float | None = None

    async def is_answered(self, client: Client, workflow_id: str) -> bool:
        """Whether a worker that takes jobs answered the latest call."""
        async with self._asking:
            if time.monotonic() - self._asked >= (self.every if self._absence else self._trust):
                self._absence = await _call(client, workflow_id)
                self._asked = time.monotonic()
                self._misses += 1
                if not self._absence:
                    self.reset()
        return not self._absence

    def reset(self) -> None:
        """Start the wait anew, because a worker was heard of or the server was away."""
        self._since, self._misses = None, 0

    def note_waiting(self) -> None:
        """Note that a job is waiting and that the last call was not answered."""
        self._forget()
        if self._since is None:
            self._since = time.monotonic()
            log.warning(
                self._absence,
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
        return f"pool '{self._pool}' did not take it within {waited}: {self._absence}"

    def _forget(self) -> None:
        if time.monotonic() - self._wanted > _MEMORY:
            self._since = None
        self._wanted = time.monotonic()


async def _call(client: Client, workflow_id: str) -> str:
    """Ask the pool's workers why none will take a job; empty if one will."""
    limit = timedelta(seconds=_TIME_TO_ANSWER)
    try:
        async with asyncio.timeout(_TIME_TO_ANSWER):
            handle = client.get_workflow_handle(workflow_id)
            return str(await handle.query(ROLL_CALL, rpc_timeout=limit))
    except (RPCError, WorkflowQueryFailedError, TimeoutError):
        return "no worker is connected"


class Dispatcher:
    """The coordinator's connection to one pool's task queue.

    Raises UnreachableError once the server has been away too long, and from then on at once.
    """

    def __init__(self, pool: str, settings: PoolSettings) -> None:
        self._error: UnreachableError | None = None
        self.roll_call = RollCall(pool, settings.wait)
        self._taken: set[str] = set()
        self._inherited: set[str] = set()
        self._brief = 0
        self._pool, self._queue = pool, task_queue(pool, settings)
        self._patience = max(settings.wait, settings.heartbeat)
        self._server = server.Server()
        self._client: Client | None = None
        self._connecting = asyncio.Lock()
        self._away = False

    @property
    def room(self) -> int:
        """How many attempts may be under way: those that workers have, and a few in the queue.

        Temporal's queue keeps no order, so the other jobs wait with the coordinator, which knows
        the most urgent. Attempts of an earlier coordinator are in the queue already. Each brief job
        that has just ended makes room for one more, or workers would idle between such jobs.
        """
        spare = 1 + len(self._taken) // _BUILDS_PER_SPARE + self._brief
        return len(self._taken | self._inherited) + spare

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
        began = time.monotonic()
        if inherited:
            self._inherited.add(workflow_id)
        try:
            ending = await self._ending(workflow_id)
        finally:
            self._taken.discard(workflow_id)
            self._inherited.discard(workflow_id)
        if ending.kind == "done":
            self.roll_call.reset()
        if ending.kind == "done" and not inherited and time.monotonic() - began < _BRIEF:
            self._brief += 1
            asyncio.get_running_loop().call_later(_BRIEF, self._forget_brief_job)
        if ending.kind == "unroutable" and not ending.worker:
            await self.end(workflow_id, ending.reason)
        return ending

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

    def _forget_brief_job(self) -> None:
        self._brief -= 1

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
                self._taken.add(workflow_id)
                self.roll_call.reset()
                pause = every
                continue
            if not answered and not self._taken:
                self.roll_call.note_waiting()
                if verdict := self.roll_call.verdict():
                    return Ending("unroutable", verdict)
            pause = min(pause * 1.5, _LATER_LOOKS, every)
            if time.monotonic() >= overdue:
                # A call is billed, and a worker that builds has shown that it is there.
                answered = bool(self._taken) or await self.roll_call.is_answered(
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
