"""`nightwheel worker`."""

import math
import signal
import sys
from dataclasses import asdict
from functools import partial
from typing import Any
from urllib.parse import unquote

import typer

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context_and_log
from orchestrator.cli.options import duration, option
from orchestrator.errors import NightwheelError, UsageError
from orchestrator.model.site import PoolSettings
from orchestrator.pools.command.worker import LaunchedWorker
from orchestrator.pools.local import default_slots
from orchestrator.runner.delivery import deliver_left
from orchestrator.runner.leftovers import sweep
from orchestrator.runs.scheduling.repeating import Periodic
from orchestrator.store import layout
from orchestrator.store.base import is_key
from orchestrator.store.location import open_store
from orchestrator.text.logs import log

_INTERRUPTED = 130
_DELIVER_EVERY = 10
if sys.platform == "win32":
    _LEAVE_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGBREAK)
else:
    _LEAVE_ON = (signal.SIGTERM, signal.SIGINT)


@with_context_and_log
def command(
    context: Context,
    pool: str | None = option("--pool NAME", "Join this Temporal pool."),
    attempt: str | None = option("--attempt KEY", "Build one attempt of a command pool, and exit."),
    seal: str | None = option(
        "--seal HASH", "The hash that the attempt's pool settings must have."
    ),
    slots: int | None = options.SLOTS,
    drain: float | None = duration("--drain", "After a signal, give builds this long to finish."),
) -> None:
    """Reads the site file, but no recipe.

    After SIGTERM or Ctrl-C it finishes its jobs and takes no more. A second signal ends them, and
    other workers build them.
    """
    if attempt and not (pool or slots) and drain is None:
        _carry_out(context, attempt, seal)
    elif pool and not (attempt or seal):
        _join(context, pool, slots, math.inf if drain is None else drain)
    else:
        raise UsageError("give --pool, or else --attempt without --slots and --drain")


def _carry_out(context: Context, key: str, seal: str | None) -> None:
    staging = unquote(key).removesuffix(layout.ASSIGNMENT).removesuffix("/") + "/"
    if not staging.startswith(layout.STAGING) or not is_key(staging):
        raise UsageError(f"--attempt: '{key}' is not a folder below {layout.STAGING}")
    store = context.store
    if "://" in store.location and "%" in store.location:
        store = open_store(unquote(store.location))  # as `{command}` spells it
    worker = LaunchedWorker(store, staging, seal)
    for number in _LEAVE_ON:
        signal.signal(number, lambda *_: worker.cancel.set())
    if sys.platform != "win32":
        signal.signal(signal.SIGHUP, lambda *_: None)  # as from an ssh whose connection is lost
    worker.serve(context.site.pools, _examine)


def _examine(name: str, pool: PoolSettings) -> list[dict[str, Any]]:
    from orchestrator import doctor

    return [asdict(check) for check in doctor.machine(name, pool)]


def _join(context: Context, pool: str, slots: int | None, drain: float) -> None:
    from orchestrator.runs.scheduling import routing

    settings = routing.pool_to_join(context.site, pool)
    if not settings.can.uses_temporal:
        raise UsageError(f"--pool: '{pool}' is {settings.engine}; a worker needs engine 'temporal'")
    routing.require_extra("`nightwheel worker`")
    from orchestrator.pools.temporal.worker import PoolWorker

    member = PoolWorker(pool, settings, context.store, slots=slots or default_slots(), drain=drain)
    sweep(settings)
    _check_machine(pool, settings)
    routing.require_staging(context.store)
    for number in _LEAVE_ON:
        signal.signal(number, lambda *_: member.leave())
    deliver = partial(deliver_left, context.store, settings)
    deliver()
    with Periodic("deliver earlier attempts", deliver, _DELIVER_EVERY):
        if not member.serve():
            raise typer.Exit(_INTERRUPTED)


def _check_machine(pool: str, settings: PoolSettings) -> None:
    """Raise if this machine cannot build. A full disk only warns, since space may come back."""
    from orchestrator import doctor

    for check in doctor.machine(pool, settings):
        if check.state == "failed" and check.name != "disk":
            raise NightwheelError(f"this machine cannot build: {check.name}: {check.detail}")
        (log.info if check.state == "ok" else log.warning)(f"{check.name}: {check.detail}")
