"""`nightwheel bisect`."""

from dataclasses import asdict
from typing import Annotated

import typer

from orchestrator.cli import working
from orchestrator.cli.context import Context, with_context_and_log
from orchestrator.cli.options import (
    DateOption,
    HereOption,
    JobArgument,
    JsonOption,
)
from orchestrator.cli.output import print_result
from orchestrator.runs.bisect import Bisection, bisect
from orchestrator.text.terminal import printable


@with_context_and_log
def command(
    context: Context,
    job: JobArgument,
    good: Annotated[
        str | None,
        typer.Option(metavar="REF", help="A commit that built. Default: the last good night's."),
    ] = None,
    run_id: DateOption = None,
    here: HereOption = False,
    as_json: JsonOption = False,
) -> None:
    """Find the commit that broke a job, on the job's own pool. Nothing is published.

    Exits 0 if a commit is to blame, and 1 if none is.
    """
    config = context.config
    coordinator = working.coordinator_of(context, here=here, stands_in=True)
    found = bisect(coordinator, config, job, run_id, good)
    document = asdict(found) | {"culprit": found.culprit and found.culprit.model_dump()}
    print_result(as_json, document, [printable(_in_words(found))])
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
