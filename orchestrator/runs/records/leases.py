"""Who holds a lease, and whether they still do."""

import os
import socket
from contextlib import suppress
from datetime import timedelta
from functools import cache
from pathlib import Path

import psutil

from orchestrator.model.base import now
from orchestrator.model.record import JobRecord, Lease, Owner


@cache
def me() -> Owner:
    """This process."""
    return Owner(
        host=socket.gethostname(),
        machine=_machine(),
        pid=os.getpid(),
        started=psutil.Process().create_time(),
    )


def lease(seconds: float) -> Lease:
    """A lease of this process, from now on."""
    return Lease(owner=me(), expires=now() + timedelta(seconds=seconds))


def is_mine(record: JobRecord) -> bool:
    """Whether this process holds the job."""
    return record.lease is not None and record.lease.owner == me()


def is_held(record: JobRecord) -> bool:
    """Whether anybody holds the job.

    A lease lapses when it expires, and at once if its owner is known to be dead.
    """
    held = record.lease
    return held is not None and held.expires > now() and is_alive(held.owner) is not False


def is_alive(owner: Owner) -> bool | None:
    """Whether the process still runs; None for one on another machine."""
    if (owner.host, owner.machine) != (me().host, me().machine):
        return None
    try:
        process = psutil.Process(owner.pid)
        same = abs(process.create_time() - owner.started) < 5
        return same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.Error:
        return None


def _machine() -> str:
    """Process ids mean the same only within one boot and one process namespace."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii").strip()
        return f"{boot}:{Path('/proc/self/ns/pid').stat().st_ino}"
    return str(round(psutil.boot_time(), -2))
