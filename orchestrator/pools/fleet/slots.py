"""A worker's slots, so that it asks for a job only while it has room and enough disk."""

import asyncio
import threading

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

from orchestrator.model.site import PoolSettings
from orchestrator.pools.local import free_space
from orchestrator.text.logs import log

_LOOK_AGAIN = 2


class Slots(CustomSlotSupplier):
    """A worker's free slots, which it offers only while it has enough disk.

    Create it in the worker's event loop. The SDK releases slots from threads of its own.
    """

    def __init__(self, count: int, pool: PoolSettings) -> None:
        self._pool, self._loop = pool, asyncio.get_running_loop()
        self._free = asyncio.Semaphore(count)
        self._short = False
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
            if not self.shortage():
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
