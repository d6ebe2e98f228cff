"""`nightwheel run`."""

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context_and_log
from orchestrator.cli.options import date, option, repeated, switch
from orchestrator.cli.output import ask, has_terminal
from orchestrator.cli.working import carry_out
from orchestrator.errors import UsageError, suggestion
from orchestrator.model.run_id import RunId
from orchestrator.runs.start import RunRequest


@with_context_and_log
def command(
    context: Context,
    run_id: RunId | None = date(
        "The night to build, in UTC, or a run's id. "
        "Default: an unfinished night planned in the last 12 hours, else today."
    ),
    only: list[str] = options.ONLY,
    refs: list[str] = repeated("--ref [RECIPE=]REF", "Plan the night from this commit."),
    again: bool = switch("--again", "Start another run of the day, with higher versions."),
    commit: str | None = option("--commit [RECIPE=]REF", "Build one commit into its own index."),
    dry_run: bool = options.DRY_RUN,
    plan_only: bool = options.PLAN_ONLY,
    no_publish: bool = switch("--no-publish", "Build, but leave the wheels staged."),
    pool: str | None = option("--pool NAME", "With `--only --no-publish`: this machine's pool."),
    no_build: bool = switch("--no-build", "Publish what is staged; report what is missing."),
    force: bool = switch("--force", "Build even what has not changed."),
    adopt_store: bool = switch("--adopt-store", "Accept a store that has built other projects."),
    here: bool = options.HERE,
    slots: int | None = options.SLOTS,
    as_json: bool = options.JSON,
) -> None:
    """Repeat it to resume a night. Exits 1 if a required job has no wheel."""
    request = RunRequest(
        run_id=run_id,
        only=only,
        refs=refs,
        force=force,
        dry_run=dry_run,
        plan_only=plan_only,
        build=not no_build,
        publish=not no_publish,
        adopt_store=adopt_store,
        confirm=ask if has_terminal() else None,
        hosted_job=bool(only) and no_publish,
        pool=pool,
        again=again,
        commit=commit,
    )
    if commit is not None and (again or refs or force or not commit.strip()):
        raise UsageError("--commit takes one ref, and goes with none of --again, --ref and --force")
    if (again or commit) and run_id and run_id.serial:
        raise UsageError(f"`nightwheel run --date {run_id}` alone takes that run up")
    if no_build and no_publish:
        raise UsageError("--no-build with --no-publish leaves nothing to do; see --plan-only")
    if pool is not None and not request.hosted_job:
        raise UsageError("--pool is for a job of hosted CI, and goes with --only and --no-publish")
    if pool is not None and pool not in (pools := context.config.site.pools):
        raise UsageError(f"--pool: the site has no pool '{pool}'{suggestion(pool, pools)}")
    carry_out(request, context, here=here, slots=slots, as_json=as_json)
