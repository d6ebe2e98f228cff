"""`nightwheel yank`."""

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import argument, date, switch
from orchestrator.cli.output import print_result
from orchestrator.index.changes import undo_yank, yank
from orchestrator.model.run_id import RunId
from orchestrator.runs.naming import files_named


@with_context
def command(
    context: Context,
    what: list[str] = argument("WHAT...", "Wheels' names, paths or URLs, or `NAME==VERSION`."),
    reason: str = options.reason("The reason, which installers show."),
    undo: bool = switch("--undo", "Restore the files, and those yanked with them."),
    run_id: RunId | None = date("Let WHAT also select this run's jobs."),
    dry_run: bool = options.DRY_RUN,
    as_json: bool = options.JSON,
) -> None:
    """Wheels that cannot install without them are yanked too. URLs stay valid.

    Their targets stay red until a `rebuild`, or until the source, a need or the settings change.
    """
    named = files_named(context.store, what, run_id)
    change, done = (undo_yank, "restored") if undo else (yank, "yanked")
    files = change(context.store, named, reason, dry_run=dry_run)
    if not dry_run:
        context.coordinator.reporter.refresh_for(files)
    why = ", since it needs one of the others"
    lines = (f"{name}: {'would be ' * dry_run}{done}{why * (name not in named)}" for name in files)
    print_result(as_json, {done: files, "reason": reason, "dry_run": dry_run}, lines)
