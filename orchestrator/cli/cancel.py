"""`nightwheel cancel`."""

import typer

from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import (
    DateOption,
    JsonOption,
    ReasonOption,
    SelectorsArgument,
)
from orchestrator.cli.output import print_json
from orchestrator.report.overview import read_overview
from orchestrator.report.summary import overview_json
from orchestrator.runs.cancel import cancel


@with_context
def command(
    context: Context,
    selectors: SelectorsArgument = None,
    reason: ReasonOption = "",
    run_id: DateOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stop running and pending jobs of a night; all of them without a selector.

    Jobs of a recipe that has been deleted are taken out of the night, if a selector names them.
    """
    coordinator = context.coordinator
    result = cancel(coordinator, run_id, selectors or (), reason, context.config_if_sound)
    if as_json:
        print_json(
            overview_json(read_overview(coordinator.store, result.night, result.listings))
            | {"cancelled": result.chosen}
        )
    else:
        lines = [f"Cancelled {job_id}" for job_id in result.chosen]
        typer.echo("\n".join(lines) or "None of those jobs is running or pending.")
