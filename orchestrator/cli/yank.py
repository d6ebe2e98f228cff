"""`nightwheel yank`: yank files, or undo that."""

from typing import Annotated

import typer

from orchestrator.cli.context import Context
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    DateOption,
    DryRunOption,
    JsonOption,
    RecipesOption,
    StoreOption,
    parse_run_id,
)
from orchestrator.cli.output import print_json
from orchestrator.index.publishing.yank import undo_yank, yank
from orchestrator.night.coordinator import Coordinator
from orchestrator.night.upkeep.naming import files_named


def command(
    what: Annotated[
        list[str],
        typer.Argument(
            metavar="WHAT...",
            help="Wheels' names, paths or URLs; versions like 'core==1.0.dev20261225'; "
            "or, with --date, selectors of jobs.",
        ),
    ],
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why. Installers show a yank's reason.")
    ] = "",
    undo: Annotated[
        bool,
        typer.Option("--undo", help="Restore them, and the wheels that were yanked with them."),
    ] = False,
    day: DateOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Yank files, after the wheels that cannot do without them. Their URLs stay valid.

    Their targets stay red until the source, a need or the settings change, or until a `rebuild`.
    """
    context = Context(recipes, store)
    named = files_named(context.store, what, parse_run_id(day))
    change, done = (undo_yank, "restored") if undo else (yank, "yanked")
    files = change(context.store, named, reason, dry_run=dry_run)
    if not dry_run:
        Coordinator(store=context.store, site=context.site).reporter.refresh_for(files)
    if as_json:
        print_json({done: files, "reason": reason, "dry_run": dry_run})
    else:
        typer.echo("\n".join(f"{name}: {'would be ' * dry_run}{done}" for name in files))
