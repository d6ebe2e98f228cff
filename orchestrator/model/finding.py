"""What verification says about a wheel."""

from dataclasses import dataclass
from typing import Annotated, Literal, get_args

from orchestrator.model.formats import Since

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
#: Those of format 1. Later ones are added at the end of `Rule`.
FIRST_RULES = RULES[: RULES.index("rpath") + 1]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault of a wheel, by one rule.

    `path` is the member, or empty for the whole wheel. `message` reads well on its own.
    A waived error is a warning, and `waived` holds the recipe's reason.
    """

    rule: Annotated[Rule, Since(2, unless=FIRST_RULES, open=True)]
    severity: Severity
    path: str
    message: str
    found: str = ""
    expected: str = ""
    fix: str = ""
    waived: str | None = None
