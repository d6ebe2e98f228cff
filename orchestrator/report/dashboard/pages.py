"""The dashboard's HTML. Each page holds its own style and script, and links only relatively."""

import base64
import hashlib
import io
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cache, partial
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemBytecodeCache, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from orchestrator.model.accelerator import CPU
from orchestrator.model.base import format_duration
from orchestrator.model.finding import causes
from orchestrator.model.record import BROKEN, BUILT
from orchestrator.model.run_id import RunId
from orchestrator.model.target import Target
from orchestrator.report.changes import recipe_changes
from orchestrator.report.dashboard import drawings
from orchestrator.report.dashboard.run_list import RunList, standing
from orchestrator.report.history import MENDED, YANKED, as_of
from orchestrator.report.install import OWN_ADDRESS, InstallCommands
from orchestrator.report.overview import Overview, last_change
from orchestrator.report.rows import SYMBOLS, Row, grids_of, variant_order
from orchestrator.report.settings import ReportSettings
from orchestrator.report.suggestions import Suggestion, commands_for
from orchestrator.store import layout
from orchestrator.text import words

_TEMPLATES = Path(__file__).with_name("templates")
#: A command wraps between its words, and not between a flag and its value.
_UNBROKEN = re.compile(r"--\S+ \S+|\S+")
_ARGUMENTS = re.compile(' (?=")')
_WAITING = {
    "pending": "its build has not begun",
    "running": "it is being built now",
    "staged": "it is built, and not listed yet",
}


def picker_data(overview: Overview, settings: ReportSettings) -> dict[str, Any]:
    """What the dashboard needs to offer an install command for a target.

    Most text is shared by many wheels, so a wheel has only numbers, which point into `texts`.
    """
    commands = InstallCommands(overview, settings, OWN_ADDRESS)
    texts: dict[str, int] = {}

    def wheel(row: Row) -> dict[str, list[int]]:
        return {
            name: [texts.setdefault(piece, len(texts)) for piece in _ARGUMENTS.split(text)]
            for name, text in _wheel(row, commands, overview).items()
            if text
        }

    recipes = dict.fromkeys(row.job.recipe for row in overview.wheel_rows)
    plan = overview.plan

    def is_asked_for(name: str) -> tuple[bool, bool]:
        at_commit = bool(plan.commit) and plan.recipes[name].source.followed.commit == plan.commit
        return not plan.borrows(name), at_commit

    return {
        "first": max(recipes, key=is_asked_for, default=None),
        "recipes": {name: _recipe(overview, name, wheel) for name in recipes},
        "texts": list(texts),
    }


def _recipe(overview: Overview, name: str, wheel: Callable[[Row], object]) -> dict[str, Any]:
    rows = [row for row in overview.recipes[name] if not row.job.is_sdist]
    skipped = {}
    for target, reason in _skipped(overview, name):
        with suppress(ValueError):  # an sdist is no target
            skipped[Target.parse(target)] = _brief(overview.clean(reason))
    targets = [*(row.job.target for row in rows), *skipped]
    variants = sorted({target.variant for target in targets}, key=variant_order)
    return {
        "python": [str(python) for python in sorted({target.python for target in targets})],
        "platform": [str(each) for each in sorted({target.platform for target in targets})],
        "accelerator": [str(variant) for variant in variants],
        "first": _key(max(rows, key=_likelihood).job.target),
        "wheels": {_key(row.job.target): wheel(row) for row in rows},
        "skipped": {_key(target): reason for target, reason in skipped.items()},
    }


def _skipped(overview: Overview, name: str) -> list[tuple[str, str]]:
    """Each target that a recipe leaves out, and why."""
    own = (each for each in overview.plan.skipped if each.id.startswith(f"{name}/"))
    return [(each.id.partition("/")[2], each.reason) for each in own]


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


def _key(target: Target) -> str:
    return f"{target.python} {target.platform} {target.variant}"


def _wheel(row: Row, commands: InstallCommands, overview: Overview) -> dict[str, str]:
    """Each installer's command, if there is a wheel to offer, and what to say of it."""
    # A past night's page is not written again when another night's wheel is yanked.
    good = row.last_good if row.listed or not overview.history.newer else None
    note = row.condition.untested and f"This wheel is untested: {row.condition.why_untested}."
    if not row.listed:
        why = _brief(overview.clean(row.reason)).rstrip(".") or _WAITING.get(row.look, row.look)
        note = f"This {overview.night.purpose.noun} has no wheel: {why}."
        note += f" The command installs the last good one, of {good.night}." if good else ""
    return {
        "pip": commands.of([row], "pip") if good else "",
        "uv": commands.of([row], "uv") if good else "",
        "note": note or "",
        "gpu": _gpu(row),
        "job": row.blocked_by[0] if row.blocked_by else row.id,
    }


def _gpu(row: Row) -> str:
    """The GPUs and the driver that a variant's wheel needs."""
    found = row.outcome.gpu_archs if row.outcome and row.outcome.wheel else ()
    archs = ", ".join(map(str, found or row.job.settings.archs))
    driver = row.job.target.variant.least_driver
    return " ".join(
        filter(None, [archs and f"GPU code for {archs}.", driver and f"Needs {driver}."])
    )


