"""The question that `check` is asked: requirements, targets and indexes."""

import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from itertools import product
from pathlib import Path
from typing import Literal, TypeVar

from packaging.utils import canonicalize_name

from orchestrator.check.machine import (
    NEWEST_PATCH,
    Machine,
    default_floor,
    parse_floor,
    parse_platform,
)
from orchestrator.errors import UsageError, parsed
from orchestrator.model.accelerator import Variant
from orchestrator.model.families import Floor
from orchestrator.model.tags import python_with_abi
from orchestrator.model.target import Platform, Python, Target

T = TypeVar("T")

Channel = Literal["nightly", "complete", "test", "release"]


@dataclass(frozen=True, kw_only=True)
class Question:
    """What `check` is asked.

    Each field is the flag of `nightwheel check` that has the same name.
    """

    requirements: Sequence[str] = ()
    files: Sequence[Path | str] = ()
    constraints: Sequence[Path | str] = ()
    extras: Sequence[str] = ()
    all_extras: bool = False
    groups: Sequence[str] = ()

    pythons: Sequence[str] = ()
    platforms: Sequence[str] = ()
    accelerators: Sequence[str] = ()
    glibc: str | None = None
    musl: str | None = None
    macos: str | None = None

    indexes: Sequence[str] = ()
    extra_indexes: Sequence[str] = ()
    find_links: Sequence[str] = ()
    merge_indexes: bool = False
    store: str | None = None
    channel: Channel = "nightly"
    cache: bool = True

    deps: bool = True
    pre: bool = False
    latest: bool = False
    all_latest: bool = False
    allow_sdist: Sequence[str] = ()
    only_binary: Sequence[str] = ()
    baseline: str | None = None
    max_age: timedelta | None = None
    as_of: date | datetime | str | None = None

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
        return None if self.as_of is None else parsed("--as-of", parse_moment, str(self.as_of))

    def allows_sdist(self, project: str) -> bool:
        """Whether a project's sdist will do. A name counts for more than `:all:`."""
        allowed, refused = (
            set(map(canonicalize_name, split_commas(names)))
            for names in (self.allow_sdist, self.only_binary)
        )
        if project in allowed | refused:
            return project not in refused
        return ":all:" in allowed - refused

    def machines(self, default: Variant) -> list[Machine]:
        """The machines that are asked about.

        Every combination of the axes. Without a value an axis is this machine's.
        """
        pythons = _each("--python", _python, self.pythons) or [_this_python()]
        platforms = _each("--platform", parse_platform, self.platforms) or [_this_platform()]
        variants = _each("--accelerator", Variant.parse, self.accelerators) or [default]
        systems = [(platform, floor or self._floor(platform)) for platform, floor in platforms]
        axes = product(pythons, systems, variants)
        machines = (
            Machine(Target(python, platform, variant), floor, patch, abi)
            for (python, patch, abi), (platform, floor), variant in axes
        )
        return list(dict.fromkeys(machines))

    def baseline_of(self, machine: Machine) -> Machine | None:
        """The same machine with the baseline's Python; None if there is no baseline."""
        if self.baseline is None:
            return None
        python, patch, abi = parsed("--baseline", _python, self.baseline)
        target = Target(python, machine.target.platform, machine.target.variant)
        return Machine(target, machine.floor, patch, abi)

    def _floor(self, platform: Platform) -> Floor | None:
        texts = {"glibc": self.glibc, "musl": self.musl, "macos": self.macos}
        given = {key: parsed(f"--{key}", parse_floor, text) for key, text in texts.items() if text}
        versioning = platform.row.versioning
        return (given.get(versioning.setting) if versioning else None) or default_floor(platform)


def parse_moment(text: str) -> datetime:
    """Read a time, or a date that stands for its end. It is UTC unless it says otherwise."""
    text = text.strip()
    try:
        if ":" in text:
            when = datetime.fromisoformat(text)
        else:
            when = datetime.combine(date.fromisoformat(text), time.max)
    except ValueError:
        raise ValueError(
            f"'{text}' is not a date; write it like 2020-12-02 or 2020-12-02T15:00:00Z"
        ) from None
    return when if when.tzinfo else when.replace(tzinfo=UTC)


def split_commas(values: Sequence[str]) -> list[str]:
    """The words of a flag that may repeat and may hold commas."""
    return [word.strip() for value in values for word in value.split(",") if word.strip()]


def _each(flag: str, parse: Callable[[str], T], values: Sequence[str]) -> list[T]:
    if values and not split_commas(values):
        raise UsageError(f"{flag} is empty")
    return [parsed(flag, parse, word) for word in split_commas(values)]


def _python(text: str) -> tuple[Python, int, str | None]:
    """A Python, its patch release, and its ABI if the text is one like `pypy311_pp73`."""
    if python := python_with_abi(text):
        return python, NEWEST_PATCH, text
    python = Python.parse(text)
    if python.minor == 1:
        raise ValueError("there are no wheels for Python 3.1; in YAML, put '3.10' in quotes")
    numbers = text.strip().lower().removesuffix("t").split(".")
    return python, int(numbers[2]) if len(numbers) == 3 else NEWEST_PATCH, None


def _this_python() -> tuple[Python, int, None]:
    free_threaded = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    return Python(sys.version_info.minor, free_threaded), sys.version_info.micro, None


def _this_platform() -> tuple[Platform, None]:
    return parsed("this machine needs --platform", lambda _: Platform.host(), ""), None
