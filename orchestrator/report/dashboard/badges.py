"""SVG badges. Each names its night, so that one from a dead cron does not pass for today's."""

from html import escape

from orchestrator.model.run_id import RunId
from orchestrator.report.analysis.digest import health_of
from orchestrator.report.analysis.rows import Row

_COLOURS = {
    "complete": "#1a7f37",
    "building": "#0969da",
    "unfinished": "#6e7781",
    "pruned": "#6e7781",
    "broken": "#cf222e",
}


def badge(label: str, night: RunId, rows: list[Row]) -> str:
    """An SVG badge that shows the night and the condition of these jobs."""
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
