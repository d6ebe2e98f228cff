"""What wheel tags and environment markers call Pythons and systems."""

import re
from collections.abc import Iterator

from packaging.tags import Tag, compatible_tags, cpython_tags

from orchestrator.model.target import Python

#: The oldest glibc, musl or macOS that a wheel runs on.
Floor = tuple[int, int]

SYSTEM_NAMES = {"manylinux": "glibc", "musllinux": "musl", "macosx": "macOS"}
LEGACY_MANYLINUX = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}

_VERSIONED = re.compile(r"(manylinux|musllinux|macosx)_(\d{1,3})_(\d{1,3})_(\w+)")
_MARKERS = {
    "linux": {"sys_platform": "linux", "platform_system": "Linux", "os_name": "posix"},
    "macosx": {"sys_platform": "darwin", "platform_system": "Darwin", "os_name": "posix"},
    "win": {"sys_platform": "win32", "platform_system": "Windows", "os_name": "nt"},
}


def split_platform(tag: str) -> tuple[str, Floor, str] | None:
    """The family, floor and processor of a platform tag; None for one without a floor."""
    prefix, _, arch = tag.partition("_")
    if arch and prefix in LEGACY_MANYLINUX:
        return "manylinux", LEGACY_MANYLINUX[prefix], arch
    match = _VERSIONED.fullmatch(tag)
    return (match[1], (int(match[2]), int(match[3])), match[4]) if match else None


def accepted_tags(python: Python, platform: str) -> Iterator[Tag]:
    """Those that an installer takes on one platform tag, best first."""
    version, abi = (3, python.minor), python.tag + "m" * (python.minor < 8)
    yield from cpython_tags(version, [abi], [platform])
    yield from compatible_tags(version, python.interpreter, [platform])


def system_markers(family: str) -> dict[str, str]:
    """The markers that a platform's family decides. Any unknown one is taken for Linux."""
    return _MARKERS.get(family, _MARKERS["linux"])
