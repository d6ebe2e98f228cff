"""`nightwheel matrix`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import typer

from orchestrator.cli.options import (
    DEFAULT_RECIPES,
    JsonOption,
    OnlyOption,
    ProfileOption,
    RecipesOption,
    StoreOption,
)
from orchestrator.cli.output import print_json
from orchestrator.config.load import load_config
from orchestrator.model.selector import select
from orchestrator.plan import kinds
from orchestrator.plan.matrix import Cell, Matrix, expand


def command(
    only: OnlyOption = None,
    profile: ProfileOption = None,
    recipes: RecipesOption = DEFAULT_RECIPES,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the jobs, and why other combinations are left out. Touches no source."""
    whole = expand(load_config(recipes, profile))
    served = kinds.builders(list(whole.cells.values()))
    chosen = set(select(only or (), [*whole.cells, *(skipped.id for skipped in whole.skipped)]))
    matrix = Matrix(
        {job_id: cell for job_id, cell in whole.cells.items() if job_id in chosen},
        [skipped for skipped in whole.skipped if skipped.id in chosen],
    )
    if as_json:
        jobs = [_as_json(cell, served) for cell in matrix.cells.values()]
        print_json({"jobs": jobs, "skipped": [skipped.model_dump() for skipped in matrix.skipped]})
    else:
        typer.echo("\n".join(_lines(matrix, served)))


def _as_json(cell: Cell, served: Mapping[str, str]) -> dict[str, object]:
    return {
        "id": cell.id,
        "needs": cell.needs,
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
            " ".join(map(str, cell.settings.archs)),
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
    jobs = len(matrix.cells)
    yield f"\n{jobs} job{'s' * (jobs != 1)}, {len(matrix.skipped)} left out"
