"""What verification says about a wheel."""

import re
from collections import defaultdict
from collections.abc import Iterable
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
    "symbols",
    "signature",
    "alignment",
    "numpy-abi",
    "run-bit",
    "entry-points",
    "top-level",
    "fast-math",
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


#: The problem of the finding that counts those of its rule that were left out.
UNLISTED = "has more findings of this rule than are listed"


@dataclass(frozen=True, kw_only=True)
class Cause:
    """The findings of one wheel that say the same of several members.

    `example` is one of them. `answer` is the recipe's setting that answers them, followed by the
    flag of `verify` if there is one; it is empty where only another build helps a warning.
    """

    example: Finding
    count: int
    answer: str

    @property
    def line(self) -> str:
        """The cause in one line: rule, count, the example's message and the answer."""
        example = self.example
        times = f"{self.count} times: " if self.count > 1 else ""
        named = not example.path or example.path in example.message
        message = example.message if named else f"{example.path}: {example.message}"
        waived = f" Waived: {' '.join(example.waived.split())}" if example.waived else ""
        answer = f" Setting: {self.answer}" if self.answer else ""
        return f"[{example.rule}] {times}{message}{waived}{answer}"


def causes(findings: Iterable[Finding]) -> list[Cause]:
    """One wheel's findings by their cause: errors first, and otherwise in their order."""
    groups: defaultdict[tuple[str, ...], list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda each: each.severity):
        groups[finding.severity, finding.rule, *_sameness(finding)].append(finding)
    counts = {key: len(group) for key, group in groups.items()}
    for key in [key for key in groups if key[2] == UNLISTED]:
        others = [other for other in groups if other[:2] == key[:2] and other != key]
        if len(others) == 1 and (total := groups[key][0].found).isdecimal():
            counts[others[0]] = int(total)
            del groups[key]
    # Of several macOS versions, the highest answers all.
    examples = {key: max(group, key=_macos_needed) for key, group in groups.items()}
    return [Cause(example=e, count=counts[key], answer=_answer(e)) for key, e in examples.items()]


def _sameness(finding: Finding) -> tuple[str, ...]:
    """What is wrong, without the member. Each missing library has an answer of its own."""
    problem = finding.message.removeprefix(finding.path or "the wheel").partition(": found ")[0]
    missing = "verify.allow-libraries" in finding.fix and finding.severity == "error"
    apart = finding.found if missing or not finding.path else ""
    fix = finding.fix if finding.rule == "macos-version" else ""
    return problem.strip(), apart, fix, finding.waived or ""


def _macos_needed(finding: Finding) -> tuple[int, ...]:
    match = re.match(r"(\d+)\.(\d+)", finding.found) if finding.rule == "macos-version" else None
    return tuple(map(int, match.groups())) if match else ()


def _answer(finding: Finding) -> str:
    rule, is_error = finding.rule, finding.severity == "error"
    if finding.waived or UNLISTED in finding.message or (rule, finding.path) == ("archive", ""):
        return ""
    if is_error and "verify.macos" in finding.fix and (needed := _macos_needed(finding)):
        version = ".".join(map(str, needed))
        return f'verify.macos = "{version}" (--macos {version})'
    if "not at hand" in finding.fix:
        return "needs or upstream (--provided-by)"
    if "verify.allow-libraries" in finding.fix:
        return "verify.allow-libraries (--allow-library)"
    named = re.search(r"verify\.(glibc|macos|contents|max-size)", finding.message)
    if is_error and named:
        return f"{named[0]} (--{named[1]})"
    if rule == "gpu" and is_error:
        return "accelerator.<variant>.archs (--archs), or verify.waive"
    return "verify.waive" if is_error and rule != "target" else ""
