"""`nightwheel release`."""

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context_and_log
from orchestrator.cli.options import date, repeated, switch
from orchestrator.cli.working import carry_out
from orchestrator.model.run_id import RunId
from orchestrator.plan.requested.releases import ReleaseRequest
from orchestrator.runs.start import RunRequest


@with_context_and_log
def command(
    context: Context,
    versions: list[str] = options.VERSIONS,
    night: RunId | None = date("Build from this night's sources, not from the tags."),
    refs: list[str] = repeated("--ref [NAME=]REF", "Build from this tag or commit."),
    force: bool = switch("--force", "Accept a commit other than the tag's."),
    reason: str = options.REASON,
    dry_run: bool = options.DRY_RUN,
    plan_only: bool = options.PLAN_ONLY,
    here: bool = options.HERE,
    slots: int | None = options.SLOTS,
    as_json: bool = options.JSON,
) -> None:
    """Nothing is listed until all required targets pass. Repeat it to resume a release.

    Exits 1 if a required job has no file, a tag names another commit, or a version is already
    listed.
    """
    release = ReleaseRequest(versions=versions, night=night, refs=refs, reason=reason, force=force)
    request = RunRequest(release=release, dry_run=dry_run, plan_only=plan_only)
    carry_out(request, context, here=here, slots=slots, as_json=as_json)
