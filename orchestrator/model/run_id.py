"""The id of a run."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Self

from orchestrator.model.purposes import PURPOSES, SERIALS, Purpose
from orchestrator.model.text import TextValue


@dataclass(frozen=True, order=True)
class RunId(TextValue):
    """A day and a serial: `2026-12-25` is that day's night, and `2026-12-25.1` a rerun.

    Releases count from 1001 and commit runs from 2001, so a listing tells a run's purpose.
    """

    day: date
    serial: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `2026-12-25` or `2026-12-25.1`. Raises ValueError."""
        day, dot, serial = text.strip().partition(".")
        try:
            if dot and not (serial.isdecimal() and int(serial[:9]) < SERIALS * len(PURPOSES)):
                raise ValueError
            return cls(date.fromisoformat(day), int(serial or 0))
        except ValueError:
            raise ValueError(f"'{text}' is not a date; write it like 2026-12-25") from None

    @classmethod
    def first(cls, day: date, purpose: Purpose) -> Self:
        """The day's first run of that purpose."""
        return cls(day, purpose.first_serial)

    @property
    def purpose(self) -> Purpose:
        """What the run is for, and so what it does differently from other runs."""
        return PURPOSES[self.serial // SERIALS]

    @property
    def is_future(self) -> bool:
        """Whether its day has not begun in UTC, which most likely means a mistyped date."""
        return self.day > datetime.now(UTC).date()

    @property
    def future_warning(self) -> str:
        """What every report says of a run in the future."""
        return (
            f"the night {self} lies in the future, so installers prefer its wheels to all others; "
            f"`nightwheel discard --date {self}` takes it back"
        )

    def days_after(self, other: "RunId") -> int:
        """The whole days from the other run to this one."""
        return (self.day - other.day).days

    def __str__(self) -> str:
        return f"{self.day}.{self.serial}" if self.serial else str(self.day)


def latest(run_ids: Iterable[RunId]) -> RunId | None:
    """The run that counts as the latest: one in the future only if there is no other."""
    return max(run_ids, key=lambda run_id: (not run_id.is_future, run_id), default=None)
