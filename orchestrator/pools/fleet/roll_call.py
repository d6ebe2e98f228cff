"""Whether anybody will take a pool's waiting jobs, and when to stop hoping."""

import asyncio
import math
import time
from datetime import timedelta

from temporalio.client import Client, WorkflowQueryFailedError
from temporalio.service import RPCError

from orchestrator.model.base import format_duration
from orchestrator.pools.fleet.order import ROLL_CALL
from orchestrator.text.logs import log

_TIME_TO_ANSWER = 5
#: One call may have gone to a worker that has just died, although others live.
_FEWEST_MISSES = 2
#: A job that comes this long after the last waiting one gets the whole wait again.
_MEMORY = 60
#: Workers that answered are busy with another coordinator's jobs, and each call is billed.
_LONGEST_TRUST = 120


class RollCall:
    """The repeated question whether a pool has any worker.

    Shared by a pool's attempts, so that a queue of any length waits once.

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
