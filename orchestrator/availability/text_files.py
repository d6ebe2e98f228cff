"""Read a user's file, however an editor or PowerShell saved it."""

import sys
import tomllib
from pathlib import Path
from typing import Any

from orchestrator.errors import UsageError
from orchestrator.system.files import encoding_of

_LARGEST = 64 << 20


def read_text(path: Path) -> str:
    """`-` is standard input. A byte that is not UTF-8 matters only outside a comment."""
    try:
        with open(
            sys.stdin.fileno() if str(path) == "-" else path, "rb", closefd=str(path) != "-"
        ) as file:
            data = file.read(_LARGEST + 1)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > _LARGEST:
        raise UsageError(f"{path} is larger than {_LARGEST >> 20} MiB")
    text = data.decode(encoding_of(data), errors="replace")
    if "\0" in text:
        raise UsageError(f"{path} is not text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}") from None
