"""What `run` and `release` share: make the run, show it, and say where its wheels are."""

from collections.abc import Sequence
from datetime import datetime
from functools import partial
from pathlib import Path

import typer

from orchestrator.cli import working
from orchestrator.cli.context import Context
from orchestrator.cli.night_view import copy_flags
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
from orchestrator.system import process


def carry_out(
    request: RunRequest,
    recipes: Path,
    store: str | None,
    *,
    here: bool,
    slots: int | None,
    as_json: bool,
) -> None:
    """Make the run, show it, and exit by it. Only a real night's faults are worth an alert."""
    context = Context(recipes, store)
    config, run_id = context.config, request.run_id
    coordinator = working.coordinator_of(
        context, here=here, stands_in=request.hosted_job, slots=slots
    )
    good = _is_listed if request.publish else partial(_is_built, now())
    is_nightly = not (request.commit or request.release) and (not run_id or run_id.is_nightly)
    alerts = config.site.alerts if is_nightly and not request.dry_run else AlertSettings()
    flags = copy_flags(recipes, store)
    with alerting("run", alerts, config.site.dashboard.title):
        result = run_night(coordinator, config, request)
        digest = working.show(result, context.store, flags, as_json)
        if not as_json and request.dry_run:
            typer.echo("This was a dry run: nothing was stored.")
        elif not as_json:
            _print_addresses(digest, context)
            _print_promotion(digest, flags)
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


def _print_promotion(digest: Digest, flags: Sequence[str]) -> None:
    if (release := digest.plan.release) and digest.health == "complete":
        versions = (f"{recipe}=={version}" for recipe, version in release.versions.items())
        line = process.display(["nightwheel", "promote", *versions, *flags])
        typer.echo(f"When you have tried it, list it in `release`:\n  {line}")
