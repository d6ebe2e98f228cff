"""`nightwheel build`."""

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import working
from orchestrator.cli.context import Context
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    JsonOption,
    ProfileOption,
    RecipesOption,
    SelectorsArgument,
    StoreOption,
)
from orchestrator.cli.output import print_json
from orchestrator.model.night import Night
from orchestrator.night.trials.build import BuildRequest, build, log_file
from orchestrator.report.summary import night_json
from orchestrator.text.terminal import printable


def command(
    selectors: SelectorsArgument = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the wheels go.")] = Path("dist"),
    source: Annotated[
        Path | None, typer.Option(metavar="PATH", help="A folder or sdist to build instead.")
    ] = None,
    ref: Annotated[
        str | None, typer.Option(help="A branch, commit or pull request number to build instead.")
    ] = None,
    profile: ProfileOption = None,
    here: working.HereOption = False,
    slots: working.SlotsOption = None,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
    log_format: working.LogFormatOption = "text",
    quiet: working.QuietOption = False,
) -> None:
    """Build and verify jobs, and their needs, outside any night. Nothing is published."""
    working.set_logging(log_format, quiet)
    context = Context(recipes, store, profile)
    config = context.config
    coordinator = working.coordinator_of(context, here=here, stands_in=True, slots=slots)
    request = BuildRequest(
        selectors=selectors or (), out=out, source=source, ref=ref, profile=profile
    )
    result = build(coordinator, config, request)
    if as_json:
        print_json(night_json(result.night))
    else:
        _print(result.night, out)
    working.conclude(result, lambda record, _: record.state == "staged", strict=True)


def _print(night: Night, out: Path) -> None:
    for job, record in night:
        if record.wheel:
            typer.echo(f"{job.id}: {out / record.wheel.filename}")
            continue
        typer.echo(printable(f"{job.id}: {record.state}: {record.reason}"))
        outcome = record.last_outcome
        if outcome and outcome.diagnosis and outcome.diagnosis.hint not in record.reason:
            typer.echo(printable(f"  Hint: {outcome.diagnosis.hint}"))
        if outcome:
            typer.echo(f"  Log: {log_file(out, record.id)}")
