"""`nightwheel cancel`."""

import typer

from orchestrator.cli import working
from orchestrator.cli.context import Context
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    DateOption,
    JsonOption,
    RecipesOption,
    SelectorsArgument,
    StoreOption,
    parse_run_id,
)
from orchestrator.cli.output import print_json
from orchestrator.night.cancel import cancel
from orchestrator.report.analysis.digest import read_digest
from orchestrator.report.summary import digest_json


def command(
    selectors: SelectorsArgument = None,
    reason: working.ReasonOption = "",
    day: DateOption = None,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Stop running and pending jobs of a night; all of them without a selector.

    Jobs of a recipe that has been deleted are taken out of the night, if a selector names them.
    """
    night = parse_run_id(day)
    context = Context(recipes, store)
    coordinator = working.coordinator_of(context)
    result = cancel(coordinator, night, selectors or (), reason, context.config_if_sound)
    if as_json:
        print_json(
            digest_json(read_digest(coordinator.store, result.night, result.listings))
            | {"cancelled": result.chosen}
        )
    else:
        lines = [f"Cancelled {job_id}" for job_id in result.chosen]
        typer.echo("\n".join(lines) or "None of those jobs is running or pending.")
