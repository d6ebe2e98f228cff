"""A worker: it joins a pool, offers its slots, carries out orders, and drains when told to."""

import asyncio
import math
import os
import socket
import threading
import time
from contextlib import ExitStack, suppress
from datetime import timedelta

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import (
    CustomSlotSupplier,
    FixedSizeSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
    Worker,
    WorkerTuner,
)

from orchestrator import __version__
from orchestrator.errors import NightwheelError
from orchestrator.model.base import format_duration
from orchestrator.model.site import PoolSettings
from orchestrator.pools.base import time_limit
from orchestrator.pools.local import free_space
from orchestrator.pools.temporal import protocol, server
from orchestrator.pools.temporal.protocol import AttemptWorkflow, Order, Payload, wait_for_ending
from orchestrator.runner.attempt import run_assignment
from orchestrator.runner.resources import room, usable_cores
from orchestrator.store.attempts import read_assignment
from orchestrator.store.base import Store
from orchestrator.system.threads import in_background
from orchestrator.text.logs import log

#: Seconds between looks: at a full disk, at signals, and at the server's health.
_LOOK_AGAIN, _TICK, _CHECK_EVERY = 2, 0.1, 10
#: Seconds allowed: to connect, for a build to stop, and for the last reports to the server.
_TO_CONNECT, _TO_STOP, _TO_REPORT = 5, 60, 10
#: Heartbeats within the time that a worker may be silent. Temporal Cloud bills each one.
_BEATS = 4
#: The SDK logs any other failure of an activity with a traceback.
_QUIET = ApplicationErrorCategory.BENIGN


class Slots(CustomSlotSupplier):
    """A worker's free slots. None is offered while disk is short, or while a build waits for room.

    Create it in the worker's event loop. The SDK releases slots from threads of its own.
    """

    def __init__(self, count: int, pool: PoolSettings) -> None:
        self._pool, self._loop = pool, asyncio.get_running_loop()
        self._free = asyncio.Semaphore(count)
        self._short = False
        #: The builds that wait for cores or memory.
        self.crowded: set[object] = set()
        self._looking = threading.Lock()

    def shortage(self) -> str | None:
        """Why there is too little disk. Each change is logged."""
        enough, words = free_space(self._pool)
        with self._looking:
            if not enough and not self._short:
                log.warning("taking no jobs until there is more disk space", why=words)
            elif enough and self._short:
                log.info("taking jobs again", disk=words)
            self._short = not enough
        return None if enough else words

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while True:
            await self._free.acquire()
            if not self.shortage() and not self.crowded:
                return SlotPermit()
            self._free.release()
            await asyncio.sleep(_LOOK_AGAIN)

    def try_reserve_slot(self, ctx: SlotReserveContext) -> None:
        """Offer no slot: a job that skipped the queue would overtake more urgent ones."""

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        pass

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._free.release)


