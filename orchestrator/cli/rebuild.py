"""`nightwheel rebuild`."""

from typing import Annotated

import typer

from orchestrator.cli import working
from orchestrator.cli.context import Context
from orchestrator.cli.night_view import copy_flags
from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    DateOption,
    DryRunOption,
    JsonOption,
    RecipesOption,
    SelectorsArgument,
    StoreOption,
    parse_run_id,
)
from orchestrator.cli.output import print_json
from orchestrator.index.catalog.conditions import Condition
from orchestrator.model.record import JobRecord
from orchestrator.model.site import AlertSettings
from orchestrator.night.coordinator import RunResult
from orchestrator.night.rebuild import RebuildRequest, rebuild
from orchestrator.report.alerts.faults import alerting
from orchestrator.report.summary import night_json


def command(
    selectors: SelectorsArgument = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="The jobs without a wheel, among those selected.")
    ] = False,
    dependents: Annotated[
        bool, typer.Option("--dependents", help="Also redo dependents that are already built.")
    ] = False,
    ref: Annotated[
        str | None,
        typer.Option(help="Respin the recipes of one source, and dependents, from this commit."),
    ] = None,
    fresh_source: Annotated[
        bool, typer.Option("--fresh-source", help="Respin it from its source as that is now.")
    ] = False,
    reason: working.ReasonOption = "",
    day: DateOption = None,
    dry_run: DryRunOption = False,
    plan_only: Annotated[
        bool, typer.Option("--plan-only", help="Record the request, for `run` to carry out.")
    ] = False,
    here: working.HereOption = False,
    slots: working.SlotsOption = None,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
    log_format: working.LogFormatOption = "text",
    quiet: working.QuietOption = False,
) -> None:
    """Build chosen jobs of a night again; of the latest one without --date.

    The night's source and version stay, and today's recipes apply. If a rebuild fails, the
    earlier wheel stays listed and the exit code is 1.
    """
    working.set_logging(log_format, quiet)
    request = RebuildRequest(
        selectors=selectors or (),
        run_id=parse_run_id(day),
        failed=failed,
        dependents=dependents,
        ref=ref,
        fresh_source=fresh_source,
        reason=reason,
        dry_run=dry_run,
        plan_only=plan_only,
    )
    context = Context(recipes, store)
    config = context.config
    coordinator = working.coordinator_of(context, here=here, slots=slots)
    is_nightly = not request.run_id or request.run_id.is_nightly
    alerts = config.site.alerts if is_nightly and not dry_run else AlertSettings()
    with alerting("rebuild", alerts, config.site.dashboard.title):
        result = rebuild(coordinator, config, request)
        if dry_run or (not result.chosen and not as_json):
            _print_choice(result, as_json)
        else:
            working.show(result, context.store, copy_flags(recipes, store), as_json)
        working.conclude(
            result, lambda *job: dry_run or plan_only or _is_rebuilt(*job), strict=True
        )


def _is_rebuilt(record: JobRecord, condition: Condition) -> bool:
    """A release's file stays staged for as long as another required target lacks one."""
    waits = condition.state == "staged" and record.night.purpose == "release"
    listed = condition.state == "published" and condition.is_good
    return (waits or listed) and not record.failed_rebuild


def _print_choice(result: RunResult, as_json: bool) -> None:
    night = working.only(result.night, result.chosen)
    if as_json:
        print_json(night_json(night))
        return
    heading = "Would rebuild for {}:" if result.chosen else "Nothing to rebuild for {}."
    typer.echo(heading.format(night.plan.night))
    for job, record in night:
        old = record.kept.made.wheel if record.kept else None
        typer.echo(f"  {job.id}  {job.version}" + (f"  replaces {old.filename}" if old else ""))
