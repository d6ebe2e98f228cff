"""The dashboard's SVG: badges, and each job's history strip and trend lines."""

from collections.abc import Sequence
from html import escape
from itertools import groupby
from typing import NamedTuple

from orchestrator.model.record import BROKEN, LISTED
from orchestrator.model.run_id import RunId
from orchestrator.report.history import MENDED, WINDOW, Mark
from orchestrator.report.overview import health_of
from orchestrator.report.rows import Row

_COLOURS = {
    "complete": "#1a7f37",
    "building": "#0969da",
    "unfinished": "#6e7781",
    "pruned": "#6e7781",
    "broken": "#cf222e",
}

_STEP = 6
_HEIGHT = 16
_BAR_HEIGHTS = {"good": 6, "bad": 16, "mended": 11, "other": 2}
#: Changes smaller than this share of the value stay nearly flat, so noise looks like noise.
_LEAST_RANGE = 0.5


def badge(label: str, night: RunId, rows: list[Row]) -> str:
    """An SVG badge with the condition of these jobs.

    It names the night, so that an old badge does not pass for today's.
    """
    health = health_of(rows)
    broken = sum(row.broken for row in rows if row.job.required)
    message = f"{night} {f'{broken} broken' if broken else health}"
    return _drawn(label, message, _COLOURS[health])


def retired_badge(label: str) -> str:
    """The badge of a recipe that the latest night does not have."""
    return _drawn(label, "no longer built", _COLOURS["unfinished"])


def _drawn(label: str, message: str, colour: str) -> str:
    left, right = _width(label), _width(message)
    title = escape(f"{label}: {message}")
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{left + right}" height="20" role="img" '
        f'aria-label="{title}"><title>{title}</title>'
        f'<clipPath id="c"><rect width="{left + right}" height="20" rx="3"/></clipPath>'
        f'<g clip-path="url(#c)"><rect width="{left}" height="20" fill="#555"/>'
        f'<rect x="{left}" width="{right}" height="20" fill="{colour}"/></g>'
        '<g fill="#fff" font-family="Verdana,DejaVu Sans,sans-serif" font-size="11">'
        f"{_text(label, 0, left)}{_text(message, left, right)}</g></svg>\n"
    )


def _width(text: str) -> int:
    return round(6.4 * len(text)) + 12


def _text(text: str, start: int, width: int) -> str:
    fitted = f'textLength="{width - 12}" lengthAdjust="spacingAndGlyphs"'
    return f'<text x="{start + 6}" y="14" {fitted}>{escape(text)}</text>'


class Strip(NamedTuple):
    """A job's recent nights as a row of bars: each kind, its height, and a path to draw dashed.

    A broken night is a tall bar and a good one short, so colour is not needed.
    """

    bars: list[tuple[str, int, str]]
    label: str


class Trend(NamedTuple):
    """A small line chart: its SVG points, and the lowest and highest value."""

    points: str
    low: float
    high: float


def strip(marks: Sequence[Mark | None]) -> Strip:
    """Draw a job's recent nights as a row of bars, with tonight at the right."""
    kinds = list(map(_bar, marks))
    paths, column = dict.fromkeys(_BAR_HEIGHTS, ""), WINDOW - len(marks)
    for kind, nights in groupby(kinds):
        count = len(list(nights))
        if kind:
            paths[kind] += f"M{column * _STEP} {_HEIGHT - _BAR_HEIGHTS[kind] / 2:g}h{count * _STEP}"
        column += count
    good, bad, mended = map(kinds.count, ("good", "bad", "mended"))
    label = f"{good} good and {bad} broken of the last {len(marks)} nights"
    label += f"; {mended} broke and were mended" * bool(mended)
    return Strip([(kind, _BAR_HEIGHTS[kind], path) for kind, path in paths.items() if path], label)


def _bar(mark: Mark | None) -> str | None:
    if not mark:
        return None
    if mark.signature == MENDED:
        return "mended"
    return "good" if mark.state in LISTED else "bad" if mark.state in BROKEN else "other"


def trend(values: Sequence[float | None]) -> Trend | None:
    """Draw a value over the nights as a line; None unless two nights have one."""
    step = WINDOW * _STEP // max(len(values) - 1, 1)
    known = [(number * step, value) for number, value in enumerate(values) if value]
    if len(known) < 2:
        return None
    low, high = min(value for _, value in known), max(value for _, value in known)
    middle, scale = (low + high) / 2, (_HEIGHT - 2) / max(high - low, high * _LEAST_RANGE)
    heights = [(x, round(_HEIGHT / 2 - (value - middle) * scale)) for x, value in known]
    levels = (list(level) for _, level in groupby(heights, key=lambda point: point[1]))
    points = (f"{x},{y}" for level in levels for x, y in sorted({level[0], level[-1]}))
    return Trend(" ".join(points), low, high)
