"""`nightwheel discard`."""

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import date, switch
from orchestrator.cli.output import insist, print_result
from orchestrator.index.changes import SharedError
from orchestrator.model.run_id import RunId
from orchestrator.runs.cancel import discard
from orchestrator.text.words import counted


@with_context
def command(
    context: Context,
    run_id: RunId = date("The run to erase.", ...),
    reason: str = options.REASON,
    force: bool = switch("--force", "Also unlist wheels that other runs built or reuse."),
    dry_run: bool = options.DRY_RUN,
    as_json: bool = options.JSON,
) -> None:
    """This cannot be undone.

    Its wheels, and those that pin them, are unlisted at once. Their names stay reserved.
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
