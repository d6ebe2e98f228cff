"""What verification says about a wheel."""

from dataclasses import dataclass
from typing import Literal, get_args

Severity = Literal["error", "warning"]
Rule = Literal[
    "archive",
    "record",
    "metadata",
    "tags",
    "target",
    "arch",
    "libc",
    "macos-version",
    "abi",
    "libraries",
    "exec-stack",
    "purity",
    "gpu",
    "contents",
    "size",
    "consistency",
    "rpath",
]
RULES: tuple[Rule, ...] = get_args(Rule)


@dataclass(frozen=True, kw_only=True)
class Finding:
    """`path` is the member, or empty for the whole wheel. `message` reads well on its own.

    A waived error is a warning, and `waived` holds the recipe's reason.
    """

    rule: Rule
    severity: Severity
    path: str
    message: str
    found: str = ""
    expected: str = ""
    fix: str = ""
    waived: str | None = None
