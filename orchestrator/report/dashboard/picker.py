"""What the dashboard's picker needs in order to write an install command."""

import textwrap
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
    recipes = dict.fromkeys(row.job.recipe for row in digest.wheel_rows)
    return {
        "root": public_url and public_url.rstrip("/") + "/",
        "channel": digest.plan.channel,
        "recipes": {name: _recipe(digest, name, indexes) for name in recipes},
    }


def _recipe(digest: Digest, name: str, indexes: dict[str, list[str]]) -> dict[str, Any]:
    rows = [row for row in digest.wheel_rows if row.job.recipe == name]
    targets = [row.job.target for row in rows]
    variants = sorted({target.variant for target in targets}, key=variant_order)
    return {
        "python": [str(python) for python in sorted({target.python for target in targets})],
        "platform": [str(each) for each in sorted({target.platform for target in targets})],
        "accelerator": [str(variant) for variant in variants],
        "first": _key(max(rows, key=_likelihood)),
        "wheels": {_key(row): _wheel(row, indexes[row.id], digest) for row in rows},
        "skipped": {
            skipped.id.partition("/")[2]: _brief(digest.clean(skipped.reason))
            for skipped in digest.plan.skipped
            if skipped.id.startswith(f"{name}/")
        },
        "tags": {str(target.python): target.python.tag for target in targets},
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


def _wheel(row: Row, indexes: list[str], digest: Digest) -> dict[str, Any]:
    """The version to offer, if any, and what to say of it."""
    is_past = bool(digest.history.newer)
    # A past night's page is not written again when another night's wheel is yanked.
    good = row.last_good if row.listed or not is_past else None
    note = ""
    if not row.listed:
        state = f"this night's job is {row.look}" + f" ({_brief(digest.clean(row.reason))})" * bool(
            row.reason
        )
        note = f"There is no wheel{' in this night' if is_past else ''}: {state}."
        if good:
            note = (
                f"{state[0].upper()}{state[1:]}, so this is the last good wheel, of {good.night}."
            )
    return {
        "version": good.mark.version if good else None,
        "project": row.job.project,
        "folder": str(row.job.index_target.variant),
        "indexes": indexes,
        "note": note,
        "job": row.blocked_by[0] if row.blocked_by else row.id,
    }


def _brief(reason: str) -> str:
    return textwrap.shorten(reason, 200, placeholder=" …")
