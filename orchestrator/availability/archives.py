"""Take the metadata out of a wheel or an sdist without running anything."""

import io
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from packaging.utils import canonicalize_name

from orchestrator.availability.files import RemoteFile
from orchestrator.network.fetch import BadFileError, Body, Fetcher
from orchestrator.network.urls import local_path

_PIECE = 1 << 16
_LARGEST_METADATA = 16 << 20
_LARGEST_SDIST = 64 << 20
_SDIST_MEMBER = re.compile(r"(?:\./)?[^/]+/(?:(PKG-INFO)|(?:\w+/)?[^/]+\.egg-info/(requires\.txt))")
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, NotImplementedError, RuntimeError, ValueError),
)


def wheel_metadata(file: RemoteFile, fetcher: Fetcher) -> bytes:
    """A wheel's METADATA. Raises BadFileError if it is damaged or has none."""
    with _opened(file, fetcher) as stream, zipfile.ZipFile(stream) as wheel:
        for name in wheel.namelist():
            folder = re.fullmatch(r"([^/]+?)-\d[^/]*\.dist-info/METADATA", name)
            if folder and canonicalize_name(folder[1]) == file.project:
                with wheel.open(name) as member:
                    return member.read(_LARGEST_METADATA)
    raise BadFileError(f"{file.url} has no METADATA for {file.project}")


def sdist_metadata(file: RemoteFile, fetcher: Fetcher) -> dict[str, bytes]:
    """An sdist's PKG-INFO and, from older setuptools, its requires.txt, by name."""
    if (file.size or 0) > _LARGEST_SDIST:
        raise BadFileError(f"{file.url} is larger than {_LARGEST_SDIST >> 20} MiB")
    with _opened(file, fetcher) as stream:
        if file.filename.endswith(".zip"):
            with zipfile.ZipFile(stream) as zipped:
                names = filter(None, map(_SDIST_MEMBER.fullmatch, zipped.namelist()))
                return {m[1] or m[2]: zipped.open(m[0]).read(_LARGEST_METADATA) for m in names}
        with tarfile.open(fileobj=stream, mode="r|*") as tar:
            return dict(_tar_members(tar))


def _tar_members(tar: tarfile.TarFile) -> Iterator[tuple[str, bytes]]:
    for member in tar:
        match = _SDIST_MEMBER.fullmatch(member.name) if member.isfile() else None
        if match and (content := tar.extractfile(member)):
            yield match[1] or match[2], content.read(_LARGEST_METADATA)
        if member.offset_data + member.size > 8 * _LARGEST_SDIST:
            return


@contextmanager
def _opened(file: RemoteFile, fetcher: Fetcher) -> Iterator[IO[bytes]]:
    """Open a file of an index: in place, by range requests, or as a last resort downloaded."""
    path = local_path(file.url)
    tail = _tail(file, fetcher) if file.is_wheel and not path else None
    try:
        if tail:
            yield io.BufferedReader(_RangeReader(file.url, tail, fetcher))
        elif path and path.is_file():
            with path.open("rb") as stream:
                yield stream
        else:
            with tempfile.TemporaryDirectory(prefix="nightwheel-") as folder:
                fetcher.save(file.url, copy := Path(folder, "file"))
                with copy.open("rb") as stream:
                    yield stream
    except _DAMAGE as error:
        raise BadFileError(f"{file.url} is damaged: {error}") from None


def _tail(file: RemoteFile, fetcher: Fetcher) -> Body | None:
    """The last piece of a file; None if the server gives no ranges.

    Some servers take only ranges that count from the start, so the size must be known.
    """
    if not file.size and (tail := fetcher.get_range(file.url, f"-{_PIECE}")):
        return tail
    start = max((file.size or 0) - _PIECE, 0)
    return fetcher.get_range(file.url, f"{start}-{(file.size or _PIECE) - 1}")


class _RangeReader(io.RawIOBase):
    """A remote file that is read by range requests."""

    def __init__(self, url: str, first: Body, fetcher: Fetcher) -> None:
        self._url, self._fetcher = url, fetcher
        self._pieces = [first]
        self._size, self._at = first.total, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = max(offset + (0, self._at, self._size)[whence], 0)
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._size:
            return 0
        piece = self._held() or self._fetch(len(buffer))
        data = piece.data[self._at - piece.start :][: len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _held(self) -> Body | None:
        return next((p for p in self._pieces if 0 <= self._at - p.start < len(p.data)), None)

    def _fetch(self, count: int) -> Body:
        end = min(self._at + count + _PIECE, self._size)
        self._pieces += filter(None, [self._fetcher.get_range(self._url, f"{self._at}-{end - 1}")])
        if piece := self._held():
            return piece
        raise BadFileError(f"{self._url} stopped answering range requests")
