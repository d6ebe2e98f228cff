"""A night in the terminal: grids, failure groups and the commands to copy."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.text import Text

from orchestrator.cli.options import DEFAULT_RECIPES
from orchestrator.report.analysis.commands import commands_for
from orchestrator.report.analysis.digest import Digest
from orchestrator.report.analysis.grid import SYMBOLS, Grid, grids_of
from orchestrator.report.analysis.groups import Group
from orchestrator.report.analysis.rows import Row
from orchestrator.text.words import counted, some

_STYLES = {"good": "green", "busy": "cyan", "idle": "dim", "warn": "yellow", "bad": "bold red"}
_HEALTH = {"complete": "bold green", "broken": "bold red"}
_MOST = 8


def copy_flags(recipes: Path, store: str | None) -> list[str]:
    """What a copied command needs in order to find the same recipes and store."""
    flags = ["--recipes", str(recipes)] if recipes != DEFAULT_RECIPES else []
    return flags + (["--store", store] if store else [])


def print_digest(digest: Digest, flags: Sequence[str] = ()) -> None:
    """Print the grids, the warnings, the failure groups and the verdict."""
    # Only Text is printed, so nobody's words are read as markup; no wrapping splits a command.
    console = Console(soft_wrap=True)
    lines = [*_recipes(digest, console.width if console.is_terminal else 200), *_asides(digest)]
    for group in digest.groups:
        lines += [Text(), *_group(group, digest, flags)]
    counts = ", ".join(f"{count} {look}" for look, count in digest.counts.items())
    verdict = Text(f"{digest.plan.title}. {digest.headline}", _HEALTH.get(digest.health, "bold"))
    lines += [Text(), Text.assemble(verdict, f" ({counts or 'no jobs'})")]
    console.print(Text("\n").join(lines[1:]))


def _recipes(digest: Digest, width: int) -> Iterator[Text]:
    for name, rows in digest.recipes.items():
        commit = (rows[0].source.commit or "")[:10]
        yield Text()
        yield Text.assemble((digest.clean(name), "bold"), f" {rows[0].job.public_version} {commit}")
        for row in (row for row in rows if row.job.is_sdist):
            yield Text.assemble("  sdist  ", (_word(row), _STYLES[SYMBOLS[row.look].tone]))
        if not (grids := grids_of(rows)):
            continue
        margin = max(len(str(platform)) for grid in grids for platform in grid.lines) + 4
        cell = max(len(_word(row)) for row in rows) + 2
        words = margin + cell * len(grids[0].pythons) <= width
        for grid in grids:
            yield from _grid(grid, margin, cell if words else 6, words)
        if not words:
            looks = dict.fromkeys(row.look for row in rows)
            yield Text("  " + "  ".join(f"{SYMBOLS[look].glyph} {look}" for look in looks), "dim")
    if any(not row.job.required for row in digest.rows.values()):
        yield Text("  * experimental: not required", "dim")


def _grid(grid: Grid, margin: int, cell: int, words: bool) -> Iterator[Text]:
    heading = "".join(f"{python!s:<{cell}}" for python in grid.pythons).rstrip()
    yield Text.assemble((f"  {grid.variant or ''}".ljust(margin + 2), "bold"), (heading, "dim"))
    for platform, rows in grid.lines.items():
        line = Text(f"    {platform}".ljust(margin + 2))
        for row in rows:
            style = _STYLES[SYMBOLS[row.look].tone] if row else "dim"
            line.append((_word(row, words) if row else "-").ljust(cell), style)
        line.rstrip()
        yield line


def _word(row: Row, spelt: bool = True) -> str:
    return (row.look if spelt else SYMBOLS[row.look].glyph) + "*" * (not row.job.required)


def _asides(digest: Digest) -> Iterator[Text]:
    lost = [row.id for row in digest.rows.values() if row.look == "lost"]
    found = [("note", note) for note in digest.notes]
    for what, action in digest.decisions:
        why = f": {action.reason}" * bool(action.reason)
        found.append(("note", f"{what} by {action.by} on {action.at:%Y-%m-%d}{why}"))
    for warning, rows in digest.warnings.items():
        found.append(("warning", f"{some([row.id for row in rows], 2)}: {warning}"))
    if lost:
        found.append(("warning", f"{some(lost, 2)}: {digest.rows[lost[0]].reason}"))
    if digest.fixed:
        found.append(("fixed", some([row.id for row in digest.fixed], _MOST)))
    if found:
        yield Text()
    for label, text in found:
        style = "green" if label == "fixed" else "yellow"
        yield Text.assemble((f"{label}: ", style), digest.clean(text))


def _group(group: Group, digest: Digest, flags: Sequence[str]) -> Iterator[Text]:
    verdict = group.verdict
    words = (verdict.title, group.kind, *["experimental"] * (not group.required))
    label = ", ".join(dict.fromkeys(words))
    style = "bold red" if group.required else "yellow"
    yield Text.assemble((digest.clean(group.headline), "bold"), " ", (f"[{label}]", style))
    for line in _details(group):
        yield Text("  " + digest.clean(line).replace("\n", "\n    "))
    commands = commands_for(group, digest, flags)
    margin = max(len(command.purpose) for command in commands) + 2
    for command in commands:
        purpose = f"  {command.purpose + ':':<{margin}}"
        yield Text.assemble((purpose, "dim"), (digest.clean(command.line), "cyan"))


def _details(group: Group) -> Iterator[str]:
    verdict = group.verdict
    yield group.cause
    if group.passed_over:
        yield f"Passed over: {group.passed_over}"
    if group.diagnosis and group.diagnosis.items:
        yield f"Failing: {some(group.diagnosis.items, _MOST)}"
    if group.further_hint:
        yield f"Hint: {group.hint}"
    yield from filter(None, [verdict.text, group.refusal])
    yield from (f"  {commit.sha[:10]} {commit.subject}" for _, commit in verdict.commits[:_MOST])
    if len(verdict.commits) > _MOST:
        yield f"  and {counted(len(verdict.commits) - _MOST, 'earlier commit')}"
    if verdict.changes:
        yield f"Changed since {verdict.last_good}: {some(verdict.changes, _MOST)}"
    if len(group.rows) > 1:
        yield f"Jobs: {some([row.id for row in group.rows], 4)}"
    if group.blocked:
        yield f"Blocks: {some([row.id for row in group.blocked], 4)}"
