"""`nightwheel yank`: yank files, or undo that."""

from typing import Annotated

import typer

from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import DateOption, DryRunOption, JsonOption
from orchestrator.cli.output import print_result
from orchestrator.index.changes import undo_yank, yank
from orchestrator.runs.naming import files_named


@with_context
def command(
    context: Context,
    what: Annotated[
        list[str],
        typer.Argument(
            metavar="WHAT...",
            help="Wheels' names, paths or URLs; versions like 'core==1.0.dev20261225'; "
            "or, with --date, selectors of jobs.",
        ),
    ],
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="Why. Installers show a yank's reason.")
    ] = "",
    undo: Annotated[
        bool,
        typer.Option("--undo", help="Restore them, and the wheels that were yanked with them."),
    ] = False,
    run_id: DateOption = None,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Yank files, after the wheels that cannot do without them. Their URLs stay valid.

    Their targets stay red until the source, a need or the settings change, or until a `rebuild`.
    """
    named = files_named(context.store, what, run_id)
    change, done = (undo_yank, "restored") if undo else (yank, "yanked")
    files = change(context.store, named, reason, dry_run=dry_run)
    if not dry_run:
        context.coordinator.reporter.refresh_for(files)
    lines = (f"{name}: {'would be ' * dry_run}{done}" for name in files)
    print_result(as_json, {done: files, "reason": reason, "dry_run": dry_run}, lines)
