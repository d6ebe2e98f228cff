"""Why an attempt failed."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from orchestrator.model.formats import Since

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
#: Those of format 1. Later ones are added at the end of `FailureKind`.
FIRST_KINDS = get_args(FailureKind)[: get_args(FailureKind).index("unknown") + 1]


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """The cause of a failure, as read from its log.

    `line` counts from 1, and `cause` is that line; they are 0 and empty if none was found.
    `signature` is the same for failures with one cause. `items` are failed tests or broken names.
    """

    kind: Annotated[FailureKind, Since(2, unless=FIRST_KINDS, open=True)]
    transient: bool = False
    line: int = 0
    cause: str = ""
    excerpt: str = ""
    hint: str = ""
    signature: str = ""
    items: tuple[str, ...] = ()
