"""What `verify` and `publish` share: finding the wheels named, waivers, and printing findings."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.cli.options import repeated
from orchestrator.errors import UsageError, choice_hint, parsed
from orchestrator.model.finding import RULES, Finding, Rule, causes
from orchestrator.text.words import counted

if TYPE_CHECKING:
    from orchestrator.model.settings import Waiver

#: Causes of one rule and severity.
_MOST_SHOWN = 10

ALLOW_LIBRARY = repeated("--allow-library GLOB", "A library that users provide.")
WAIVE = repeated("--waive RULE[:GLOB]", "Count this rule's errors as warnings.")


def rule_named(text: str) -> Rule:
    """The rule of that name. Raises ValueError."""
    if text not in RULES:
        raise ValueError(f"'{text}' is not a rule{choice_hint(text, RULES)}")
    return text


def waivers(texts: list[str]) -> tuple[Waiver, ...]:
    """The waivers that `--waive` gives."""
    if not texts:
        return ()
    from orchestrator.model.settings import Waiver

    return tuple(
        Waiver(rule=parsed("--waive", rule_named, rule.strip()), path=glob or "*", reason="--waive")
        for rule, _, glob in (text.partition(":") for text in texts)
    )


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    """One indented line for each cause."""
    by_rule = groupby(causes(findings), lambda cause: (cause.example.severity, cause.example.rule))
    for (severity, rule), group in by_rule:
        lines = [f"  {severity} {cause.line}" for cause in group]
        yield from lines[:_MOST_SHOWN]
        if more := len(lines[_MOST_SHOWN:]):
            yield f"  {severity} [{rule}] and {counted(more, 'more cause')}, which --json lists"


def wheels_at(paths: Iterable[Path], *, at_any_depth: bool = False) -> list[Path]:
    """The wheel files that paths name.

    Each path is a file, a folder or a glob. A wheel that is named twice comes once.
    """
    pattern = "**/*.whl" if at_any_depth else "*.whl"
    return list(dict.fromkeys(wheel for path in paths for wheel in _matching(path, pattern)))


def _matching(path: Path, pattern: str) -> list[Path]:
    if path.is_file():
        return [path]
    # Windows shells leave `dist/*.whl` as it is.
    found = path.glob(pattern) if path.is_dir() else path.parent.glob(path.name)
    if wheels := sorted(filter(Path.is_file, found)):
        return wheels
    raise UsageError(f"{path} holds no wheels" if path.is_dir() else f"{path}: no such file")
