"""Copies of large catalogs on this machine, so that its next run need not fetch them again.

A copy is used only when the server says that the key has the etag of those very bytes.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from orchestrator.store import layout
from orchestrator.system.files import trim_cache, write_privately

_LARGE = 1_000_000
_KEPT_DAYS = 7


def read(location: str, key: str) -> bytes | None:
    """What the key held when this machine last read or wrote it, if that was kept."""
    with suppress(OSError):
        return _path(location, key).read_bytes() if key.startswith(layout.CATALOG) else None
    return None


def keep(location: str, key: str, data: bytes) -> None:
    """Keep the bytes if they are a large catalog's, and remove the copies that are old."""
    if len(data) < _LARGE or not key.startswith(layout.CATALOG):
        return
    path = _path(location, key)
    with suppress(OSError):
        trim_cache(path.parent.glob("*"), _KEPT_DAYS)
        write_privately(path, data)


def _path(location: str, key: str) -> Path:
    name = hashlib.sha256(f"{location}/{key}".encode()).hexdigest()
    return user_cache_path("nightwheel") / "catalogs" / name
