"""The cache on disk, for index pages and whatever else is slow to find out again."""

import hashlib
import os
import struct
import zlib
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import platformdirs

from orchestrator.system.files import trim_cache, write_privately

_TRIMMED = "the day on which old files were last removed"
#: The checksum, and the size of the note.
_HEAD = struct.Struct("<IH")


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
        found = self.get_noted(key)
        return found[0] if found else None

    def get_noted(self, key: str) -> tuple[bytes, bytes] | None:
        """A value and its note. They are read apart, so that a large value is never copied."""
        try:
            with self._path(key).open("rb", buffering=0) as file:
                checksum, size = _HEAD.unpack(file.read(_HEAD.size))
                note, value = file.read(size), file.readall()
        except (OSError, struct.error):
            return None
        return (value, note) if checksum == zlib.crc32(value, zlib.crc32(note)) else None

    def set(self, key: str, value: bytes, note: bytes = b"") -> None:
        """Keep a value and a short note on it, which only this user can read."""
        with suppress(OSError, struct.error):
            head = _HEAD.pack(zlib.crc32(value, zlib.crc32(note)), len(note))
            write_privately(self._path(key), head, note, value)

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha224(key.encode(errors="replace")).hexdigest()
