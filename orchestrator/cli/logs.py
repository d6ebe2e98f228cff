"""`nightwheel logs`."""

import sys

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import argument, option, switch
from orchestrator.cli.output import print_json
from orchestrator.model.run_id import RunId
from orchestrator.runs.records.build_logs import read_log


@with_context
def command(
    context: Context,
    job: str = argument("JOB", "A selector that matches one job."),
    attempt: int | None = option("--attempt N", "Which attempt. Default: the last.", min=1),
    follow: bool = switch("-f --follow", "Keep printing until the attempt ends."),
    test: str | None = option("--test NAME", "Print only this further test's log."),
    run_id: RunId | None = options.RUN,
    as_json: bool = options.JSON,
) -> None:
    pieces = read_log(context.store, run_id, job, attempt, follow, test)
    if as_json:
        print_json({"log": b"".join(pieces).decode(errors="replace")})
    for piece in pieces:
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
