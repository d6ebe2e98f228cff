"""What the commands that build have in common: their flags, their coordinator and their ending."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Annotated, Literal

import typer

from orchestrator.cli.context import Context
from orchestrator.cli.night_view import print_digest
from orchestrator.cli.output import print_json
from orchestrator.cli.progress import progress
from orchestrator.errors import UsageError
from orchestrator.index.catalog.conditions import Condition, conditions_of
from orchestrator.model.night import Night
from orchestrator.model.record import JobRecord
from orchestrator.night.coordinator import Coordinator, RunResult
from orchestrator.report.analysis.digest import Digest, read_digest
from orchestrator.report.summary import digest_json
from orchestrator.store import nights
from orchestrator.store.base import Store
from orchestrator.text.logs import log

SlotsOption = Annotated[
    int | None, typer.Option(min=1, max=1000, help="Jobs at once on this machine.")
]
HereOption = Annotated[
    bool, typer.Option("--here", help="Build on this machine, whatever the job's pool is.")
]
LogFormatOption = Annotated[
    Literal["text", "json"],
    typer.Option(envvar="NIGHTWHEEL_LOG_FORMAT", help="Log lines on standard error."),
]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Log only warnings and errors.")]


def _text(reason: str) -> str:
    try:
        reason.encode()
    except UnicodeEncodeError:
        raise UsageError("--reason is not UTF-8 text; check the terminal's encoding") from None
    return reason


ReasonOption = Annotated[
    str, typer.Option(metavar="TEXT", help="Why; it is recorded.", callback=_text)
]


def has_terminal() -> bool:
    """Whether a person is there to answer a question."""
    return bool(sys.stdin) and sys.stdin.isatty() and sys.stderr.isatty()


def ask(question: str) -> bool:
    """Put a question to that person. Anything but yes is no."""
    with suppress(typer.Abort):
        return typer.confirm(question, err=True)
    return False


def set_logging(log_format: Literal["text", "json"], quiet: bool) -> None:
    """Apply `--log-format` and `--quiet`."""
    log.format, log.level = log_format, "warning" if quiet else "info"


def coordinator_of(
    context: Context, *, here: bool = False, stands_in: bool = False, slots: int | None = None
) -> Coordinator:
    """The coordinator that the flags describe, with a live table on a terminal."""
    return Coordinator(
        store=context.store,
        site=context.site,
        here=here,
        stands_in=stands_in,
        slots=slots,
        progress=progress,
    )


def show(result: RunResult, store: Store, flags: Sequence[str], as_json: bool) -> Digest:
    """Print the night, as JSON or for a person. `flags` go into the commands to copy."""
    whole = (
        nights.read_night(store, result.night.plan.night) if as_json and result.is_partial else None
    )
    digest = (
        read_digest(store, whole) if whole else read_digest(store, result.night, result.listings)
    )
    if as_json:
        print_json(digest_json(digest))
    else:
        print_digest(digest, flags)
    return digest


def only(night: Night, job_ids: Sequence[str]) -> Night:
    """The night with only these jobs."""
    jobs = tuple(night.jobs[job_id] for job_id in job_ids)
    return Night(night.plan.replace(jobs=jobs), night.records)


def conclude(
    result: RunResult, good: Callable[[JobRecord, Condition], bool], *, strict: bool = False
) -> None:
    """Exit 1 unless each required job is `good`. With `strict`, all count if none is required."""
    for error in result.errors[:-1]:
        log.error(str(error))
    if result.errors:
        raise result.errors[-1]
    jobs = [result.night.jobs[job_id] for job_id in result.chosen if job_id in result.night.jobs]
    counted = [job for job in jobs if job.required] or (jobs if strict else [])
    conditions = conditions_of(result.night, result.listings)
    if not all(good(result.night.record(job), conditions[job.id]) for job in counted):
        raise typer.Exit(1)
