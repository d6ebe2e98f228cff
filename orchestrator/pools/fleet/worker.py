"""A machine's membership of a pool, from joining to draining."""

import asyncio
import os
import socket
import time
from datetime import timedelta

from temporalio.client import Client
from temporalio.worker import FixedSizeSlotSupplier, Worker, WorkerTuner

from orchestrator import __version__
from orchestrator.model.site import PoolSettings
from orchestrator.pools.fleet import server
from orchestrator.pools.fleet.builds import Builds
from orchestrator.pools.fleet.order import task_queue
from orchestrator.pools.fleet.slots import Slots
from orchestrator.pools.fleet.workflow import AttemptWorkflow
from orchestrator.pools.local import usable_cores
from orchestrator.store.base import Store
from orchestrator.text.logs import log

#: Seconds.
_TICK = 0.1
_PATIENCE = 5
_CHECK_EVERY = 10
_LAST_WORDS = 10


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
        client = await self._server.connect(patience=_PATIENCE)
        slots = Slots(self._count, self._settings)
        cores = max(1, usable_cores() // self._count)
        builds = Builds(client, self._store, self._settings, slots, cores)
        AttemptWorkflow.hindrance = lambda: self._hindrance(slots, builds)
        worker = self._worker(client, slots, builds)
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

    def _worker(self, client: Client, slots: Slots, builds: Builds) -> Worker:
        few = FixedSizeSlotSupplier(4)
        return Worker(
            client,
            task_queue=task_queue(self._pool, self._settings),
            workflows=[AttemptWorkflow],
            activities=[builds.build],
            identity=self._name,
            # Otherwise the SDK hashes every loaded module.
            build_id=__version__,
            tuner=WorkerTuner.create_composite(
                workflow_supplier=few,
                activity_supplier=slots,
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

    def _hindrance(self, slots: Slots, builds: Builds) -> str:
        """Why this worker takes no jobs; empty if it does.

        Space may come back when a build ends, so until then the worker is merely busy.
        """
        shortage = None if builds.running else slots.shortage()
        return f"worker {self._name} has {shortage}" if shortage else ""

    async def _wind_down(self, worker: Worker, polling: asyncio.Task[None], builds: Builds) -> bool:
        log.info("draining; another signal ends the builds", builds=len(builds.running))
        leaving = asyncio.create_task(worker.shutdown())
        whole, busy = True, time.monotonic()
        deadline = busy + self._drain
        # The SDK would try for ever to report to a server that is gone.
        while not polling.done() and time.monotonic() < busy + _LAST_WORDS:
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
