"""The wheels that a command's arguments name."""

from collections.abc import Iterable
from pathlib import Path

from orchestrator.errors import UsageError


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
