"""The worker's activity: carry out one order, for as long as Temporal still wants it."""

import asyncio
import math
import threading
from contextlib import suppress

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from orchestrator import __version__
from orchestrator.errors import FormatError, NightwheelError
from orchestrator.model.attempt import Assignment
from orchestrator.model.base import format_duration
from orchestrator.model.site import PoolSettings
from orchestrator.pools.fleet import order as orders
from orchestrator.pools.fleet import server
from orchestrator.pools.fleet.ending import wait_for_ending
from orchestrator.pools.fleet.order import Order, Payload
from orchestrator.pools.fleet.slots import Slots
from orchestrator.runner.attempt import run_assignment
from orchestrator.store import documents, layout
from orchestrator.store.base import Store
from orchestrator.system.threads import in_background
from orchestrator.text.logs import log

#: Heartbeats within the time that a worker may be silent. Temporal Cloud bills each one.
_BEATS = 4
#: Seconds.
_TIME_TO_STOP = 60
#: The SDK logs any other failure of an activity with a traceback.
_QUIET = ApplicationErrorCategory.BENIGN


class Builds:
    """The builds of one worker.

    `running` holds an event for each build, which ends it.
    """

    def __init__(
        self, client: Client, store: Store, pool: PoolSettings, slots: Slots, cores: int
    ) -> None:
        self._client = client
        self._store, self._pool, self._slots, self._cores = store, pool, slots, cores
        self.running: set[threading.Event] = set()

    @activity.defn(name=orders.ACTIVITY)
    async def build(self, payload: Payload) -> None:
        """Carry out one order, or refuse it with the reason."""
        if why := orders.incompatibility(payload):
            raise _failure(why, orders.REFUSED)
        # The slot may have been offered before the disk filled up.
        if why := self._slots.shortage():
            raise _failure(why, orders.SHORT_OF_DISK)
        order, cancel = Order.model_validate(payload), threading.Event()
        self.running.add(cancel)
        try:
            work = asyncio.wrap_future(in_background(lambda: self._carry_out(order, cancel)))
            await _beat_until_done(self._client, work, order, cancel)
        except (NightwheelError, OSError) as error:
            raise _failure(str(error), type(error).__name__) from None
        finally:
            self.running.discard(cancel)

    def _carry_out(self, order: Order, cancel: threading.Event) -> None:
        assignment = self._assignment(order)
        job = assignment.job.id
        doing = "testing on a device" if assignment.device_test else "building"
        doing = f"running the test '{assignment.also.name}'" if assignment.also else doing
        log.info(doing, job=job, night=str(assignment.night), attempt=assignment.attempt)
        outcome = run_assignment(
            self._store, assignment, self._pool, cores=self._cores, cancel=cancel
        )
        why = {"why": outcome.reason} if outcome.reason else {}
        log.info(outcome.state, job=job, took=format_duration(outcome.seconds), **why)

    def _assignment(self, order: Order) -> Assignment:
        try:
            found = documents.read(self._store, order.staging + layout.ASSIGNMENT, Assignment)
        except FormatError as error:
            why = f"Nightwheel {__version__} cannot read a job of {order.nightwheel}: {error}"
            raise _failure(why, orders.REFUSED) from None
        if found is None:
            why = (
                f"the job is not in its store, {self._store.location}; the coordinator's is "
                f"{order.store}, so check the worker's --store and AWS_ENDPOINT_URL"
            )
            raise _failure(why, orders.REFUSED)
        return found


async def _beat_until_done(
    client: Client, work: asyncio.Future[None], order: Order, cancel: threading.Event
) -> None:
    unwanted = asyncio.create_task(_until_unwanted(client))
    # The SDK cancels the activity when a heartbeat is refused, or none gets through.
    with suppress(asyncio.CancelledError):
        while not work.done() and not unwanted.done():
            activity.heartbeat()
            await asyncio.wait(
                [work, unwanted], timeout=order.heartbeat / _BEATS, return_when="FIRST_COMPLETED"
            )
    unwanted.cancel()
    if work.done():
        return work.result()
    log.warning("stopping a build that was cancelled or given up", attempt=order.staging)
    cancel.set()
    # A thread that hangs must not keep the slot for ever.
    with suppress(Exception):
        await asyncio.wait_for(work, _TIME_TO_STOP)
    raise ApplicationError("its build was stopped", category=_QUIET)


async def _until_unwanted(client: Client) -> None:
    """Return once the workflow of this build has ended.

    Its history tells that at once, and unbilled, where a heartbeat would tell it later.
    """
    info = activity.info()
    try:
        await server.retrying(math.inf)(
            wait_for_ending, client, info.workflow_id, info.workflow_run_id
        )
    except server.FAULTS as fault:
        log.warning("a cancelled build will go on until its next heartbeat", why=str(fault))
        await asyncio.Future()


def _failure(why: str, kind: str) -> ApplicationError:
    log.error("cannot build a job", why=why)
    return ApplicationError(why, type=kind, category=_QUIET)
