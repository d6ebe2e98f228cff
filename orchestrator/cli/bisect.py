"""`nightwheel bisect`."""

from dataclasses import asdict
from typing import Annotated

import typer

from orchestrator.cli import working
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
from orchestrator.night.trials.bisect import Bisection, bisect
from orchestrator.text.terminal import printable


def command(
    job: JobArgument,
    good: Annotated[
        str | None,
        typer.Option(metavar="REF", help="A commit that built. Default: the last good night's."),
    ] = None,
    day: DateOption = None,
    here: working.HereOption = False,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
    log_format: working.LogFormatOption = "text",
    quiet: working.QuietOption = False,
) -> None:
    """Find the commit that broke a job, on the job's own pool. Nothing is published.

    Exits 0 if a commit is to blame, and 1 if none is.
    """
    working.set_logging(log_format, quiet)
    night = parse_run_id(day)
    context = Context(recipes, store)
    config = context.config
    coordinator = working.coordinator_of(context, here=here, stands_in=True)
    found = bisect(coordinator, config, job, night, good)
    if as_json:
        print_json(asdict(found) | {"culprit": found.culprit and found.culprit.model_dump()})
    else:
        typer.echo(printable(_in_words(found)))
    if not found.culprit:
        raise typer.Exit(1)


def _in_words(found: Bisection) -> str:
    reasons = {step.commit: step.reason for step in found.steps}
    if found.culprit:
        commit = found.culprit
        return f"The first bad commit is {commit.sha}\n  {commit.subject}\n  {reasons[commit.sha]}"
    if found.verdict == "world":
        return (
            f"No commit is to blame: the last good one, {found.good[:10]}, now fails too.\n"
            f"  {reasons[found.good]}\n"
            "Look at the job's settings, its needs, its build dependencies and its image."
        )
    return f"No commit is to blame: {found.bad[:10]} builds now, so the failure is flaky."