class Builds:
    """The builds of one worker.

    `running` maps each build's cancel event to the time after which the build counts as hung.
    """

    def __init__(self, client: Client, store: Store, pool: PoolSettings, count: int) -> None:
        self._client, self._store, self._pool = client, store, pool
        self.slots, self._cores = Slots(count, pool), max(1, usable_cores() // count)
        self.running: dict[threading.Event, float] = {}

    @activity.defn(name=protocol.ACTIVITY)
    async def build(self, payload: Payload) -> None:
        """Carry out one order, or refuse it with the reason."""
        if why := protocol.incompatibility(payload):
            raise _failure(why, protocol.REFUSED)
        # The slot may have been offered before the disk filled up.
        if why := self.slots.shortage():
            raise _failure(why, protocol.SHORT_OF_DISK)
        order, cancel = Order.model_validate(payload), threading.Event()
        self.running[cancel] = math.inf
        try:
            work = asyncio.wrap_future(in_background(lambda: self._carry_out(order, cancel)))
            await self._beat_until_done(work, order, cancel)
        except (NightwheelError, OSError) as error:
            raise _failure(str(error), type(error).__name__) from None
        finally:
            del self.running[cancel]

    def _carry_out(self, order: Order, cancel: threading.Event) -> None:
        assignment = read_assignment(self._store, order.staging)
        if assignment is None:
            why = (
                f"the job is not in its store, {self._store.location}; the coordinator's is "
                f"{order.store}, so check the worker's --store and AWS_ENDPOINT_URL"
            )
            raise _failure(why, protocol.REFUSED)
        job = assignment.job.id
        log.info(assignment.doing, job=job, night=str(assignment.night), attempt=assignment.attempt)
        build = assignment.job.settings.build
        with ExitStack() as stack:
            self.slots.crowded.add(cancel)
            try:
                stack.enter_context(room(assignment, self._pool, cancel))
            finally:
                self.slots.crowded.discard(cancel)
            # Temporal's own limit for such a job leaves time to wait for room.
            if (build.cores or build.memory) and not cancel.is_set():
                limit = time_limit(build, self._pool.replace(heartbeat=order.heartbeat))
                self.running[cancel] = time.monotonic() + limit
            outcome = run_assignment(
                self._store, assignment, self._pool, cores=self._cores, cancel=cancel
            )
        reason = {"why": outcome.reason} if outcome.reason else {}
        log.info(outcome.state, job=job, took=format_duration(outcome.seconds), **reason)

    async def _beat_until_done(
        self, work: asyncio.Future[None], order: Order, cancel: threading.Event
    ) -> None:
        unwanted = asyncio.create_task(self._until_workflow_ends())
        # The SDK cancels the activity when a heartbeat is refused, or none gets through.
        with suppress(asyncio.CancelledError):
            while not (work.done() or unwanted.done()) and time.monotonic() < self.running[cancel]:
                activity.heartbeat()
                pause = order.heartbeat / _BEATS
                await asyncio.wait([work, unwanted], timeout=pause, return_when="FIRST_COMPLETED")
        unwanted.cancel()
        if work.done():
            return work.result()
        log.warning("stopping a build that was cancelled or given up", attempt=order.staging)
        cancel.set()
        # A thread that hangs must not keep the slot for ever.
        with suppress(Exception):
            await asyncio.wait_for(work, _TO_STOP)
        raise ApplicationError("its build was stopped", category=_QUIET)

    async def _until_workflow_ends(self) -> None:
        """The workflow's history shows a cancel sooner than a heartbeat, and is not billed."""
        ids = activity.info().workflow_id, activity.info().workflow_run_id
        try:
            await server.retrying(math.inf)(wait_for_ending, self._client, *ids)
        except server.FAULTS as fault:
            log.warning("a cancelled build will go on until its next heartbeat", why=str(fault))
            await asyncio.Future()


def _failure(why: str, kind: str) -> ApplicationError:
    log.error("cannot build a job", why=why)
    return ApplicationError(why, type=kind, category=_QUIET)


class PoolWorker:
    """This process as a worker of a Temporal pool.

    `drain` is for how many seconds builds may go on once the worker is asked to leave.
    """

    def __init__(
        self, pool: str, settings: PoolSettings, store: Store, *, slots: int, drain: float
    ) -> None:
        self._pool, self._settings, self._store = pool, settings, store
        self._count, self._drain = slots, drain
        self._server = server.Server()
        self._name = f"{os.getpid()}@{socket.gethostname()}"
        self._asked_to_leave = 0

    def leave(self) -> None:
        """Take no more jobs; called again, also end those under way. Safe in a signal handler."""
        self._asked_to_leave += 1

    def serve(self) -> bool:
        """Build the pool's jobs until `leave`, and return whether every build could finish."""
        return asyncio.run(self._serve())

    async def _serve(self) -> bool:
        client = await self._server.connect(patience=_TO_CONNECT)
        builds = Builds(client, self._store, self._settings, self._count)
        AttemptWorkflow.hindrance = lambda: self._hindrance(builds)
        worker = self._worker(client, builds)
        polling = asyncio.create_task(worker.run())
        watching = asyncio.create_task(self._watch_server(client))
        facts = {"worker": self._name, "slots": self._count, "version": __version__}
        log.info("joined", pool=self._pool, temporal=self._server.address, **facts)
        while not polling.done() and not self._asked_to_leave:
            await asyncio.sleep(_TICK)
        whole = await self._wind_down(worker, polling, builds)
        watching.cancel()
        if polling.done() and (fault := polling.exception()):
            raise self._server.error(fault.__cause__ or fault)
        return whole

    def _worker(self, client: Client, builds: Builds) -> Worker:
        few = FixedSizeSlotSupplier(4)
        return Worker(
            client,
            task_queue=protocol.task_queue(self._pool, self._settings),
            workflows=[AttemptWorkflow],
            activities=[builds.build],
            identity=self._name,
            # Otherwise the SDK hashes every loaded module.
            build_id=__version__,
            tuner=WorkerTuner.create_composite(
                workflow_supplier=few,
                activity_supplier=builds.slots,
                local_activity_supplier=few,
                nexus_supplier=few,
            ),
            # A cached workflow is tied to this worker, and would wait for it after its death.
            max_cached_workflows=0,
            # Each open poll of a frozen worker swallows a task.
            max_concurrent_workflow_task_polls=2,
            max_concurrent_activity_task_polls=1,
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=timedelta(seconds=0.2),
            # `_wind_down` decides when builds end.
            graceful_shutdown_timeout=timedelta(days=365),
            # The detector of deadlocks takes a machine that is busy compiling for one.
            debug_mode=True,
        )

    def _hindrance(self, builds: Builds) -> str:
        """Why this worker takes no jobs; empty if it does.

        Space may come back when a build ends, so until then the worker is merely busy.
        """
        shortage = None if builds.running else builds.slots.shortage()
        return f"worker {self._name} has {shortage}" if shortage else ""

    async def _wind_down(self, worker: Worker, polling: asyncio.Task[None], builds: Builds) -> bool:
        log.info("draining; another signal ends the builds", builds=len(builds.running))
        leaving = asyncio.create_task(worker.shutdown())
        whole, busy = True, time.monotonic()
        deadline = busy + self._drain
        # The SDK would try for ever to report to a server that is gone.
        while not polling.done() and time.monotonic() < busy + _TO_REPORT:
            ending = self._asked_to_leave > 1 or time.monotonic() >= deadline
            for cancel in builds.running:
                if ending:
                    whole = False
                    cancel.set()
                else:
                    busy = time.monotonic()
            await asyncio.sleep(_TICK)
        leaving.cancel()
        return whole

    async def _watch_server(self, client: Client) -> None:
        """Log when the server goes away and comes back, since the SDK reconnects in silence."""
        answered = True
        while True:
            await asyncio.sleep(_CHECK_EVERY)
            try:
                await client.service_client.check_health(timeout=server.ONE_REQUEST)
                if not answered:
                    log.info("Temporal answers again")
                answered = True
            except server.FAULTS as fault:
                if answered and server.is_passing(fault):
                    log.warning("Temporal does not answer; builds last for the pool's heartbeat")
                    answered = False
