"""The dashboard's HTML. Each page holds its own style and script, and links only relatively."""

import base64
import hashlib
import re
import textwrap
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from orchestrator.model.accelerator import CPU
from orchestrator.model.base import format_duration
from orchestrator.model.finding import causes
from orchestrator.model.record import BROKEN, BUILT
from orchestrator.model.run_id import RunId
from orchestrator.report.dashboard import drawings
from orchestrator.report.history import MENDED, as_of
from orchestrator.report.overview import Overview, last_change
from orchestrator.report.rows import SYMBOLS, Row, grids_of, variant_order
from orchestrator.report.settings import ReportSettings
from orchestrator.report.suggestions import Suggestion, commands_for
from orchestrator.store import layout
from orchestrator.text import words

_TEMPLATES = Path(__file__).with_name("templates")
#: A command wraps between its words, and not between a flag and its value.
_UNBROKEN = re.compile(r"--\S+ \S+|\S+")


def picker_data(overview: Overview, public_url: str | None) -> dict[str, Any]:
    """What the dashboard needs to offer an install command for a target.

    Without `public_url` the page takes the index's address from its own.
    """
    indexes: dict[str, list[str]] = {}
    for row in overview.rows.values():
        inherited = (index for need in row.job.needs for index in indexes.get(need, ()))
        own = (upstream.index for upstream in row.job.upstreams)
        indexes[row.id] = list(dict.fromkeys((*own, *inherited)))
    recipes = dict.fromkeys(row.job.recipe for row in overview.wheel_rows)
    return {
        "root": public_url and public_url.rstrip("/") + "/",
        "channel": overview.plan.channel,
        "recipes": {name: _recipe(overview, name, indexes) for name in recipes},
    }


def _recipe(overview: Overview, name: str, indexes: dict[str, list[str]]) -> dict[str, Any]:
    rows = [row for row in overview.wheel_rows if row.job.recipe == name]
    targets = [row.job.target for row in rows]
    variants = sorted({target.variant for target in targets}, key=variant_order)
    return {
        "python": [str(python) for python in sorted({target.python for target in targets})],
        "platform": [str(each) for each in sorted({target.platform for target in targets})],
        "accelerator": [str(variant) for variant in variants],
        "first": _key(max(rows, key=_likelihood)),
        "wheels": {_key(row): _wheel(row, indexes[row.id], overview) for row in rows},
        "skipped": {
            skipped.id.partition("/")[2]: _brief(overview.clean(skipped.reason))
            for skipped in overview.plan.skipped
            if skipped.id.startswith(f"{name}/")
        },
        "tags": {str(target.python): target.python.tag for target in targets},
    }


def _likelihood(row: Row) -> tuple[bool | int, ...]:
    """A key that ranks first the target that most readers want. The picker opens on it."""
    target = row.job.target
    usual = str(target.platform) == "manylinux_x86_64", target.variant == CPU
    return (
        bool(row.last_good),
        row.listed,
        *usual,
        not target.python.free_threaded,
        target.python.minor,
    )


def _key(row: Row) -> str:
    target = row.job.target
    return f"{target.python} {target.platform} {target.variant}"


