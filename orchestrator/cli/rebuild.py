"""`nightwheel rebuild`."""

import typer

from orchestrator.cli import options, working
from orchestrator.cli.context import Context, with_context_and_log
from orchestrator.cli.options import option, switch
from orchestrator.cli.output import print_json
from orchestrator.index.conditions import Condition
from orchestrator.model.plan import Run
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.report.summary import night_json
from orchestrator.runs.coordinator import RunResult
from orchestrator.runs.rebuild import RebuildRequest, rebuild


@with_context_and_log
def command(
    context: Context,
    selectors: list[str] | None = options.SELECTORS,
    failed: bool = switch("--failed", "Only the jobs that have no wheel."),
    dependents: bool = switch("--dependents", "Also rebuild dependents that are already built."),
    ref: str | None = option(
        "--ref REF", "Respin: rebuild all recipes of the source, and dependents, from this commit."
    ),
    fresh_source: bool = switch("--fresh-source", "Respin from the source as it is now."),
    force: bool = switch("--force", "Respin a release from a commit other than its tag's."),
    reason: str = options.REASON,
    run_id: RunId | None = options.RUN,
    dry_run: bool = options.DRY_RUN,
    plan_only: bool = options.PLAN_ONLY,
    here: bool = options.HERE,
    slots: int | None = options.SLOTS,
    as_json: bool = options.JSON,
) -> None:
    """Uses the night's source and version, and today's recipes.

    If a rebuild fails, it exits 1 and the earlier wheel stays listed.
    """
    request = RebuildRequest(
        selectors=selectors or (),
        run_id=run_id,
        failed=failed,
        dependents=dependents,
        ref=ref,
        fresh_source=fresh_source,
        force=force,
        reason=reason,
        dry_run=dry_run,
        plan_only=plan_only,
    )
    config = context.config
    coordinator = working.coordinator_of(context, here=here, slots=slots)
    makes_history = not run_id or run_id.purpose.makes_history
    with context.alerting("rebuild", makes_history and not dry_run):
        result = rebuild(coordinator, config, request)
        if dry_run or (not result.chosen and not as_json):
            _print_choice(result, as_json)
        else:
            working.show(result, context, as_json)
        working.conclude(
            result, lambda *job: dry_run or plan_only or _is_rebuilt(*job), strict=True
        )


def _is_rebuilt(record: JobRecord, condition: Condition) -> bool:
    """Whether a rebuild succeeded. A release's file may still be staged, waiting for others."""
    waits = condition.state == "staged" and record.night.purpose.lists_all_or_nothing
    listed = condition.state == "published" and condition.is_good
    return (waits or listed) and not record.failed_rebuild


def _print_choice(result: RunResult, as_json: bool) -> None:
    jobs = tuple(result.night.jobs[job_id] for job_id in result.chosen)
    chosen = Run(result.night.plan.replace(jobs=jobs), result.night.records)
    if as_json:
        print_json(night_json(chosen))
        return
    heading = "Would rebuild for {}:" if jobs else "Nothing to rebuild for {}."
    typer.echo(heading.format(chosen.plan.night))
    for job, record in chosen:
        old = record.replaces.wheel if record.replaces else None
        typer.echo(f"  {job.id}  {job.version}" + (f"  replaces {old.filename}" if old else ""))
