"""`nightwheel cancel`."""

import typer

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.output import print_json
from orchestrator.model.run_id import RunId
from orchestrator.report.overview import read_overview
from orchestrator.report.summary import overview_json
from orchestrator.runs.cancel import cancel


@with_context
def command(
    context: Context,
    selectors: list[str] | None = options.SELECTORS,
    reason: str = options.REASON,
    run_id: RunId | None = options.RUN,
    as_json: bool = options.JSON,
) -> None:
    """Without a selector it stops them all. Selected jobs of a deleted recipe leave the run."""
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
