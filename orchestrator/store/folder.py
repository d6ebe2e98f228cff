"""A store in a folder: every write is a temporary file, renamed under a lock."""

import hashlib
import io
import os
import shutil
import stat
import sys
import uuid
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import BinaryIO

from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_random

from orchestrator.errors import UsageError
from orchestrator.store import layout
from orchestrator.store.base import (
    ABSENT,
    Blob,
    ConflictError,
    Entry,
    MissingKeyError,
    Store,
    StoreError,
    Unfinished,
    is_key,
)
from orchestrator.system.files import RangedFile
from orchestrator.system.paths import long_path

_WORK = f"{layout.STATE}.work/"
_LOCKS = 64
_LOCK_SECONDS = 60
_PIECE = 1 << 20
# A temporary file that grew more lately than this has a living writer.
_IDLE = timedelta(hours=1)
# Windows refuses to open or replace a file for as long as another process has it open.
_BUSY = (PermissionError,) if sys.platform == "win32" else ()
#: How much a reader takes at once there, before it closes the file again.
_READ_AHEAD = 32 << 20


def _again_on(*errors: type[OSError]) -> Retrying:
    return Retrying(
        retry=retry_if_exception_type(errors),
        wait=wait_random(0, 0.02),
        stop=stop_after_delay(5),
        reraise=True,
    )


class FolderStore(Store):
    """A store in a folder, which uses file locks for conditional writes."""

    def __init__(self, root: Path) -> None:
        self.location = str(root.resolve())
        self._root = long_path(Path(self.location))

    def get(self, key: str) -> Blob | None:
        with self._trying("read", key):
            if not (file := _open_file(self._path(key))):
                return None
            with file:
                data = file.read()
        return Blob(data, _etag(data))

    def put(self, key: str, data: bytes, *, expect: str | None = None) -> str:
        self._write(key, lambda file: file.write(data), expect)
        return _etag(data)

    def stat(self, key: str) -> Entry | None:
        with self._trying("read", key), suppress(FileNotFoundError, NotADirectoryError):
            found = self._path(key).stat()
            return _entry(key, found) if stat.S_ISREG(found.st_mode) else None
        return None

    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        with self._trying("read", key), self._open(key) as file:
            file.seek(start)
            while piece := file.read(_PIECE):
                yield piece

    def upload(self, key: str, file: Path) -> None:
        with file.open("rb") as source:
            self._write(key, lambda target: shutil.copyfileobj(source, target, _PIECE))

    def download(self, key: str, file: Path) -> None:
        with self._trying("download", key), self._open(key) as source, file.open("wb") as target:
            shutil.copyfileobj(source, target, _PIECE)

    def copy(self, source: str, key: str) -> None:
        with self._trying("read", source), self._open(source) as file:
            self._write(key, lambda target: shutil.copyfileobj(file, target, _PIECE))

    def list(self, prefix: str) -> Iterator[Entry]:
        with self._trying("list", prefix):
            yield from self._walk(prefix)

    def children(self, prefix: str) -> dict[str, str]:
        found = {}
        with self._trying("list", prefix):
            for item in self._scan(prefix):
                with suppress(FileNotFoundError):
                    stamp = "" if item.is_dir() else _stamp(Path(item).stat())
                    found[prefix + item.name + "/" * item.is_dir()] = stamp
        return found

    def delete(self, key: str) -> None:
        if self.stat(key) is None:
            return
        path = self._path(key)
        with self._trying("delete", key), self._lock(key):
            _remove(path)
        with suppress(OSError):
            for folder in path.parents[: key.count("/")]:
                folder.rmdir()

    def unfinished(self) -> Iterator[Unfinished]:
        for entry in self.list(f"{_WORK}partial/"):
            if datetime.now(UTC) - entry.modified > _IDLE:
                yield Unfinished(key=entry.key, id=entry.stamp, started=entry.modified)

    def _path(self, key: str) -> Path:
        if not is_key(key):
            raise UsageError(f"{key!r} cannot be a key of a store")
        return self._root / key

    def _open(self, key: str) -> BinaryIO:
        """Open a file for a reader that may take its time."""
        path, missing = self._path(key), f"{key} is not in the store {self.location}"
        if not (file := _open_file(path)):
            raise MissingKeyError(missing)
        if not _BUSY:
            return file
        with file:
            version = os.fstat(file.fileno())
        read_at = partial(_read_briefly, path, version, missing)
        return io.BufferedReader(RangedFile(version.st_size, read_at), _READ_AHEAD)

    def _scan(self, prefix: str) -> Sequence[os.DirEntry[str]]:
        folder = self._path(prefix) if prefix else self._root
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as scan:
            items = (item for item in scan if f"{prefix}{item.name}/" != _WORK)
            return sorted(items, key=lambda item: item.name + "/" * item.is_dir())
        return ()

    def _walk(self, prefix: str) -> Iterator[Entry]:
        for item in self._scan(prefix):
            key = prefix + item.name
            if not item.is_dir():
                with suppress(FileNotFoundError, NotADirectoryError):
                    yield _entry(key, Path(item).stat())
            elif is_key(key):
                yield from self._walk(f"{key}/")

    def _write(
        self, key: str, fill: Callable[[BinaryIO], object], expect: str | None = None
    ) -> None:
        path = self._path(key)
        if key.endswith("/"):
            raise UsageError(f"{key!r} cannot be a key of a folder store")
        with self._trying("write", key), self._partial() as partial:
            with partial.open("xb") as file:
                fill(file)
                file.flush()
                os.fsync(file.fileno())
            with self._lock(key):
                if expect is not None and expect != self._current_etag(key):
                    raise ConflictError(f"{key} was changed by another writer")
                _move(partial, path)

    def _current_etag(self, key: str) -> str:
        blob = self.get(key)
        return blob.etag if blob else ABSENT

    @contextmanager
    def _partial(self) -> Iterator[Path]:
        path = self._root / _WORK / "partial" / uuid.uuid4().hex
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield path
        finally:
            path.unlink(missing_ok=True)

    def _lock(self, key: str) -> AbstractContextManager[object]:
        """Hold the lock that guards the writes to a key.

        The system frees it when its holder dies. Keys share locks, so that these stay few.
        """
        from filelock import FileLock

        path = self._root / _WORK / "locks" / str(zlib.crc32(key.encode()) % _LOCKS)
        return FileLock(path).acquire(timeout=_LOCK_SECONDS, poll_interval=0.002)

    @contextmanager
    def _trying(self, verb: str, key: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"cannot {verb} {key} in the store {self.location}: {error.strerror or error}"
            ) from error


