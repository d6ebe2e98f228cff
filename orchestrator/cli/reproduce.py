"""`nightwheel reproduce`."""

from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import typer

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context_and_log
from orchestrator.cli.options import argument, option
from orchestrator.cli.output import print_result
from orchestrator.model.run_id import RunId
from orchestrator.runs.reproduce import Reproduction, reproduce
from orchestrator.text.terminal import spelt_out

_MOST_MEMBERS = 20


@with_context_and_log
def command(
    context: Context,
    what: str = argument("FILE|JOB", "A listed wheel or sdist, or one job."),
    run_id: RunId | None = options.RUN,
    out: Path | None = option("--out DIR", "Keep the new file and its log here."),
    as_json: bool = options.JSON,
) -> None:
    """Builds on this machine. Exits 1 if the files differ."""
    context.log_in_to_upstreams()
    found = reproduce(context.coordinator, what, run_id, out)
    document = {
        "file": found.file.filename,
        "job": found.job,
        "run": str(found.file.night),
        "same": found.is_same,
        "listed_sha256": found.file.sha256,
        "rebuilt_sha256": found.sha256,
        "members": list(map(asdict, found.members)),
        "causes": [asdict(cause) | {"text": str(cause)} for cause in found.causes],
    }
    print_result(as_json, document, _lines(found))
    if not found.is_same:
        raise typer.Exit(1)


def _lines(found: Reproduction) -> Iterator[str]:
    if found.is_same:
        yield f"{found.file.filename}: same bytes (sha256 {found.sha256})"
        return
    yield f"{found.file.filename}: differs"
    members = sorted(found.members, key=lambda member: member.difference == "time")
    yield from (f"  {spelt_out(str(member))}" for member in members[:_MOST_MEMBERS])
    if members[_MOST_MEMBERS:]:
        yield f"  and {len(members) - _MOST_MEMBERS:,} more"
    if found.causes:
        yield "Likely causes:"
        yield from (f"  {cause}" for cause in found.causes)
