"""The cache on disk, for index pages and whatever else is slow to find out again."""

import hashlib
import os
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import platformdirs

from orchestrator.system.files import trim_cache, write_privately

_TRIMMED = "the day on which old files were last removed"


class DiskCache:
    """Bytes by key, in files that are named by its hash.

    A full disk or a damaged file costs only speed. What was written over 30 days ago is dropped.
    """

    def __init__(self) -> None:
        named = os.environ.get("NIGHTWHEEL_CACHE_DIR")
        self._folder = Path(named or platformdirs.user_cache_dir("nightwheel")) / "check"
        # Looking at every file takes time, so that is done once a day.
        if self.get(_TRIMMED) != (today := str(datetime.now(UTC).date()).encode()):
            trim_cache(self._folder.glob("*"), days=30)
            self.set(_TRIMMED, today)

    def get(self, key: str) -> bytes | None:
        """What was kept under a key; None if nothing was, or if it is damaged."""
        try:
            with self._path(key).open("rb", buffering=0) as file:
                checksum, value = file.read(4), file.readall()
        except OSError:
            return None
        return value if checksum == _checksum(value) else None

    def set(self, key: str, value: bytes) -> None:
        """Keep a value, which only this user can read."""
        with suppress(OSError):
            write_privately(self._path(key), _checksum(value), value)

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha224(key.encode(errors="replace")).hexdigest()


def _checksum(value: bytes) -> bytes:
    return zlib.crc32(value).to_bytes(4)
