"""`nightwheel discard`."""

from typing import Annotated

import typer

from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import DryRunOption, JsonOption, ReasonOption, date_flag
from orchestrator.cli.output import insist, print_result
from orchestrator.index.changes import SharedError
from orchestrator.model.run_id import RunId
from orchestrator.runs.cancel import discard
from orchestrator.text.words import counted


@with_context
def command(
    context: Context,
    run_id: Annotated[RunId, date_flag("The run to take out.")],
    reason: ReasonOption = "",
    force: Annotated[
        bool, typer.Option("--force", help="Also take wheels that other runs built or reuse.")
    ] = False,
    dry_run: DryRunOption = False,
    as_json: JsonOption = False,
) -> None:
    """Take a run out of the index and the history, such as one with a mistyped date.

    Its wheels, and those that pin them, leave the pages at once. Their names stay reserved. Its
    plan, records and logs are deleted, which cannot be undone.
    """
    coordinator = context.coordinator
    try:
        files = discard(coordinator, run_id, reason, force=force or dry_run, dry_run=dry_run)
    except SharedError as error:
        insist(str(error), f"Discard {run_id} with them?")
        files = discard(coordinator, run_id, reason, force=True, dry_run=False)
    unlisted, discarded = (
        ("would unlist", "Would discard") if dry_run else ("unlisted", "Discarded")
    )
    lines = [f"{unlisted} {name}" for name in files]
    lines.append(f"{discarded} the run {run_id}, with {counted(len(files), 'wheel')}.")
    print_result(as_json, {"night": run_id, "dry_run": dry_run, "unlisted": files}, lines)
