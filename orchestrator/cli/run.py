"""`nightwheel run`."""

from datetime import datetime
from functools import partial
from pathlib import Path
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
    OnlyOption,
    RecipesOption,
    StoreOption,
    parse_run_id,
)
from orchestrator.errors import UsageError
from orchestrator.index.catalog.conditions import Condition
from orchestrator.index.catalog.lookup import root_url
from orchestrator.model.base import now
from orchestrator.model.record import BUILT, JobRecord
from orchestrator.model.site import AlertSettings
from orchestrator.night.publishing.install_commands import install_commands
from orchestrator.night.run import RunRequest, run_night
from orchestrator.report.alerts.faults import alerting
from orchestrator.report.analysis.digest import Digest
from orchestrator.store import layout


def command(
    day: DateOption = None,
    only: OnlyOption = None,
    refs: Annotated[
        list[str] | None,
        typer.Option(
            "--ref", metavar="[RECIPE=]REF", help="Freeze from this commit; may be repeated."
        ),
    ] = None,
    again: Annotated[
        bool, typer.Option("--again", help="Make a further run of the day, with higher versions.")
    ] = False,
    commit: Annotated[
        str | None,
        typer.Option(metavar="[RECIPE=]REF", help="Build one commit, into an index of its own."),
    ] = None,
    dry_run: DryRunOption = False,
    plan_only: Annotated[
        bool, typer.Option("--plan-only", help="Freeze the night, and stop.")
    ] = False,
    no_publish: Annotated[
        bool, typer.Option("--no-publish", help="Leave the wheels staged.")
    ] = False,
    no_build: Annotated[
        bool, typer.Option("--no-build", help="Publish what is staged; report what is missing.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Build even what has not changed.")
    ] = False,
    adopt_store: Annotated[
        bool, typer.Option("--adopt-store", help="Use a store whose nights built other projects.")
    ] = False,
    here: working.HereOption = False,
    slots: working.SlotsOption = None,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
    log_format: working.LogFormatOption = "text",
    quiet: working.QuietOption = False,
) -> None:
    """Plan the night or take it up; build, verify and publish.

    Without --date it takes up an unfinished night frozen in the last 12 hours, else today's.
    Exits 1 if a required job has no wheel.
    """
    working.set_logging(log_format, quiet)
    request = RunRequest(
        run_id=parse_run_id(day),
        only=only or (),
        refs=refs or (),
        force=force,
        dry_run=dry_run,
        plan_only=plan_only,
        build=not no_build,
        publish=not no_publish,
        adopt_store=adopt_store,
        confirm=working.ask if working.has_terminal() else None,
        hosted_job=bool(only) and no_publish,
        again=again,
        commit=commit,
    )
    if commit is not None and (again or refs or force or not commit.strip()):
        raise UsageError("--commit takes one ref, and goes with none of --again, --ref and --force")
    if (again or commit) and request.run_id and request.run_id.serial:
        raise UsageError(f"`nightwheel run --date {request.run_id}` alone takes that run up")
    if no_build and no_publish:
        raise UsageError("--no-build with --no-publish leaves nothing to do; see --plan-only")
    carry_out(request, recipes, store, here=here, slots=slots, as_json=as_json)


def carry_out(
    request: RunRequest,
    recipes: Path,
    store: str | None,
    *,
    here: bool,
    slots: int | None,
    as_json: bool,
) -> None:
    """Make the run, show it, and exit by it. Only a night's faults are worth an alert."""
    context = Context(recipes, store)
    config, run_id = context.config, request.run_id
    coordinator = working.coordinator_of(
        context, here=here, stands_in=request.hosted_job, slots=slots
    )
    good = _is_listed if request.publish else partial(_is_built, now())
    is_nightly = not (request.commit or request.release) and (not run_id or run_id.is_nightly)
    alerts = config.site.alerts if is_nightly else AlertSettings()
    with alerting("run", alerts, config.site.dashboard.title):
        result = run_night(coordinator, config, request)
        digest = working.show(result, context.store, copy_flags(recipes, store), as_json)
        if not as_json and request.dry_run:
            typer.echo("This was a dry run: nothing was stored.")
        elif not as_json:
            _print_addresses(digest, context)
        working.conclude(result, lambda *job: request.dry_run or request.plan_only or good(*job))


def _is_listed(_: JobRecord, condition: Condition) -> bool:
    return condition.is_good


def _is_built(started: datetime, record: JobRecord, condition: Condition) -> bool:
    """A job of hosted CI must show that its rebuild failed, although the old wheel stays."""
    ours = record.attempts and record.attempts[-1].claimed >= started
    return condition.state in BUILT and not (ours and record.failed_rebuild)


def _print_addresses(digest: Digest, context: Context) -> None:
    store, site = context.store, context.site
    folder = layout.STATUS if digest.night.is_nightly else layout.night_pages(digest.night)
    typer.echo(f"\nDashboard: {root_url(store, site.public_url)}{folder}index.html")
    if digest.plan.release and digest.health == "broken" and "staged" in digest.counts:
        typer.echo("The staged files are listed in `test` once every required target has passed.")
    for variant, line in install_commands(store, site, digest).items():
        typer.echo(f"Install ({variant}):\n  {line}")
