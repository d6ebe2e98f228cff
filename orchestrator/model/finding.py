"""What verification says about a wheel, and what triage says about a failed attempt."""

from collections import defaultdict
from collections.abc import Iterable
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
    "regression",
    "rpath",
    "symbols",
    "signature",
    "alignment",
    "numpy-abi",
    "run-bit",
    "entry-points",
    "top-level",
    "fast-math",
    "processor",
    "secrets",
]
RULES: tuple[Rule, ...] = get_args(Rule)
#: What in a recipe may resolve a finding: a key of `[verify]`, or a wheel that provides symbols.
Setting = Literal["glibc", "macos", "contents", "max-size", "allow-libraries", "provider"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One fault of a wheel, by one rule.

    `path` is the member, or empty for the whole wheel. `message` reads well on its own.
    A waived error is a warning, and `waived` holds the recipe's reason.

    `problem` is what is wrong, without the member. `setting` may resolve it, with `value` if one is
    known. A finding with a `total` stands for those of its rule that were too many to list.
    """

    rule: Rule
    severity: Severity
    path: str
    message: str
    found: str = ""
    expected: str = ""
    fix: str = ""
    waived: str | None = None
    problem: str = ""
    setting: Setting | None = None
    value: str = ""
    total: int = 0


@dataclass(frozen=True, kw_only=True)
class Cause:
    """The findings of one wheel that report the same problem in several members.

    `example` is one of them. `answer` is the recipe's setting that resolves them, followed by the
    flag of `verify` if there is one. It is empty if no setting does.
    """

    example: Finding
    count: int
    answer: str

    @property
    def statement(self) -> str:
        """The rule, the count and the example's message."""
        example = self.example
        times = f"{self.count} times: " if self.count > 1 else ""
        waived = f" Waived: {' '.join(example.waived.split())}" if example.waived else ""
        return f"[{example.rule}] {times}{example.message}{waived}"

    @property
    def advice(self) -> str:
        """The answer as it follows the statement; empty if there is none."""
        return f" Setting: {self.answer}" if self.answer else ""

    @property
    def line(self) -> str:
        """The whole cause in one line."""
        return self.statement + self.advice


def causes(findings: Iterable[Finding]) -> list[Cause]:
    """One wheel's findings by their cause: errors first, and otherwise in their order."""
    groups: defaultdict[tuple[object, ...], list[Finding]] = defaultdict(list)
    for finding in sorted(findings, key=lambda each: each.severity):
        groups[finding.severity, finding.rule, *_sameness(finding)].append(finding)
    counts = {key: len(group) for key, group in groups.items()}
    for key in [key for key, group in groups.items() if group[0].total]:
        others = [other for other in groups if other[:2] == key[:2] and other != key]
        if len(others) == 1:
            counts[others[0]] = groups.pop(key)[0].total
    # Of several macOS versions, the highest answers all.
    examples = {key: max(group, key=_version_needed) for key, group in groups.items()}
    return [Cause(example=e, count=counts[key], answer=_answer(e)) for key, e in examples.items()]


def _sameness(finding: Finding) -> tuple[object, ...]:
    """What findings of one cause share. Each missing library has an answer of its own."""
    missing = finding.setting == "allow-libraries" and finding.severity == "error"
    apart = finding.found if missing or not finding.path else ""
    return finding.problem, apart, finding.setting, finding.waived


def _version_needed(finding: Finding) -> tuple[int, ...]:
    return tuple(map(int, finding.value.split("."))) if finding.value else ()


def _answer(finding: Finding) -> str:
    rule, setting = finding.rule, finding.setting
    if finding.waived or finding.total or (rule, finding.path) == ("archive", ""):
        return ""
    if setting == "provider":
        return "needs or upstream (--provided-by)"
    if setting == "allow-libraries":
        return "verify.allow-libraries (--allow-library)"
    if finding.severity != "error":
        return ""
    if setting and finding.value:
        return f'verify.{setting} = "{finding.value}" (--{setting} {finding.value})'
    if setting:
        return f"verify.{setting} (--{setting})"
    if rule == "gpu":
        return "accelerator.<variant>.archs (--archs), or verify.waive"
    return "" if rule == "target" else f"verify.waive (--waive {rule})"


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
    """The cause of a failure, as read from its log.

    `line` counts from 1, and `cause` is that line; they are 0 and empty if none was found.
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
