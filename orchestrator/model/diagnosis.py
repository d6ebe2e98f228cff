"""Why an attempt failed."""

from dataclasses import dataclass
from typing import Literal

FailureKind = Literal[
    "compile",
    "link",
    "dependency",
    "toolchain",
    "test",
    "compatibility",
    "repair",
    "timeout",
    "out-of-memory",
    "disk-full",
    "network",
    "runner",
    "unknown",
]


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """`line` counts from 1, and `cause` is that line; they are 0 and empty if none was found.

    `signature` is the same for failures with one cause. `items` are failed tests or broken names.
    """

    kind: FailureKind
    transient: bool = False
    line: int = 0
    cause: str = ""
    excerpt: str = ""
    hint: str = ""
    signature: str = ""
    items: tuple[str, ...] = ()
