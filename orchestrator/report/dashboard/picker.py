"""What the dashboard's picker needs in order to write an install command."""

from typing import Any

from orchestrator.model.accelerator import CPU
from orchestrator.report.analysis.digest import Digest
from orchestrator.report.analysis.grid import variant_order
from orchestrator.report.analysis.rows import Row


def picker_data(digest: Digest, public_url: str | None) -> dict[str, Any]:
    """What the dashboard needs to offer an install command for a target.

    Without `public_url` the page takes the index's address from its own.
    """
    indexes: dict[str, list[str]] = {}
    for row in digest.rows.values():
        inherited = (index for need in row.job.needs for index in indexes.get(need, ()))
        own = (upstream.index for upstream in row.job.upstreams)
        indexes[row.id] = list(dict.fromkeys((*own, *inherited)))
    return {
        "root": public_url and public_url.rstrip("/") + "/",
        "recipes": {name: _recipe(rows, indexes) for name, rows in digest.recipes.items()},
    }


def _recipe(rows: list[Row], indexes: dict[str, list[str]]) -> dict[str, Any]:
    targets = [row.job.target for row in rows]
    variants = sorted({target.variant for target in targets}, key=variant_order)
    return {
        "project": rows[0].job.project,
        "python": [str(python) for python in sorted({target.python for target in targets})],
        "platform": [str(name) for name in sorted({target.platform for target in targets})],
        "accelerator": [str(variant) for variant in variants],
        "first": _key(max(rows, key=_likelihood)),
        "wheels": {_key(row): _wheel(row, indexes[row.id]) for row in rows},
    }


def _likelihood(row: Row) -> tuple[bool | int, ...]:
    """The picker opens on what most readers want, among the targets that have a wheel."""
    python, platform, variant = (
        row.job.target.python,
        row.job.target.platform,
        row.job.target.variant,
    )
    usual = (str(platform) == "manylinux_x86_64", variant == CPU, not python.free_threaded)
    return bool(row.last_good), row.listed, *usual, python.minor


def _key(row: Row) -> str:
    target = row.job.target
    return f"{target.python} {target.platform} {target.variant}"


def _wheel(row: Row, indexes: list[str]) -> tuple[str, str | None, str | None, list[str]]:
    """Tonight's state, the last good version and its night, and the upstreams' indexes."""
    good = row.last_good
    return row.look, good.mark.version if good else None, good and str(good.night), indexes
