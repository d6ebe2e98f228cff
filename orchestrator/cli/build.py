"""`nightwheel build`."""

from collections.abc import Iterator
from pathlib import Path

import typer

from orchestrator.cli import options, working
from orchestrator.cli.context import Context, with_context_and_log
from orchestrator.cli.options import option
from orchestrator.cli.output import print_json
from orchestrator.model.finding import causes
from orchestrator.model.plan import Run
from orchestrator.report.summary import night_json
from orchestrator.runs.trials import BuildRequest, build, log_file
from orchestrator.text.terminal import printable
from orchestrator.text.words import counted


@with_context_and_log
def command(
    context: Context,
    selectors: list[str] | None = options.SELECTORS,
    out: Path = option("--out DIR", "Where the wheels go.", "dist"),
    source: Path | None = option("--source PATH", "Build this folder or sdist instead."),
    ref: str | None = option("--ref REF", "Build this branch, commit or pull request number."),
    profile: str | None = options.PROFILE,
    here: bool = options.HERE,
    slots: int | None = options.SLOTS,
    as_json: bool = options.JSON,
) -> None:
    """Builds and verifies the jobs and their needs, outside any night."""
    context = context.with_profile(profile)
    config = context.config
    coordinator = working.coordinator_of(context, here=here, stands_in=True, slots=slots)
    request = BuildRequest(
        selectors=selectors or (), out=out, source=source, ref=ref, profile=profile
    )
    result = build(coordinator, config, request)
    if as_json:
        print_json(night_json(result.night))
    else:
        typer.echo("\n".join(_lines(result.night, out)))
    working.conclude(result, lambda record, _: record.state == "staged", strict=True)


def _lines(run: Run, out: Path) -> Iterator[str]:
    for job, record in run:
        if record.wheel:
            yield from (f"{job.id}: {out / wheel.filename}" for wheel in record.wheel.files)
            continue
        outcome = record.last_outcome
        diagnosis, findings = (outcome.diagnosis, outcome.findings) if outcome else (None, ())
        errors = causes(finding for finding in findings if finding.severity == "error")
        # A finding's whole message ends with its fix, which a record's reason may have cut off.
        more = f" (and {counted(len(errors) - 1, 'more cause')})" if errors[1:] else ""
        reason = errors[0].line + more if errors else record.reason
        yield printable(f"{job.id}: {record.state}: {reason}")
        if diagnosis and diagnosis.hint and not (errors and diagnosis.kind == "unknown"):
            yield printable(f"  Hint: {diagnosis.hint}")
        if outcome:
            yield f"  Log: {log_file(out, record.id)}"