def _wheel(row: Row, indexes: list[str], overview: Overview) -> dict[str, Any]:
    """The version to offer, if any, and what to say of it."""
    is_past = bool(overview.history.newer)
    # A past night's page is not written again when another night's wheel is yanked.
    good = row.last_good if row.listed or not is_past else None
    note = ""
    if not row.listed:
        state = (
            f"this night's job is {row.look}"
            + f" ({_brief(overview.clean(row.reason))})" * bool(row.reason)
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


@dataclass(frozen=True)
class Links:
    """What a page may link to: each failed job's public log, and the nights that have a page."""

    logs: Mapping[str, str]
    nights: Collection[RunId]


def night_page(overview: Overview, settings: ReportSettings, links: Links, *, front: bool) -> str:
    """The page at `status/index.html` if `front`, else the night's own in its folder."""
    return _render(
        "night.html",
        overview,
        settings,
        links=links,
        front=front,
        root="../" if front else "../../../",
        folder=f"nights/{overview.night}/" if front else "",
        updated=overview.updated,
        alive_until=_alive_until(overview.rows.values()),
        picker=picker_data(overview, settings.public_url),
    )


def recipe_page(overview: Overview, settings: ReportSettings, links: Links, name: str) -> str:
    """The HTML page of one recipe on one night."""
    rows = sorted(overview.recipes[name], key=_by_variant)
    skipped: dict[str, list[str]] = {}
    for each in overview.plan.skipped:
        if each.id.startswith(f"{name}/"):
            skipped.setdefault(each.reason, []).append(each.id.partition("/")[2])
    return _render(
        "recipe.html",
        overview,
        settings,
        links=links,
        front=False,
        root="../../../../",
        updated=last_change(rows, overview.plan.frozen_at),
        alive_until=_alive_until(rows),
        name=name,
        rows=rows,
        skipped=skipped,
    )


def gone_page(night: RunId, settings: ReportSettings) -> str:
    """The page that replaces a night which is no longer shown, since others still link to it."""
    page = _environment().get_template("gone.html")
    return page.render(night=night, title=settings.dashboard.title)


def _alive_until(rows: Iterable[Row]) -> datetime | None:
    leases = (row.record.lease for row in rows if row.look == "running")
    return max((lease.expires for lease in leases if lease), default=None)


def _fixes(row: Row, overview: Overview) -> list[Suggestion]:
    """The commands of the job's group, for this job alone."""
    group = next(group for group in overview.groups if any(each is row for each in group.rows))
    return commands_for(replace(group, rows=(row,), example=row), overview)


def _by_variant(row: Row) -> Any:
    target = row.job.target
    return variant_order(target.variant), target.platform, target.python


def _past(
    row: Row,
) -> tuple[drawings.Strip, drawings.Trend | None, drawings.Trend | None, list[tuple[RunId, str]]]:
    """The strip, the duration and size trends, and the broken nights."""
    sheets = row.history.shown
    marks = [sheet.marks.get(row.id) for sheet in sheets]
    built = [mark if mark and mark.state in BUILT else None for mark in marks]
    return (
        drawings.strip(marks),
        drawings.trend([mark and mark.seconds for mark in built]),
        drawings.trend([mark and mark.size for mark in built]),
        [
            (sheet.night, MENDED if mark.signature == MENDED else mark.state)
            for sheet, mark in zip(sheets, marks, strict=True)
            if mark and (mark.signature == MENDED or mark.state in BROKEN)
        ][::-1],
    )


def _render(template: str, overview: Overview, settings: ReportSettings, **values: Any) -> str:
    page = _environment().get_template(template)
    fresh = as_of(overview.night, values["updated"])
    return page.render(
        overview=overview,
        clean=overview.clean,
        title=settings.dashboard.title,
        stale_after=float(settings.alerts.stale_after),
        as_of=fresh,
        stale_from=fresh + timedelta(seconds=settings.alerts.stale_after),
        **values,
    )


def _utc(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC"


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        # Compiling the templates would be a third of a night in which nothing changed.
        bytecode_cache=FileSystemBytecodeCache(),
    )
    script = (_TEMPLATES / "page.js").read_text(encoding="utf-8")
    environment.globals |= {
        "style": Markup((_TEMPLATES / "page.css").read_text(encoding="utf-8")),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        "symbols": SYMBOLS,
        "grids_of": grids_of,
        "commands_for": commands_for,
        "causes": causes,
        "past": _past,
        "fixes": _fixes,
        "file_key": layout.file,
    }
    environment.filters |= {
        "duration": format_duration,
        "size": words.size,
        "counted": words.counted,
        "some": words.some,
        "utc": _utc,
        "unbroken": _UNBROKEN.findall,
    }
    return environment
