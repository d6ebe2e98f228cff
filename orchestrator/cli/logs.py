"""`nightwheel logs`."""

import sys
from typing import Annotated

import typer

from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import DateOption, JobArgument, JsonOption
from orchestrator.cli.output import print_json
from orchestrator.runs.records.build_logs import read_log


@with_context
def command(
    context: Context,
    job: JobArgument,
    attempt: Annotated[int | None, typer.Option(min=1, help="Default: the last.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing until the attempt ends.")
    ] = False,
    test: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the log of this further test.")
    ] = None,
    run_id: DateOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the log of a job, wherever it is built."""
    pieces = read_log(context.store, run_id, job, attempt, follow, test)
    if as_json:
        print_json({"log": b"".join(pieces).decode(errors="replace")})
    for piece in pieces:
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
