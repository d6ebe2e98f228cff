"""A recipe's jobs as one Python x platform grid per variant."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from packaging.version import Version

from orchestrator.model.accelerator import CPU, Variant
from orchestrator.model.target import Platform, Python, Target
from orchestrator.report.analysis.rows import Look, Row


class Symbol(NamedTuple):
    """How reports draw a job's state.

    Each state has a glyph of its own, so that no report depends on colour.
    """

    glyph: str
    tone: str


SYMBOLS: dict[Look, Symbol] = {
    "published": Symbol("✓", "good"),
    "reused": Symbol("=", "good"),
    "staged": Symbol("↑", "busy"),
    "running": Symbol("»", "busy"),
    "pending": Symbol("○", "idle"),
    "lost": Symbol("?", "warn"),
    "failed": Symbol("✕", "bad"),
    "rejected": Symbol("!", "bad"),
    "yanked": Symbol("⊘", "bad"),
    "pruned": Symbol("·", "idle"),
    "blocked": Symbol("■", "warn"),
    "unroutable": Symbol("Ø", "warn"),
    "cancelled": Symbol("/", "warn"),
}


@dataclass(frozen=True, kw_only=True)
class Grid:
    """A table of one recipe's jobs, with a column for each Python.

    `lines` has a row, or None, for each of `pythons`. `variant` is None without that axis.
    """

    variant: Variant | None
    pythons: list[Python]
    lines: dict[Platform, list[Row | None]]


def grids_of(rows: Iterable[Row]) -> list[Grid]:
    """One recipe's grids. They have the same columns, so that they line up, and lack the sdist."""
    cells = {row.job.target: row for row in rows if not row.job.is_sdist}
    pythons = sorted({target.python for target in cells})
    platforms: dict[Variant, set[Platform]] = {}
    for target in cells:
        platforms.setdefault(target.variant, set()).add(target.platform)
    accelerated = any(row.job.accelerated or row.job.axes for row in cells.values())
    return [
        Grid(
            variant=variant if accelerated else None,
            pythons=pythons,
            lines={
                platform: [cells.get(Target(python, platform, variant)) for python in pythons]
                for platform in sorted(platforms[variant])
            },
        )
        for variant in sorted(platforms, key=variant_order)
    ]


def variant_order(variant: Variant) -> tuple[bool, str, tuple[int, ...], Version]:
    """The key that sorts variants: `cpu` first, then by toolkit, its version and the axes."""
    first = variant.accelerator
    return first != CPU, first.toolkit or first.name, first.toolkit_version, Version(f"0+{variant}")
