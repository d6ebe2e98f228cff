"""Makes untrusted text safe to print: no escape sequence, forged line or reordered text."""

import re

_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]|[\]_][^\x07\x1b\n]{0,2000}(?:\x07|\x1b\\)|\([A-Z0-9])"
)
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)


def without_escapes(text: str) -> str:
    """The text without whole escape sequences: colours, cursor moves, links and titles."""
    return _ESCAPE.sub("", text) if "\x1b" in text else text


def printable(text: str) -> str:
    """The text without control characters. Tabs and line feeds stay."""
    return _CONTROL.sub("", text)


def blanked(text: str) -> str:
    """The text on one line, with a space for each character that does not print."""
    return "".join(char if char.isprintable() else " " for char in text)


def spelt_out(text: str) -> str:
    """The text on one line, with each character that does not print as Python writes it."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