def _brief(reason: str) -> str:
    return textwrap.shorten(reason, 200, placeholder=" …")


@dataclass(frozen=True)
class Links:
    """What a page may link to: each failed job's public log, and the nights that have a page."""

    logs: Mapping[str, str]
    nights: Collection[RunId]


def night_pages(
    overview: Overview, settings: ReportSettings, links: Links, *, latest: bool
) -> dict[str, bytes]:
    """By folder, the night's own page and, if it is the `latest`, the front page."""
    page = partial(
        _of_run,
        "night.html",
        overview,
        settings,
        list(overview.rows.values()),
        links=links,
        standing=standing(overview),
        changed=recipe_changes(overview),
        picker=picker_data(overview, settings),
    )
    found = {layout.night_pages(overview.night): page(front=False, root="../../../", folder="")}
    if latest:
        found[layout.STATUS] = page(front=True, root="../", folder=f"nights/{overview.night}/")
    return found


class RecipePages:
    """Renders recipes' pages. During a run most stay the same from one update to the next."""

    def __init__(self, settings: ReportSettings) -> None:
        self._settings = settings
        self._last: dict[str, tuple[object, bytes]] = {}

    def page(self, overview: Overview, links: Links, name: str) -> bytes:
        """The HTML page of one recipe on one night."""
        rows, history = overview.recipes[name], overview.history
        logs = [links.logs.get(row.id) for row in rows]
        shown = [_shown_of(row, overview) for row in rows]
        made_from = (overview.plan, history.sheets[:-1], history.newer, links.nights, logs, shown)
        if name not in self._last or self._last[name][0] != made_from:
            self._last[name] = made_from, _recipe_page(overview, self._settings, links, name)
        return self._last[name][1]


def _shown_of(row: Row, overview: Overview) -> tuple[object, ...]:
    good, needs = row.last_good, [overview.rows[need].reason for need in row.blocked_by]
    fixes = row.broken and not row.blocked_by and _fixes(row, overview)
    mark = overview.history.shown[-1].marks.get(row.id)
    return row.record, row.condition, row.look, mark, good and good.mark, needs, fixes


def _recipe_page(overview: Overview, settings: ReportSettings, links: Links, name: str) -> bytes:
    rows = sorted(overview.recipes[name], key=_by_variant)
    skipped: dict[str, list[str]] = {}
    for target, reason in _skipped(overview, name):
        skipped.setdefault(reason, []).append(target)
    return _of_run(
        "recipe.html",
        overview,
        settings,
        rows,
        links=links,
        front=False,
        root="../../../../",
        name=name,
        skipped=skipped,
    )


def runs_page(found: RunList, settings: ReportSettings, *, has_night: bool) -> bytes:
    """The page that leads to each release by its version, and to each commit run by its commit."""
    newest = sorted(found.runs.items(), key=lambda item: item[0], reverse=True)
    return _render("runs.html", settings, root="../", runs=newest, has_night=has_night)


def gone_page(night: RunId, settings: ReportSettings) -> bytes:
    """The page that replaces a night which is no longer shown, since others still link to it."""
    return _render("gone.html", settings, root="../../../", night=night)


def _alive_until(rows: Iterable[Row]) -> datetime | None:
    leases = (row.record.lease for row in rows if row.under_way)
    return max((lease.expires for lease in leases if lease), default=None)


def _fixes(row: Row, overview: Overview) -> list[Suggestion]:
    """The commands of the job's group, for this job alone."""
    return commands_for(replace(overview.group_of[row.id], rows=(row,), example=row), overview)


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
            (sheet.night, mark.signature if mark.signature in (MENDED, YANKED) else mark.state)
            for sheet, mark in zip(sheets, marks, strict=True)
            if mark and (mark.signature == MENDED or mark.state in BROKEN)
        ][::-1],
    )


def _of_run(
    template: str, overview: Overview, settings: ReportSettings, rows: list[Row], **values: Any
) -> bytes:
    """A page about these rows of a run. Only the latest night can be stale."""
    updated = last_change(rows, overview.plan.frozen_at)
    yanks = (row.condition.yank.at for row in rows if row.condition.yank)
    fresh, limit = as_of(overview.night, updated), float(settings.alerts.stale_after)
    ages = overview.night.purpose.makes_history and not overview.history.newer
    return _render(
        template,
        settings,
        overview=overview,
        rows=rows,
        clean=overview.clean,
        updated=max([updated, *yanks]),
        alive_until=_alive_until(rows),
        as_of=fresh,
        stale_from=fresh + timedelta(seconds=limit) if ages else None,
        stale_after=limit,
        **values,
    )


def _render(template: str, settings: ReportSettings, **values: Any) -> bytes:
    """The page, stamped with its digest, by which an open one sees that it has changed."""
    pieces = _environment().get_template(template).stream(title=settings.dashboard.title, **values)
    pieces.dump(file := io.BytesIO(), "utf-8", "replace")
    digest = hashlib.sha256(page := file.getvalue()).hexdigest()[:16]
    return page.replace(b'data-stamp=""', f'data-stamp="{digest}"'.encode(), 1)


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
    environment.policies["json.dumps_kwargs"] = {"sort_keys": True, "separators": (",", ":")}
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
        "utc": words.utc,
        "unbroken": _UNBROKEN.findall,
    }
    return environment
