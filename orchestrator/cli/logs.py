"""`nightwheel logs`."""

import sys
from typing import Annotated

import typer

from orchestrator.cli.context import Context
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    DateOption,
    JobArgument,
    JsonOption,
    RecipesOption,
    StoreOption,
    parse_run_id,
)
from orchestrator.cli.output import print_json
from orchestrator.night.records.build_logs import read_log


def command(
    job: JobArgument,
    attempt: Annotated[int | None, typer.Option(min=1, help="Default: the last.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on printing until the attempt ends.")
    ] = False,
    test: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the log of this further test.")
    ] = None,
    day: DateOption = None,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the log of a job, wherever it is built."""
    night = parse_run_id(day)
    pieces = read_log(Context(recipes, store).store, night, job, attempt, follow, test)
    if as_json:
        print_json({"log": b"".join(pieces).decode(errors="replace")})
    for piece in pieces:
        sys.stdout.buffer.write(piece)
        sys.stdout.buffer.flush()
