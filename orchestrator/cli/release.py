"""`nightwheel release`."""

from typing import Annotated

import typer

from orchestrator.cli import working
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    DryRunOption,
    JsonOption,
    RecipesOption,
    StoreOption,
    VersionsArgument,
    parse_run_id,
)
from orchestrator.cli.running import carry_out
from orchestrator.night.run import RunRequest
from orchestrator.plan.releases import ReleaseRequest


def command(
    versions: VersionsArgument,
    day: Annotated[
        str | None,
        typer.Option(
            "--date", metavar="YYYY-MM-DD", help="Take this night's sources. Default: the latest."
        ),
    ] = None,
    refs: Annotated[
        list[str] | None,
        typer.Option(
            "--ref", metavar="[NAME=]REF", help="Take this tag or commit; may be repeated."
        ),
    ] = None,
    reason: working.ReasonOption = "",
    dry_run: DryRunOption = False,
    plan_only: Annotated[
        bool, typer.Option("--plan-only", help="Freeze the run, for hosted CI to build.")
    ] = False,
    here: working.HereOption = False,
    slots: working.SlotsOption = None,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
    log_format: working.LogFormatOption = "text",
    quiet: working.QuietOption = False,
) -> None:
    """Build exactly these versions, and list them in `test` once every required target has passed.

    The same command takes an unfinished release up. Exits 1 if a required job has no file, or if
    a version is already listed.
    """
    working.set_logging(log_format, quiet)
    release = ReleaseRequest(
        versions=versions, night=parse_run_id(day), refs=refs or (), reason=reason
    )
    request = RunRequest(release=release, dry_run=dry_run, plan_only=plan_only)
    carry_out(request, recipes, store, here=here, slots=slots, as_json=as_json)
