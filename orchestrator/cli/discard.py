"""`nightwheel discard`."""

from typing import Annotated

import typer

from orchestrator.cli import working
from orchestrator.cli.context import Context
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    DryRunOption,
    JsonOption,
    RecipesOption,
    StoreOption,
    parsed,
)
from orchestrator.cli.output import print_json
from orchestrator.model.run_id import RunId
from orchestrator.night.upkeep.discard import discard
from orchestrator.text.words import counted


def command(
    day: Annotated[str, typer.Option("--date", metavar="YYYY-MM-DD", help="The run to take out.")],
    reason: working.ReasonOption = "",
    dry_run: DryRunOption = False,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take a run out of the index and the history, such as one with a mistyped date.

    Its wheels, and those that pin them, leave the pages at once. Their names stay reserved. Its
    plan, records and logs are deleted, which cannot be undone.
    """
    run_id = parsed("--date", RunId.parse, day)
    files = discard(
        working.coordinator_of(Context(recipes, store)), run_id, reason, dry_run=dry_run
    )
    if as_json:
        print_json({"night": run_id, "dry_run": dry_run, "unlisted": files})
        return
    unlisted, discarded = (
        ("would unlist", "Would discard") if dry_run else ("unlisted", "Discarded")
    )
    for name in files:
        typer.echo(f"{unlisted} {name}")
    typer.echo(f"{discarded} the run {run_id}, with {counted(len(files), 'wheel')}.")
