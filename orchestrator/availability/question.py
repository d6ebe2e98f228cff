"""What is asked, in the words of the command line."""

import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import product
from pathlib import Path
from typing import Literal, TypeVar

from orchestrator.availability.machine import (
    NEWEST_PATCH,
    Machine,
    default_floor,
    parse_floor,
    parse_platform,
)
from orchestrator.errors import UsageError
from orchestrator.model.accelerator import Variant
from orchestrator.model.families import Floor
from orchestrator.model.target import Platform, Python, Target

T = TypeVar("T")

Channel = Literal["nightly", "complete"]


@dataclass(frozen=True, kw_only=True)
class Question:
    """What `check` is asked.

    Each field is the flag of `nightwheel check` that has the same name.
    """

    requirements: Sequence[str] = ()
    files: Sequence[Path | str] = ()
    constraints: Sequence[Path | str] = ()
    extras: Sequence[str] = ()
    groups: Sequence[str] = ()

    pythons: Sequence[str] = ()
    platforms: Sequence[str] = ()
    accelerators: Sequence[str] = ()
    glibc: str | None = None
    musl: str | None = None
    macos: str | None = None

    indexes: Sequence[str] = ()
    merge_indexes: bool = False
    store: str | None = None
    channel: Channel = "nightly"
    cache: bool = True

    deps: bool = True
    pre: bool = False
    latest: bool = False
    allow_sdist: Sequence[str] = ()
    baseline: str | None = None
    max_age: timedelta | None = None
    as_of: date | datetime | None = None

    def __post_init__(self) -> None:
        for name, field in self.__dataclass_fields__.items():
            if field.default == () and isinstance(getattr(self, name), str | Path):
                object.__setattr__(self, name, [getattr(self, name)])

    def __repr__(self) -> str:
        """Leaves out the URLs, which may hold passwords."""
        return f"<Question about {len(self.requirements)} requirements, {len(self.files)} files>"

    @property
    def cutoff(self) -> datetime | None:
        """The moment that `as_of` names. A date stands for its end, in UTC."""
        if self.as_of is None:
            return None
        when = self.as_of
        when = when if isinstance(when, datetime) else datetime.combine(when, time.max)
        return when if when.tzinfo else when.replace(tzinfo=UTC)

    def machines(self, default: Variant) -> list[Machine]:
        """The machines that are asked about.

        Every combination of the axes. Without a value an axis is this machine's.
        """
        pythons = _parsed("--python", _python, self.pythons) or [_this_python()]
        platforms = _parsed("--platform", parse_platform, self.platforms) or [_this_platform()]
        variants = _parsed("--accelerator", Variant.parse, self.accelerators) or [default]
        systems = [(platform, floor or self._floor(platform)) for platform, floor in platforms]
        machines = (
            Machine(Target(python, platform, variant), floor, patch)
            for (python, patch), (platform, floor), variant in product(pythons, systems, variants)
        )
        return list(dict.fromkeys(machines))

    def baseline_of(self, machine: Machine) -> Machine | None:
        """The same machine with the baseline's Python; None if there is no baseline."""
        if self.baseline is None:
            return None
        python, patch = _one("--baseline", _python, self.baseline)
        target = Target(python, machine.target.platform, machine.target.variant)
        return Machine(target, machine.floor, patch)

    def _floor(self, platform: Platform) -> Floor | None:
        texts = {"glibc": self.glibc, "musl": self.musl, "macos": self.macos}
        given = {key: _one(f"--{key}", parse_floor, text) for key, text in texts.items() if text}
        versioning = platform.row.versioning
        return (given.get(versioning.setting) if versioning else None) or default_floor(platform)


def split_commas(values: Sequence[str]) -> list[str]:
    """The words of a flag that may repeat and may hold commas."""
    return [word.strip() for value in values for word in value.split(",") if word.strip()]


def _parsed(flag: str, parse: Callable[[str], T], values: Sequence[str]) -> list[T]:
    if values and not split_commas(values):
        raise UsageError(f"{flag} is empty")
    return [_one(flag, parse, word) for word in split_commas(values)]


def _one(flag: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise UsageError(f"{flag}: {error}") from None


def _python(text: str) -> tuple[Python, int]:
    python = Python.parse(text)
    if python.minor == 1:
        raise ValueError("there are no wheels for Python 3.1; in YAML, put '3.10' in quotes")
    numbers = text.strip().lower().removesuffix("t").split(".")
    return python, int(numbers[2]) if len(numbers) == 3 else NEWEST_PATCH


def _this_python() -> tuple[Python, int]:
    free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    return Python(sys.version_info.minor, free_threaded), sys.version_info.micro


def _this_platform() -> tuple[Platform, None]:
    return _one("this machine needs --platform", lambda _: Platform.host(), ""), None
