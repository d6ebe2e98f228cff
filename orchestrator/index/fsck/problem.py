"""What `fsck` finds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from orchestrator.model.finding import Severity

ProblemKind = Literal[
    "catalog",
    "file",
    "metadata",
    "orphan",
    "pin",
    "page",
    "constraints",
    "public",
    "document",
    "provenance",
]


@dataclass(frozen=True)
class Problem:
    """One thing that `fsck` found wrong. `key` is a key of the store, or a URL."""

    kind: ProblemKind
    key: str
    message: str
    severity: Severity = "error"
    repaired: bool = False


#: A problem, and what repairs it. Problems may share a repair.
Repairable = tuple[Problem, Callable[[], object] | None]
