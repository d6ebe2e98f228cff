"""A wheel's findings in the terminal."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from orchestrator.model.finding import Finding, causes
from orchestrator.text.words import counted

#: Causes of one rule and severity.
_MOST_SHOWN = 10


def finding_lines(findings: Iterable[Finding]) -> Iterator[str]:
    """One indented line for each cause."""
    by_rule = groupby(causes(findings), lambda cause: (cause.example.severity, cause.example.rule))
    for (severity, rule), group in by_rule:
        lines = [f"  {severity} {cause.line}" for cause in group]
        yield from lines[:_MOST_SHOWN]
        if more := len(lines[_MOST_SHOWN:]):
            yield f"  {severity} [{rule}] and {counted(more, 'more cause')}, which --json lists"
