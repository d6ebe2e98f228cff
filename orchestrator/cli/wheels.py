"""What `verify` and `publish` share: finding the wheels named, and printing their findings."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from orchestrator.errors import UsageError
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
