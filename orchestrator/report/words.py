"""Small phrases, and the cleaning of text that came from a build."""

import re
from collections.abc import Sequence

from orchestrator.environment import credentials, without_credentials
from orchestrator.process import Masker

_CONTROL = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(items: Sequence[object], most: int) -> str:
    """`a, b and 3 more`."""
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + rest


def size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


class Cleaner:
    """Takes out credentials, and characters that would steer a terminal or reorder a line.

    The runner has masked the recipe's secrets; this covers text that was written elsewhere.
    """

    def __init__(self) -> None:
        self._masker = Masker(credentials())

    def __call__(self, text: str) -> str:
        return text and self._masker.mask_text(without_credentials(_CONTROL.sub("", text)))
