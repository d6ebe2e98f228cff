"""What the commands that build share: their coordinator, their report and their exit code."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

import typer

from orchestrator.cli.context import Context
from orchestrator.cli.output import print_json
from orchestrator.cli.run_view import print_overview, progress
from orchestrator.index.conditions import Condition, conditions_of
from orchestrator.index.lookup import index_url, root_url
from orchestrator.model.base import now
from orchestrator.model.record import BUILT, JobRecord
from orchestrator.model.target import Platform
from orchestrator.report.install import InstallCommands
from orchestrator.report.overview import Overview, read_overview
from orchestrator.report.settings import ReportSettings
from orchestrator.report.summary import overview_json
from orchestrator.runs.coordinator import Coordinator, RunResult
from orchestrator.runs.start import RunRequest, start_run
from orchestrator.store import layout, runs
from orchestrator.system import process
from orchestrator.text.logs import log


def coordinator_of(
    context: Context,
    *,
    here: bool = False,
    stands_in: bool = False,
    as_pool: str | None = None,
    slots: int | None = None,
) -> Coordinator:
    """The coordinator that the flags describe, with a live table on a terminal."""
    return Coordinator(
        store=context.store,
        site=context.site,
        here=here,
        stands_in=stands_in,
        as_pool=as_pool,
        slots=slots,
        progress=progress,
    )


def show(result: RunResult, context: Context, as_json: bool) -> Overview:
    """Print the run, as JSON or for a person. The JSON has every job, even those not watched."""
    store = context.store
    if as_json and result.is_partial and (whole := runs.read_run(store, result.night.plan.night)):
        overview = read_overview(store, whole)
    else:
        overview = read_overview(store, result.night, result.listings)
    if as_json:
        print_json(overview_json(overview))
    else:
        print_overview(overview, context.flags)
    return overview


def conclude(
    result: RunResult, good: Callable[[JobRecord, Condition], bool], *, strict: bool = False
) -> None:
    """Raise the last error, if any; then exit with 1 unless each required job is `good`.

    With `strict`, all chosen jobs count if none of them is required.
    """
    for error in result.errors[:-1]:
        log.error(str(error))
    if result.errors:
        raise result.errors[-1]
    jobs = [result.night.jobs[job_id] for job_id in result.chosen if job_id in result.night.jobs]
    counted = [job for job in jobs if job.required] or (jobs if strict else [])
    conditions = conditions_of(result.night, result.listings)
    if not all(good(result.night.record(job), conditions[job.id]) for job in counted):
        raise typer.Exit(1)


def carry_out(
    request: RunRequest, context: Context, *, here: bool, slots: int | None, as_json: bool
) -> None:
    """Make a run, show it, and exit by its result. Errors of a nightly run also send an alert."""
    config = context.config
    coordinator = coordinator_of(
        context, here=here, stands_in=request.hosted_job, as_pool=request.pool, slots=slots
    )
    good = _is_listed if request.publish else partial(_is_built, now())
    with context.alerting("run", request.purpose.makes_history and not request.dry_run):
        result = start_run(coordinator, config, request)
        overview = show(result, context, as_json)
        if not as_json and request.dry_run:
            typer.echo("This was a dry run: nothing was stored.")
        elif not as_json:
            _print_addresses(overview, context)
            _print_promotion(overview, context.flags)
        conclude(result, lambda *job: request.dry_run or request.plan_only or good(*job))


def _is_listed(_: JobRecord, condition: Condition) -> bool:
    return condition.is_good


def _is_built(started: datetime, record: JobRecord, condition: Condition) -> bool:
    """Whether a job of hosted CI succeeded. After a failed rebuild the old wheel does not count."""
    ours = record.attempts and record.attempts[-1].claimed >= started
    return bool(record.awaits) or (
        condition.state in BUILT and not (ours and record.failed_rebuild)
    )


def _print_addresses(overview: Overview, context: Context) -> None:
    store, site = context.store, context.site
    purpose = overview.night.purpose
    folder = layout.STATUS if purpose.makes_history else layout.night_pages(overview.night)
    typer.echo(f"\nDashboard: {root_url(store, site.public_url)}{folder}index.html")
    listed = (row.job.index_target.variant for row in overview.wheel_rows if row.listed)
    for variant in sorted(set(listed)):
        typer.echo(f"Index: {index_url(store, site.public_url, overview.plan.channel, variant)}")
    if purpose.lists_all_or_nothing and overview.health == "broken" and "staged" in overview.counts:
        typer.echo("The staged files are listed in `test` once every required target has passed.")
    settings = ReportSettings(public_url=site.public_url, third_party=site.links_to_other_indexes)
    for title, line in InstallCommands(overview, settings, store.url).by_variant(Platform.host()):
        typer.echo(f"Install ({title}):\n  {line}")


def _print_promotion(overview: Overview, flags: Sequence[str]) -> None:
    if (release := overview.plan.release) and overview.health == "complete":
        versions = (f"{recipe}=={version}" for recipe, version in release.versions.items())
        line = process.display(["nightwheel", "promote", *versions, *flags])
        typer.echo(f"When you have tried it, list it in `release`:\n  {line}")
