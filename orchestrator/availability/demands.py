"""What the user's arguments and files ask for, and reading such a file however it was saved."""

import sys
import tomllib
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement

from orchestrator.errors import UsageError
from orchestrator.network.urls import masked
from orchestrator.system.files import encoding_of

_LARGEST = 64 << 20


@dataclass(frozen=True)
class Demand:
    """A requirement that the user gave.

    `condition` is a marker that holds with `chosen`: a project's extra, a lock's groups.
    """

    requirement: Requirement
    condition: Marker | None = None
    chosen: dict[str, Any] = field(default_factory=dict)

    def applies(self, environment: dict[str, str]) -> bool:
        """Whether its markers hold in an environment. Raises UsageError if they cannot be told."""
        markers = filter(None, (self.requirement.marker, self.condition))
        try:
            return all(marker.evaluate(environment | self.chosen) for marker in markers)
        except (ValueError, KeyError) as error:
            name = self.requirement.name
            raise UsageError(f"the marker of {name} cannot be evaluated: {error}") from None


@dataclass(repr=False)
class Demands:
    """The requirements, constraints and index options of the user's arguments and files.

    Filled while the files are read. URLs may hold passwords.
    """

    wanted: list[Demand] = field(default_factory=list)
    constraints: list[Demand] = field(default_factory=list)
    index: str | None = None
    extra_indexes: list[str] = field(default_factory=list)
    find_links: list[str] = field(default_factory=list)
    trusted_hosts: list[str] = field(default_factory=list)
    no_index: bool = False
    pre: bool = False
    #: The files that a lock lists for each project, as entries of a PEP 691 page.
    locked: dict[str, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))
    #: Each project's and lock's own requires-python, by file name.
    requires_python: dict[str, str] = field(default_factory=dict)
    #: The extras and groups that some file defines.
    extras: set[str] = field(default_factory=set)
    groups: set[str] = field(default_factory=set)


def parse_requirement(text: object, where: str) -> Requirement:
    """Read a user's requirement. Raises UsageError, whose message begins with `where`."""
    try:
        return Requirement(str(text).strip())
    except InvalidRequirement as error:
        shown, why = masked(str(text).strip())[:200], str(error).splitlines()[0]
        hint = "; did you mean '=='?" if "=" in shown and not set("<>~!@;") & set(shown) else ""
        hint = "" if "==" in shown else hint
        raise UsageError(f"{where}'{shown}' is not a requirement: {why}{hint}") from None


def read_text(path: Path) -> str:
    """The text of a user's file.

    `-` is standard input. A byte that is not UTF-8 matters only outside a comment.
    """
    try:
        with open(
            sys.stdin.fileno() if str(path) == "-" else path, "rb", closefd=str(path) != "-"
        ) as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _LARGEST:
        raise UsageError(f"{path} is larger than {_LARGEST >> 20} MiB")
    text = data.decode(encoding_of(data), errors="replace")
    if "\0" in text:
        raise UsageError(f"{path} is not text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    """The tables of a user's TOML file. Raises UsageError."""
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