def _read_briefly(
    path: Path, version: os.stat_result, missing: str, offset: int, count: int
) -> bytes:
    """Read part of a file and close it again, so that a slow reader holds up no writer.

    It never mixes two versions: if the file was replaced, the read fails.
    """
    if not (file := _open_file(path)):
        raise MissingKeyError(missing)
    with file:
        if _stamp(os.fstat(file.fileno())) != _stamp(version):
            raise OSError("it was replaced while it was being read")
        file.seek(offset)
        return file.read(count)


@_again_on(*_BUSY).wraps
def _open_file(path: Path) -> io.BufferedReader | None:
    with suppress(FileNotFoundError, NotADirectoryError):
        return None if path.is_dir() else path.open("rb")
    return None


# A deletion elsewhere may take the folder away, while it is empty, between the two steps.
@_again_on(FileNotFoundError, *_BUSY).wraps
def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)


@_again_on(*_BUSY).wraps
def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)


def _etag(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _entry(key: str, found: os.stat_result) -> Entry:
    return Entry(
        key=key,
        size=found.st_size,
        modified=datetime.fromtimestamp(found.st_mtime, UTC),
        stamp=_stamp(found),
    )


def _stamp(found: os.stat_result) -> str:
    return f"{found.st_mtime_ns}-{found.st_ino}-{found.st_size}"
