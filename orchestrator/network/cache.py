"""The cache on disk, for index pages and what else is dear to learn again."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs
from cachecontrol.caches.file_cache import FileCache


class DiskCache(FileCache):
    """Bytes by key, in files that are named by its hash. A full disk costs only speed."""

    def __init__(self) -> None:
        named = os.environ.get("NIGHTWHEEL_CACHE_DIR")
        super().__init__(Path(named or platformdirs.user_cache_dir("nightwheel")) / "check")

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            return super().get(key)
        return None

    def set(self, key: str, value: bytes, expires: object = None) -> None:
        with suppress(OSError):
            super().set(key, value)

    def delete(self, key: str) -> None:
        with suppress(OSError):
            super().delete(key)
