"""A failure's signature: the same on every target, machine and night that has its cause."""

import hashlib
import re

from orchestrator.model.diagnosis import FailureKind
from orchestrator.triage.lines import with_plain_quotes

_PLATFORM = r"(?:(?:many|musl)?linux|macosx|win32|win_|win-|darwin)"
_MACHINE = r"(?:x86[_-]64|aarch64|arm64|amd64|i686|ppc64le|s390x|armv7l|riscv64|universal2)"
_LEAVE_OUT = [
    # What compilers append: MSBuild's project, the warning's flag, a guess
    r"\s\[[^\[\]]+\.vcxproj\]$|\s\[-W[^\]]+\]$|; did you mean .*",
    # Scheme, host and folders of a URL; then the folders of a path, with spaces on Windows
    r"\b[a-z][a-z+]{1,12}://[^\s/'\"`]*",
    r"\b[A-Za-z]:\\(?:[^\\:'\"`]{0,80}\\)*",
    r"(?<![^\s'\"`(\[<=,:])[^\s'\"`()\[\]<>=,:]*[/\\]",
    # Temporary names, identifiers and addresses
    r"\btmp[a-z0-9_]{8}\b|\.tmp\w{6}\b|\btmp\.\w{6,}|\btmpxft_[\w-]+|\bcmTC_\w+",
    r"\b(?:pip-[a-z-]+|build-env|build-via-sdist|cibw-run|mesonpy|nightwheel)-\w{8}\b",
    r"\bcc\w{6}(?=\.(?:ltrans\d*\.)*(?:ltrans\.)?[os]\b)",
    r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b0x[0-9a-fA-F]+\b",
    r"\b(?=[a-f]*\d)[0-9a-f]{7,}\b",
    # Dates and times
    r"\b\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*Z?)?",
    r"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? [\w ]{5,11} \d\d:\d\d:\d\d(?: [A-Z]{3,4})?",
    # Pythons, platforms and variants, and what they make of a file's name
    r"(?<![a-zA-Z])(?:[Cc]?[Pp]ython|cp|pypy|pp|py)[ -]?3[\d.]*t?(?![a-zA-Z])",
    rf"\b{_PLATFORM}[\w.-]*?{_MACHINE}|\b{_MACHINE}(?:-\w+){{0,3}}|\b(?:win32|darwin)\b",
    r"(?<![a-zA-Z_])(?:cu\d{2,3}|rocm[\d.]+)\b|\+(?:cpu|xpu)\b",
    r"\.(?:so|pyd|dylib|dll|exe|obj|o)\b",
    # Versions, line numbers, sizes and durations, but not the digits in a name
    r"(?<!\w)v?\d[\d.]*(?:(?:a|b|rc|dev|post)[\d.]*)*(?:\s?(?:[kKMG]i?B|ms|[smh]))?\b",
]
_PATTERNS = [re.compile(pattern) for pattern in _LEAVE_OUT]
#: The folders in `cub/version.h` are part of a header's name.
_HEADER = re.compile(r"[\w-]+(?:/[\w-]+)+\.(?:h|hh|hpp|cuh)")
_WORD = re.compile(r"\w+|(?<=')[^\w\s']{1,2}(?=')")


def signature(kind: FailureKind, *texts: str) -> str:
    """A short name for a cause, made from its kind and the texts that identify it.

    Like `compile-5d41402abc4b`; safe in a file name, a URL and a page.
    """
    digest = hashlib.sha256("\n".join(texts).encode(errors="replace"))
    return f"{kind}-{digest.hexdigest()[:12]}"


def essence(text: str) -> str:
    """The words of a message that do not depend on where and when it was printed."""
    text = text.replace("/", " ") if _HEADER.fullmatch(text) else with_plain_quotes(text)
    for pattern in _PATTERNS:
        text = pattern.sub(" ", text)
    return " ".join(_WORD.findall(text))
