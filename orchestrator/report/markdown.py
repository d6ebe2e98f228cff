"""A run as Markdown. Text from outside is put in code spans, so it cannot act as markup."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from orchestrator.model.target import Platform
from orchestrator.report.groups import Group
from orchestrator.report.install import InstallCommands
from orchestrator.report.overview import Overview
from orchestrator.report.rows import SYMBOLS, Row, grids_of
from orchestrator.report.settings import ReportSettings
from orchestrator.report.suggestions import commands_for
from orchestrator.text.words import backticks, counted, some

# GitHub drops a step summary that is larger than 1 MiB.
_MOST = 20
_MOST_TEXT = 4000
_MOST_CELLS = 1000
_USUAL_PLATFORM = Platform.parse("manylinux_x86_64")


def markdown(overview: Overview, settings: ReportSettings, store_url: str = "") -> str:
    """The night's summary in Markdown, as for the page of a CI run.

    It has install commands if the site has a public address, or `store_url` may be shown.
    """
    blocks = [f"## {overview.plan.title}. {overview.headline}"]
    blocks.append(
        ", ".join(f"{SYMBOLS[look].glyph} {n} {look}" for look, n in overview.counts.items())
    )
    if url := settings.dashboard_url:
        blocks[-1] += f" · [dashboard]({quote(url, safe=':/%@+')})"
    for group in overview.groups[:_MOST]:
        blocks += _group(group, overview)
    if len(overview.groups) > _MOST:
        blocks.append(f"And {counted(len(overview.groups) - _MOST, 'more cause')}.")
    blocks += _asides(overview)
    if settings.public_url or store_url:
        commands = InstallCommands(overview, settings, store_url).by_variant(_USUAL_PLATFORM)
        blocks += (f"Install ({title}):\n{_fenced(line, 'sh')}" for title, line in commands)
    if len(overview.rows) <= _MOST_CELLS:
        for name, rows in overview.recipes.items():
            blocks += [f"### {_code(name)} {rows[0].job.public_version}", "\n".join(_table(rows))]
    return "\n\n".join(filter(None, [*blocks, overview.withheld])) + "\n"


def _group(group: Group, overview: Overview) -> Iterator[str]:
    verdict = group.verdict
    experimental = "" if group.required else ", experimental"
    yield f"### {verdict.title.capitalize()}, {group.kind}{experimental}: {_code(group.headline)}"
    yield re.sub(r"[_*<\[]", r"\\\g<0>", verdict.text)
    yield _fenced(overview.clean(group.evidence), "text")
    yield group.further_hint and f"Hint: {_code(overview.clean(group.hint))}"
    yield group.refusal and _code(overview.clean(group.refusal))
    commits = [
        _code(overview.clean(f"{c.sha[:10]} {c.subject}".strip()))
        for _, c in verdict.commits[:_MOST]
    ]
    changes = [_code(overview.clean(str(change))) for change in verdict.changes[:_MOST]]
    yield "\n".join(f"- {line}" for line in commits + changes)
    if len(group.rows) > 1:
        yield f"Jobs: {_ids(group.rows)}"
    if group.blocked:
        yield f"Blocks: {_ids(group.blocked)}"
    commands = commands_for(group, overview)
    yield _fenced("\n".join(f"# {each.purpose}\n{each.line}" for each in commands), "sh")


def _asides(overview: Overview) -> Iterator[str]:
    if overview.fixed:
        yield "### Fixed"
    for commits, rows in overview.fixes.items():
        yield _ids(rows) + (commits and f", at {_code(overview.clean(commits))}")
    lines = [f"- {_code(overview.clean(note))}" for note in overview.notes[:_MOST]]
    for warning, rows in list(overview.warnings.items())[:_MOST]:
        lines.append(f"- {_ids(rows, 3)}: {_code(overview.clean(warning))}")
    if lines:
        yield "### Warnings"
        yield "\n".join(lines)


def _table(rows: list[Row]) -> Iterator[str]:
    if not (grids := grids_of(rows)):  # the recipe has only its sdist left
        return
    yield "| | " + " | ".join(map(str, grids[0].pythons)) + " |"
    yield "|:--" + "|:-:" * len(grids[0].pythons) + "|"
    for grid in grids:
        for platform, cells in grid.lines.items():
            label = _code(f"{grid.variant or ''} {platform}".strip())
            yield f"| {label} | " + " | ".join(map(_cell, cells)) + " |"


def _cell(row: Row | None) -> str:
    if row is None:
        return ""
    if row.condition.untested:
        return row.shown
    return f"**{row.look}**" if row.broken else SYMBOLS[row.look].glyph


def _ids(rows: list[Row] | tuple[Row, ...], most: int = _MOST) -> str:
    return some([_code(row.id) for row in rows], most)


def _code(text: str) -> str:
    text = " ".join(text[:_MOST_TEXT].split())
    ticks = backticks(text, 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def _fenced(text: str, language: str) -> str:
    text = text if language == "sh" else text[:_MOST_TEXT]
    return text and f"{backticks(text, 3)}{language}\n{text}\n{backticks(text, 3)}"
