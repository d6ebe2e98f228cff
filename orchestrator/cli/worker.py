"""`nightwheel worker`."""

import math
import signal
import sys
from functools import partial
from typing import Annotated

import typer

from orchestrator import doctor
from orchestrator.cli.context import Context, with_context_and_log
from orchestrator.cli.options import SlotsOption
from orchestrator.errors import NightwheelError, UsageError, parsed
from orchestrator.model.base import parse_duration
from orchestrator.model.site import PoolSettings
from orchestrator.pools.local import default_slots
from orchestrator.runner.delivery import deliver_left
from orchestrator.runner.leftovers import sweep
from orchestrator.runs.scheduling import routing
from orchestrator.runs.scheduling.repeating import Periodic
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
    pool: Annotated[str, typer.Option(metavar="NAME", help="The pool to join.")],
    slots: SlotsOption = None,
    drain: Annotated[
        str | None,
        typer.Option(metavar="10m", help="After a signal, end the builds that take longer."),
    ] = None,
) -> None:
    """Build the jobs of a Temporal pool on this machine. Of the recipes it reads the site file.

    After SIGTERM or Ctrl-C it takes no more jobs and finishes those that it has; a second
    signal ends them, and other workers build them.
    """
    limit = parsed("--drain", parse_duration, drain) if drain is not None else math.inf
    settings = routing.pool_to_join(context.site, pool)
    if not settings.can.uses_temporal:
        raise UsageError(f"--pool: '{pool}' is {settings.engine}; a worker needs engine 'temporal'")
    routing.require_extra("`nightwheel worker`")
    from orchestrator.pools.temporal.worker import PoolWorker

    member = PoolWorker(pool, settings, context.store, slots=slots or default_slots(), drain=limit)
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
    for check in doctor.machine(pool, settings):
        if check.state == "failed" and check.name != "disk":
            raise NightwheelError(f"this machine cannot build: {check.name}: {check.detail}")
        (log.info if check.state == "ok" else log.warning)(f"{check.name}: {check.detail}")
