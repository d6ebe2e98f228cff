"""The geometry of a target's history strip and trend lines. Tonight is at the right."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.model.record import BROKEN, LISTED
from orchestrator.report.history.sheet import MENDED, Mark
from orchestrator.report.history.timeline import WINDOW

_STEP = 6
_HEIGHT = 16
#: Changes smaller than this share of the value stay nearly flat, so noise looks like noise.
_LEAST_RANGE = 0.5


class Strip(NamedTuple):
    """A job's recent nights as a row of bars, in SVG paths.

    A broken night is a tall bar and a good one short, so colour is not needed.
    """

    good: str
    bad: str
    other: str
    mended: str
    label: str


class Trend(NamedTuple):
    """A small line chart: its SVG points, and the lowest and highest value."""

    points: str
    low: float
    high: float


def strip(marks: Sequence[Mark | None]) -> Strip:
    """Draw a job's recent nights as a row of bars."""
    good, bad, other, mended = [], [], [], []
    for column, mark in enumerate(marks, WINDOW - len(marks)):
        x = column * _STEP + _STEP // 2
        if mark and mark.signature == MENDED:
            mended.append(f"M{x} 16v-11")
        elif mark and mark.state in LISTED:
            good.append(f"M{x} 16v-6")
        elif mark and mark.state in BROKEN:
            bad.append(f"M{x} 16v-16")
        elif mark:
            other.append(f"M{x} 16v-2")
    label = f"{len(good)} good and {len(bad)} broken of the last {len(marks)} nights"
    label += f"; {len(mended)} broke and were mended" * bool(mended)
    return Strip("".join(good), "".join(bad), "".join(other), "".join(mended), label)


def trend(values: Sequence[float | None]) -> Trend | None:
    """Draw a value over the nights as a line; None unless two nights have one."""
    step = WINDOW * _STEP // max(len(values) - 1, 1)
    known = [(number * step, value) for number, value in enumerate(values) if value]
    if len(known) < 2:
        return None
    low, high = min(value for _, value in known), max(value for _, value in known)
    middle, scale = (low + high) / 2, (_HEIGHT - 2) / max(high - low, high * _LEAST_RANGE)
    points = (f"{x},{round(_HEIGHT / 2 - (value - middle) * scale)}" for x, value in known)
    return Trend(" ".join(points), low, high)
