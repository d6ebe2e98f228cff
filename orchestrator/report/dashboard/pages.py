"""The dashboard's HTML. Each page holds its own style and script, and links only relatively."""

import base64
import hashlib
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from orchestrator.model.base import format_duration
from orchestrator.model.record import BUILT
from orchestrator.report.analysis.commands import commands_for
from orchestrator.report.analysis.digest import Digest, last_change
from orchestrator.report.analysis.grid import SYMBOLS, grids_of, variant_order
from orchestrator.report.analysis.rows import Row
from orchestrator.report.dashboard import charts
from orchestrator.report.dashboard.picker import picker_data
from orchestrator.report.history.sheet import as_of
from orchestrator.report.settings import ReportSettings
from orchestrator.store import layout
from orchestrator.text import words

_TEMPLATES = Path(__file__).with_name("templates")
#: A command wraps between its words, and not between a flag and its value.
_UNBROKEN = re.compile(r"--\S+ \S+|\S+")


def night_page(
    digest: Digest, settings: ReportSettings, logs: Mapping[str, str], *, front: bool
) -> str:
    """The page at `status/index.html` if `front`, else the night's own in its folder."""
    leases = [row.record.lease for row in digest.rows.values() if row.look == "running"]
    return _render(
        "night.html",
        digest,
        settings,
        logs=logs,
        front=front,
        root="../" if front else "../../../",
        folder=f"nights/{digest.night}/" if front else "",
        updated=digest.updated,
        alive_until=max((lease.expires for lease in leases if lease), default=None),
        picker=picker_data(digest, settings.public_url),
    )


def recipe_page(
    digest: Digest, settings: ReportSettings, logs: Mapping[str, str], name: str
) -> str:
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
        logs=logs,
        front=False,
        root="../../../../",
        updated=last_change(rows, digest.plan.frozen_at),
        alive_until=None,
        name=name,
        rows=rows,
        skipped=skipped,
    )


def _by_variant(row: Row) -> Any:
    target = row.job.target
    return variant_order(target.variant), target.platform, target.python


def _past(row: Row) -> tuple[charts.Strip, charts.Trend | None, charts.Trend | None, list[str]]:
    """The strip, the duration and size trends, and the broken nights."""
    sheets = row.history.shown
    marks = [sheet.marks.get(row.id) for sheet in sheets]
    built = [mark if mark and mark.state in BUILT else None for mark in marks]
    return (
        charts.strip(marks),
        charts.trend([mark and mark.seconds for mark in built]),
        charts.trend([mark and mark.size for mark in built]),
        [
            f"{sheet.night} {mark.state}"
            for sheet, mark in zip(sheets, marks, strict=True)
            if mark and SYMBOLS[mark.state].tone in ("bad", "warn")
        ][::-1],
    )


def _render(template: str, digest: Digest, settings: ReportSettings, **values: Any) -> str:
    page = _environment().get_template(template)
    return page.render(
        digest=digest,
        clean=digest.clean,
        title=settings.dashboard.title,
        stale_after=settings.alerts.stale_after,
        as_of=as_of(digest.night, values["updated"]),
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
        "past": _past,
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
