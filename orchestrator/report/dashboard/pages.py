"""The dashboard's HTML. Each page holds its own style and script, and links only relatively."""

import base64
import hashlib
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from orchestrator.model.base import format_duration
from orchestrator.model.finding import causes
from orchestrator.model.record import BROKEN, BUILT
from orchestrator.model.run_id import RunId
from orchestrator.report.analysis.commands import Suggestion, commands_for
from orchestrator.report.analysis.digest import Digest, last_change
from orchestrator.report.analysis.grid import SYMBOLS, grids_of, variant_order
from orchestrator.report.analysis.rows import Row
from orchestrator.report.dashboard import charts
from orchestrator.report.dashboard.picker import picker_data
from orchestrator.report.history.sheet import MENDED, as_of
from orchestrator.report.settings import ReportSettings
from orchestrator.store import layout
from orchestrator.text import words

_TEMPLATES = Path(__file__).with_name("templates")
#: A command wraps between its words, and not between a flag and its value.
_UNBROKEN = re.compile(r"--\S+ \S+|\S+")


@dataclass(frozen=True)
class Links:
    """What a page may link to: each failed job's public log, and the nights that have a page."""

    logs: Mapping[str, str]
    nights: Collection[RunId]


def night_page(digest: Digest, settings: ReportSettings, links: Links, *, front: bool) -> str:
    """The page at `status/index.html` if `front`, else the night's own in its folder."""
    return _render(
        "night.html",
        digest,
        settings,
        links=links,
        front=front,
        root="../" if front else "../../../",
        folder=f"nights/{digest.night}/" if front else "",
        updated=digest.updated,
        alive_until=_alive_until(digest.rows.values()),
        picker=picker_data(digest, settings.public_url),
    )


def recipe_page(digest: Digest, settings: ReportSettings, links: Links, name: str) -> str:
    """The HTML page of one recipe on one night."""
    rows = sorted(digest.recipes[name], key=_by_variant)
    skipped: dict[str, list[str]] = {}
    for each in digest.plan.skipped:
        if each.id.startswith(f"{name}/"):
            skipped.setdefault(each.reason, []).append(each.id.partition("/")[2])
    return _render(
        "recipe.html",
        digest,
        settings,
        links=links,
        front=False,
        root="../../../../",
        updated=last_change(rows, digest.plan.frozen_at),
        alive_until=_alive_until(rows),
        name=name,
        rows=rows,
        skipped=skipped,
    )


def gone_page(night: RunId, settings: ReportSettings) -> str:
    """What stands in for a night that is no longer shown, for the pages that still link to it."""
    page = _environment().get_template("gone.html")
    return page.render(night=night, title=settings.dashboard.title)


def _alive_until(rows: Iterable[Row]) -> datetime | None:
    leases = (row.record.lease for row in rows if row.look == "running")
    return max((lease.expires for lease in leases if lease), default=None)


def _fixes(row: Row, digest: Digest) -> list[Suggestion]:
    """The commands of the job's group, for this job alone."""
    group = next(group for group in digest.groups if any(each is row for each in group.rows))
    return commands_for(replace(group, rows=(row,), example=row), digest)


def _by_variant(row: Row) -> Any:
    target = row.job.target
    return variant_order(target.variant), target.platform, target.python


def _past(
    row: Row,
) -> tuple[charts.Strip, charts.Trend | None, charts.Trend | None, list[tuple[RunId, str]]]:
    """The strip, the duration and size trends, and the broken nights."""
    sheets = row.history.shown
    marks = [sheet.marks.get(row.id) for sheet in sheets]
    built = [mark if mark and mark.state in BUILT else None for mark in marks]
    return (
        charts.strip(marks),
        charts.trend([mark and mark.seconds for mark in built]),
        charts.trend([mark and mark.size for mark in built]),
        [
            (sheet.night, MENDED if mark.signature == MENDED else mark.state)
            for sheet, mark in zip(sheets, marks, strict=True)
            if mark and (mark.signature == MENDED or mark.state in BROKEN)
        ][::-1],
    )


def _render(template: str, digest: Digest, settings: ReportSettings, **values: Any) -> str:
    page = _environment().get_template(template)
    fresh = as_of(digest.night, values["updated"])
    return page.render(
        digest=digest,
        clean=digest.clean,
        title=settings.dashboard.title,
        stale_after=settings.alerts.stale_after,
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
