"""Builds on the workers of a Temporal task queue, one workflow for each attempt."""

import asyncio
import math
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Coroutine
from concurrent.futures import wait
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from temporalio.client import Client
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError

from orchestrator.errors import UnreachableError
from orchestrator.model.attempt import Assignment, Outcome
from orchestrator.model.base import format_duration, now
from orchestrator.model.job import Job
from orchestrator.model.site import PoolSettings
from orchestrator.pools.base import Pool, Stop, lost
from orchestrator.pools.temporal import protocol, server
from orchestrator.pools.temporal.census import RollCall
from orchestrator.pools.temporal.protocol import Ending, Order, workflow_id
from orchestrator.store.attempts import outcome_at
from orchestrator.store.base import Store
from orchestrator.text.logs import log

T = TypeVar("T")

#: Also the most that a pool's `slots` may be.
_DEFAULT_SLOTS = 1000
#: Seconds. A server that never answered is more likely misnamed than restarting.
_TIME_TO_CONNECT = 5
#: Seconds for which a job waits before the first roll call.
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


class TemporalPool(Pool):
    """A pool whose builds run on workers, and go on if the coordinator dies.

    The attempts' threads hand their requests to one event loop, in which the `async` methods run.
    Once the server has been away too long, every request raises UnreachableError at once.
    """

    def __init__(self, name: str, settings: PoolSettings, store: Store) -> None:
        super().__init__(name, settings, store, settings.slots or _DEFAULT_SLOTS)
        self._server, self._roll_call = server.Server(), RollCall(name, settings.wait)
        self._patience = max(settings.wait, settings.heartbeat)
        self._client: Client | None = None
        self._error: UnreachableError | None = None
        self._connecting, self._is_away = asyncio.Lock(), False
        #: The workflows that a worker has taken, and those that an earlier coordinator started.
        self._taken: set[str] = set()
        self._inherited: set[str] = set()
        self._brief_jobs = 0
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def room(self) -> int:
        """The attempts that workers have, and a few more to wait in the queue.

        Temporal's queue keeps no order, so the other jobs wait with the coordinator, which knows
        the most urgent. Attempts of an earlier coordinator are in the queue already. Each brief job
        that has just ended makes room for one more, or workers would idle between such jobs.
        """
        spare = 1 + len(self._taken) // _BUILDS_PER_SPARE + self._brief_jobs
        return min(self.slots, len(self._taken | self._inherited) + spare)

    def refusal(self, job: Job) -> str | None:
        """Refuse nothing, since only a worker knows what it can build.

        A server that is away raises here, before the job is claimed.
        """
        self._call(self._connected(), Stop())
        return None

    def _carry_out(self, assignment: Assignment, stop: Stop) -> Outcome:
        started = now()
        if verdict := self._roll_call.verdict():
            return Outcome.unbuilt("unroutable", verdict, started)
        order = Order.of(assignment, self._store, self.settings)
        if not self._call(self._start(order), stop):
            return self._stopped(order.staging, stop, started)
        outcome = self._wait_for(order.staging, stop, inherited=False)
        return outcome or lost("runner", "Temporal has lost its workflow", started)

    def attach(self, staging: str, stop: Stop) -> Outcome | None:
        return self._wait_for(staging, stop, inherited=True)

    def abandon(self, staging: str) -> None:
        self._call(self._terminate(workflow_id(self._store, staging), "cancelled"), Stop())

    def close(self) -> None:
        if not self._loop.is_closed():
            self._call(_cancel_other_tasks(), Stop())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def _wait_for(self, staging: str, stop: Stop, *, inherited: bool) -> Outcome | None:
        """Wait for an attempt's outcome. None if Temporal no longer knows the attempt.

        The stored outcome counts first: a worker may have finished although Temporal lost it.
        """
        started, workflow = now(), workflow_id(self._store, staging)
        try:
            ending = self._call(self._follow(workflow, inherited=inherited), stop)
        except UnreachableError:
            written = outcome_at(self._store, staging)
            if written and written.state != "cancelled":
                return written
            raise
        if not ending:
            return self._stopped(staging, stop, started)
        written = outcome_at(self._store, staging)
        if written and written.state == "unroutable":
            reason = f"worker {ending.worker or written.runner} refused it: {written.reason}"
            return written.replace(reason=reason)
        if written and written.state != "cancelled":
            return written
        if written and ending.kind == "done":
            return written.replace(reason=f"worker {ending.worker} was stopped")
        return None if ending.kind == "gone" else lost(ending.kind, ending.reason, started)

    def _call(self, request: Coroutine[Any, Any, T], stop: Stop) -> T | None:
        """Run a request in the event loop, and return its result. None if `stop` cuts it short."""
        future = asyncio.run_coroutine_threadsafe(request, self._loop)
        while not wait([future], timeout=0.2).done:
            if stop.event.is_set() and future.cancel():
                return None
        return future.result()

    def _stopped(self, staging: str, stop: Stop, started: datetime) -> Outcome:
        try:
            if stop.cancelled:
                self.abandon(staging)
        except UnreachableError as error:
            log.warning("could not end a remote build", pool=self.name, why=str(error))
        reason = "cancelled" if stop.cancelled else "left to its worker"
        return Outcome.unbuilt("cancelled", reason, started)

    async def _connected(self) -> Client:
        """The client, which connects on first use."""
        async with self._connecting:
            if self._error:
                raise self._error
            try:
                self._client = self._client or await self._server.connect(patience=_TIME_TO_CONNECT)
            except UnreachableError as error:
                self._error = error
                raise
            return self._client

    async def _start(self, order: Order) -> object:
        """Start the attempt's workflow, unless it runs already. Returns its handle."""
        start = partial(
            (await self._connected()).start_workflow,
            protocol.WORKFLOW,
            order.model_dump(),
            id=workflow_id(self._store, order.staging),
            task_queue=protocol.task_queue(self.name, self.settings),
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            execution_timeout=_LONGEST_QUEUE + timedelta(seconds=order.limit),
            task_timeout=_WORKFLOW_TASK,
            rpc_timeout=server.ONE_REQUEST,
        )
        return await self._patiently(start)

    async def _terminate(self, workflow: str, why: str) -> None:
        """Unlike cancelling, this needs no worker. One that is building sees it in the history."""
        handle = (await self._connected()).get_workflow_handle(workflow)
        try:
            await handle.terminate(reason=why, rpc_timeout=server.ONE_REQUEST)
        except RPCError as error:
            if not server.is_gone(error):
                raise self._server.error(error) from None

    async def _follow(self, workflow: str, *, inherited: bool) -> Ending:
        """Wait until the attempt ends, or until no worker has come for the pool's `wait`."""
        began, client = time.monotonic(), await self._connected()
        if inherited:
            self._inherited.add(workflow)
        # The history is asked for without end, since the other watch notices a lasting outage.
        history: Awaitable[Ending] = server.retrying(math.inf)(
            protocol.wait_for_ending, client, workflow
        )
        watches = [*map(asyncio.ensure_future, (history, self._watch_workers(client, workflow)))]
        try:
            await asyncio.wait(watches, return_when=asyncio.FIRST_COMPLETED)
            ending: Ending = next(watch for watch in watches if watch.done()).result()
        except RPCError as error:
            raise self._give_up(error) from None
        finally:
            self._inherited.discard(workflow)
            self._taken.discard(workflow)
            await _cancel(watches)
        if ending.kind == "done":
            self._roll_call.reset()
            if not inherited and time.monotonic() - began < _BRIEF:
                self._brief_jobs += 1
                self._loop.call_later(_BRIEF, self._forget_brief_job)
        elif ending.kind == "unroutable" and not ending.worker:
            await self._terminate(workflow, ending.reason)
        return ending

    def _forget_brief_job(self) -> None:
        self._brief_jobs -= 1

    async def _watch_workers(self, client: Client, workflow: str) -> Ending:
        """Note when a worker takes the attempt. Returns only if it is gone, or none will."""
        roll_call = self._roll_call
        overdue = time.monotonic() + min(_FIRST_CALL, roll_call.every)
        pause, answered = _FIRST_LOOK, True
        while True:
            await asyncio.sleep(pause)
            description = await self._patiently(partial(server.describe, client, workflow))
            if description is None:
                return protocol.GONE
            if server.worker_of(description):
                self._taken.add(workflow)
                roll_call.reset()
                pause = roll_call.every
                continue
            if not answered and not self._taken:
                roll_call.note_waiting()
                if verdict := roll_call.verdict():
                    return Ending("unroutable", verdict)
            pause = min(pause * 1.5, _LATER_LOOKS, roll_call.every)
            if time.monotonic() >= overdue:
                # A call is billed, and a worker that builds has shown that it is there.
                answered = bool(self._taken) or await roll_call.is_answered(client, workflow)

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
        if self._is_away:
            self._is_away = False
            log.info("Temporal answers again", pool=self.name)
        return answer

    def _note_outage(self, _: object) -> None:
        self._roll_call.reset()
        if not self._is_away:
            self._is_away = True
            patience = format_duration(self._patience)
            log.warning("Temporal does not answer", pool=self.name, trying_for=patience)

    def _give_up(self, fault: BaseException) -> UnreachableError:
        self._error = self._error or self._server.error(fault)
        return self._error


async def _cancel_other_tasks() -> None:
    await _cancel(asyncio.all_tasks() - {asyncio.current_task()})


async def _cancel(tasks: Collection[asyncio.Future[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
