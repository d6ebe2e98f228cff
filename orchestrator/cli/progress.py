"""The live table that a terminal shows while jobs run."""

import sys
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from orchestrator.model.base import format_duration, now
from orchestrator.model.night import Night
from orchestrator.model.record import BROKEN, BUILT
from orchestrator.text.logs import log

_MOST_ROWS = 12


def progress(look: Callable[[], Night]) -> AbstractContextManager[object]:
    """A context that shows the live table, if standard error is a terminal.

    Under cron, or with JSON lines, the log is all.
    """
    if not sys.stderr.isatty() or log.format != "text":
        return nullcontext()
    return Live(
        console=Console(stderr=True, soft_wrap=True),
        get_renderable=lambda: _render(look()),
        refresh_per_second=2,
        transient=True,
        redirect_stdout=False,
    )


def _render(night: Night) -> RenderableType:
    states = Counter(record.state for _, record in night)
    done = sum(count for state, count in states.items() if state in BUILT | BROKEN)
    counts = Text(f"{done} of {states.total()}  ")
    for state, count in sorted(states.items()):
        style = "red" if state in BROKEN else "green" if state in BUILT else ""
        counts.append(f"{count} {state}  ", style)
    bar = ProgressBar(total=states.total(), completed=done, width=60)
    return Group(Text(), _running(night), Table.grid(), bar, Text(), counts)


def _running(night: Night) -> Table:
    table = Table("running", "pool", "attempt", "for", box=None, header_style="dim", pad_edge=False)
    attempts = [(r.id, r.open_attempt) for r in night.records.values() if r.open_attempt]
    for job_id, attempt in attempts[:_MOST_ROWS]:
        seconds = round((now() - attempt.claimed).total_seconds())
        table.add_row(
            Text(job_id), Text(attempt.pool), str(attempt.number), format_duration(seconds)
        )
    if len(attempts) > _MOST_ROWS:
        table.add_row(f"and {len(attempts) - _MOST_ROWS} more")
    return table
