"""An open wheel, whose members any number of threads may inflate."""

import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from zlib_ng import zlib_ng

from orchestrator.verify import limits, zipformat
from orchestrator.verify.zipformat import ZipEntry, ZipError

_CHUNK = 1 << 20
#: A larger member is inflated by one thread while another checks and hashes it.
_HUGE = 32 << 20
_CHUNKS_AHEAD = 4


class Archive:
    """A wheel's ZIP archive, open for reading.

    Raises ZipError if the directory is damaged or past a limit.

    `damaged` holds the members whose own headers are wrong; they cannot be read.
    With `only`, an entry of its directory, that member alone is opened.
    """

    def __init__(self, file: BinaryIO, *, only: ZipEntry | None = None) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._starts: dict[int, int] = {}
        self.damaged: dict[ZipEntry, ZipError] = {}
        if only:
            self.entries, self._starts[only.offset] = [only], zipformat.locate(file, only)[0]
            return
        self.entries, directory = zipformat.read_directory(file)
        inflated = sum(entry.size for entry in self.entries)
        if inflated > limits.INFLATED_BYTES:
            most = f"at most {limits.INFLATED_BYTES >> 30} GiB"
            raise ZipError("is too large when inflated", f"{inflated} bytes", most)
        self._locate_all(directory)

    def _locate_all(self, directory: int) -> None:
        """Find where each member's data begins, and note the damaged ones.

        Members must tile the file: an overlap is a bomb, and a gap can hide a member.
        """
        ordered = sorted(self.entries, key=lambda entry: entry.offset)
        offsets = [entry.offset for entry in ordered] + [directory]
        if offsets[0]:
            raise ZipError("has data before its first member", f"{offsets[0]} bytes", "none")
        for entry, following in zip(ordered, offsets[1:], strict=True):
            try:
                self._starts[entry.offset], end = zipformat.locate(self._file, entry)
                if end != following:
                    problem = "overlaps the next member" if end > following else "precedes a gap"
                    raise ZipError(problem, f"its end at offset {end}", following)
            except ZipError as problem:
                self.damaged[entry] = problem

    def raw(self, entry: ZipEntry) -> Iterator[bytes]:
        """A member's bytes as they are stored."""
        if entry in self.damaged:
            raise self.damaged[entry]
        return self.span(self._starts[entry.offset], entry.compressed_size)

    def span(self, start: int, size: int) -> Iterator[bytes]:
        """A range of the archive's own bytes, in pieces."""
        for offset in range(start, start + size, _CHUNK):
            with self._lock:
                self._file.seek(offset)
                chunk = self._file.read(min(_CHUNK, start + size - offset))
            yield chunk

    def chunks(self, entry: ZipEntry) -> Iterator[bytes]:
        """A member's content. Raises ZipError as soon as it is not what the directory says."""
        if entry.flags & zipformat.ENCRYPTED:
            raise ZipError("cannot be read", "encryption", "none")
        if entry.method not in (zipformat.STORED, zipformat.DEFLATED):
            raise ZipError(
                "cannot be read", f"compression method {entry.method}", "deflate or none"
            )
        raw, crc, size = self.raw(entry), 0, 0
        deflated = entry.method == zipformat.DEFLATED and entry.compressed_size
        content = _inflated(raw) if deflated else raw
        for chunk in _ahead(content) if entry.size > _HUGE else content:
            size += len(chunk)
            if size > entry.size:
                raise ZipError(
                    "is larger than its header says", f"over {entry.size} bytes", entry.size
                )
            crc = zlib_ng.crc32(chunk, crc)
            yield chunk
        if size != entry.size:
            raise ZipError("is smaller than its header says", f"{size} bytes", entry.size)
        if crc != entry.crc:
            raise ZipError("has a bad CRC", f"{crc:08x}", f"{entry.crc:08x}")

    def read(self, entry: ZipEntry) -> bytes:
        """A member's whole content. Raises ZipError if it is damaged or too large to hold."""
        if entry.size > limits.DOCUMENT_BYTES:
            most = f"at most {limits.DOCUMENT_BYTES >> 20} MiB"
            raise ZipError("is too large to read", f"{entry.size} bytes", most)
        return b"".join(self.chunks(entry))


def _ahead(chunks: Iterator[bytes]) -> Iterator[bytes]:
    with ThreadPoolExecutor(1) as thread:
        coming = deque(thread.submit(next, chunks, b"") for _ in range(_CHUNKS_AHEAD))
        while chunk := coming.popleft().result():
            coming.append(thread.submit(next, chunks, b""))
            yield chunk


def _inflated(raw: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib_ng.decompressobj(-15)
    try:
        for data in raw:
            while not inflater.eof and (chunk := inflater.decompress(data, _CHUNK)):
                yield chunk
                data = inflater.unconsumed_tail
            if inflater.eof:
                break
    except zlib_ng.error as problem:  # type: ignore[misc]
        raise ZipError("cannot be inflated", problem, "a deflate stream") from None
    if not inflater.eof or inflater.unused_data or next(raw, None):
        raise ZipError("cannot be inflated", "a stream of another length", "its compressed size")
