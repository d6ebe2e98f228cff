"""`nightwheel matrix`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import typer

from orchestrator.cli import options
from orchestrator.cli.context import Context, with_context
from orchestrator.cli.options import date, switch
from orchestrator.cli.output import print_json
from orchestrator.config.load import load_config
from orchestrator.errors import UsageError
from orchestrator.model.job import Cell
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select
from orchestrator.plan.jobs import github, sharing
from orchestrator.plan.matrix import Matrix, expand
from orchestrator.runs import run_ids
from orchestrator.text.logs import log
from orchestrator.text.words import counted


@with_context
def command(
    context: Context,
    only: list[str] = options.ONLY,
    profile: str | None = options.PROFILE,
    for_github: bool = switch("--github", "Print matrices for GitHub Actions, in stages."),
    run_id: RunId | None = date("With `--github`: list only what this planned run has to build."),
    as_json: bool = options.JSON,
) -> None:
    """Also says why other combinations are left out. Fetches no source."""
    if run_id is not None and (not for_github or profile):
        raise UsageError("--date goes with --github, and a frozen night takes no --profile")
    if for_github:
        _print_for_github(context.with_profile(profile), run_id, only)
        return
    whole = expand(load_config(context.folder, profile))
    served = sharing.serving_jobs(list(whole.cells.values()))
    chosen = set(select(only, [*whole.cells, *(skipped.id for skipped in whole.skipped)]))
    matrix = Matrix(
        {job_id: cell for job_id, cell in whole.cells.items() if job_id in chosen},
        [skipped for skipped in whole.skipped if skipped.id in chosen],
    )
    if as_json:
        jobs = [_as_json(cell, served) for cell in matrix.cells.values()]
        print_json({"jobs": jobs, "skipped": [skipped.model_dump() for skipped in matrix.skipped]})
    else:
        typer.echo("\n".join(_lines(matrix, served)))


def _print_for_github(context: Context, run_id: RunId | None, only: Sequence[str]) -> None:
    """Print the stages as JSON on one line, as a workflow step's output must be."""
    if bound := github.machine_bound(context.config):
        why = "name `matrix.python` and `matrix.platform`, or each runner adds its own to the night"
        log.warning(why, recipes=", ".join(bound))
    cells: Mapping[str, Cell]
    if run_id:
        run = run_ids.read_run(context.store, run_id)
        cells, (builds, served) = run.jobs, github.of_night(run)
    else:
        matrix = expand(context.config)
        cells, (builds, served) = matrix.cells, github.of_matrix(matrix)
    chosen = {served.get(job_id, job_id) for job_id in select(only, cells)}
    cache = context.site.compiler_cache
    with_leaders = bool(run_id and run_id.purpose.uses_caches and cache and cache.lead)
    shared = ((cells[job_id], serving) for job_id, serving in served.items())
    stages = github.stages(builds, chosen, context.site.pools, with_leaders, shared)
    typer.echo(json.dumps({"night": run_id, "stages": stages}, default=str, separators=(",", ":")))


def _as_json(cell: Cell, served: Mapping[str, str]) -> dict[str, object]:
    return {
        "id": cell.id,
        "needs": cell.needs,
        "axes": {axis.name: axis.value for axis in cell.axes},
        "archs": cell.settings.archs,
        "builder": cell.settings.build.builder,
        "kind": cell.settings.build.kind,
        "required": cell.required,
        "served_by": served.get(cell.id),
    }


def _lines(matrix: Matrix, served: Mapping[str, str]) -> Iterator[str]:
    width = max(map(len, matrix.cells), default=0)
    for cell in matrix.cells.values():
        remarks = [
            "needs " + ", ".join(need.partition("/")[0] for need in cell.needs)
            if cell.needs
            else "",
            f"tried on {cell.target}" if cell.is_sdist else " ".join(map(str, cell.settings.archs)),
            "from the sdist" if cell.sdist_job else "",
            f"served by {served[cell.id]}" if cell.id in served else "",
            "" if cell.required else "experimental",
        ]
        yield f"{cell.id:<{width}}  {'; '.join(filter(None, remarks))}".rstrip()
    by_reason: dict[str, list[str]] = defaultdict(list)
    for skipped in matrix.skipped:
        by_reason[skipped.reason].append(skipped.id)
    for reason, job_ids in by_reason.items():
        yield f"\nLeft out ({reason}):"
        yield from (f"  {job_id}" for job_id in job_ids)
    yield f"\n{counted(len(matrix.cells), 'job')}, {len(matrix.skipped)} left out"
