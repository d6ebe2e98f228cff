"""What only cibuildwheel's output tells."""

import re
from pathlib import Path

from packaging.utils import canonicalize_name

#: As `build`, uv and scripts/hook.py list what they installed.
_INSTALLED = re.compile(rb"\s+[-+] ([\w.-]+)==([\w.!+]+)(?: \(from .*\))?\s*")
_TESTS_BEGIN = b"Testing wheel..."


def dependencies(log: Path) -> dict[str, str]:
    """The isolated environment is gone by the time that anything else could look at it."""
    found = {}
    with log.open("rb") as lines:
        for line in iter(lambda: lines.readline(1 << 16), b""):
            if _TESTS_BEGIN in line:
                break
            if match := _INSTALLED.fullmatch(line):
                found[str(canonicalize_name(match[1].decode()))] = match[2].decode()
    return dict(sorted(found.items()))
