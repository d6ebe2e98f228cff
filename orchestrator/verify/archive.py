"""A wheel as a file: its ZIP headers, the content of its members, and the format of RECORD.

The headers are read here, and strictly, because `zipfile` mends or ignores faults that other
installers refuse. Any number of threads may inflate members at once.
"""

import base64
import csv
import io
import os
import struct
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import BinaryIO, NamedTuple

from zlib_ng import zlib_ng

from orchestrator.verify import limits

LOCAL = struct.Struct("<4sHHHIIIIHH")
CENTRAL = struct.Struct("<4sHHHHIIIIHHHHHII")
END = struct.Struct("<4sHHHHIIH")
END64 = struct.Struct("<4sQHHIIQQQQ")
LOCATOR = struct.Struct("<4sIQI")
#: In a 32-bit field: the value is in the ZIP64 field.
IN_ZIP64 = 0xFFFFFFFF
_FARTHEST = 1 << 40
STORED, DEFLATED = 0, 8
ENCRYPTED, HAS_DESCRIPTOR, UTF8 = 0x1, 0x8, 0x800


class ZipError(Exception):
    """A fault in a ZIP archive, with what was found and what was expected."""

    def __init__(self, problem: str, found: object, expected: object) -> None:
        super().__init__(f"{problem}: found {found}, expected {expected}")
        self.problem, self.found, self.expected = problem, str(found), str(expected)


@dataclass(frozen=True, kw_only=True, slots=True)
class ZipEntry:
    """A member as the central directory gives it. `offset` is that of its local header."""

    name: str
    flags: int
    method: int
    modified: int
    crc: int
    compressed_size: int
    size: int
    offset: int
    made_by: int
    attributes: int

    @property
    def is_folder(self) -> bool:
        """Whether it stands for a folder."""
        return self.name.endswith("/")


def read_directory(file: BinaryIO) -> tuple[list[ZipEntry], int]:
    """The members, and the offset at which the directory begins."""
    count, size, start = _read_end(file)
    if count > limits.MEMBERS:
        raise ZipError("has too many members", count, f"at most {limits.MEMBERS}")
    if size > limits.DOCUMENT_BYTES:
        raise ZipError("has too large a directory", size, f"at most {limits.DOCUMENT_BYTES} bytes")
    return list(_entries(_read(file, start, size), count)), start


def locate(file: BinaryIO, entry: ZipEntry) -> tuple[int, int]:
    """The offsets at which a member's data begins and the member ends.

    Raises ZipError if its local header disagrees with the directory.
    """
    header = LOCAL.unpack(_read(file, entry.offset, LOCAL.size))
    magic, _, flags, method, _, crc, compressed_size, size, name_size, extra_size = header
    _agree("has no local header", magic, b"PK\x03\x04")
    tail = _read(file, entry.offset + LOCAL.size, name_size + extra_size)
    disagrees = "has a local header that disagrees with the directory about its"
    _agree(f"{disagrees} name", _name(tail[:name_size], flags), entry.name)
    _agree(f"{disagrees} compression", method, entry.method)
    _agree(f"{disagrees} encryption", flags & ENCRYPTED, entry.flags & ENCRYPTED)
    start = entry.offset + LOCAL.size + len(tail)
    end = start + entry.compressed_size
    size, compressed_size = _widened(tail[name_size:], size, compressed_size)
    for field, local, central in (
        ("CRC", crc, entry.crc),
        ("size", size, entry.size),
        ("compressed size", compressed_size, entry.compressed_size),
    ):
        if local or not flags & HAS_DESCRIPTOR:
            _agree(f"{disagrees} {field}", local, central)
    return start, end + (_descriptor_size(file, entry, end) if flags & HAS_DESCRIPTOR else 0)


def _agree(problem: str, found: object, expected: object) -> None:
    if found != expected:
        raise ZipError(problem, found, expected)


def _read(file: BinaryIO, offset: int, size: int) -> bytes:
    """Exactly `size` bytes at an offset, which may be any number. The caller limits `size`."""
    file.seek(min(offset, _FARTHEST))
    if len(data := file.read(size)) < size:
        length = file.seek(0, os.SEEK_END)
        raise ZipError("is cut short", f"{length} bytes", f"at least {offset + size}")
    return data


def _read_end(file: BinaryIO) -> tuple[int, int, int]:
    length = file.seek(0, os.SEEK_END)
    tail_start = max(0, length - END.size - 0xFFFF)
    tail = _read(file, tail_start, length - tail_start)
    found = tail.rfind(b"PK\x05\x06", 0, max(0, len(tail) - END.size + 4))
    if found < 0:
        raise ZipError("is not a ZIP archive, or is cut short", "no end record", "one")
    _, disk, _, here, count, size, start, comment = END.unpack_from(tail, found)
    end = tail_start + found
    _agree(
        "does not stop at its end record", f"{length} bytes", f"{end + END.size + comment} bytes"
    )
    if disk not in (0, 0xFFFF) or here != count:
        raise ZipError("is split over several disks", f"{here} members here", count)
    if end >= LOCATOR.size and _read(file, end - LOCATOR.size, 4) == b"PK\x06\x07":
        (count, size, start), end = _read_end64(file, end - LOCATOR.size, (count, size, start))
    _agree("has a directory that ends at the wrong offset", start + size, end)
    return count, size, start


def _read_end64(file: BinaryIO, locator: int, narrow: tuple[int, ...]) -> tuple[list[int], int]:
    offset = LOCATOR.unpack(_read(file, locator, LOCATOR.size))[2]
    magic, length, _, _, _, _, here, *wide = END64.unpack(_read(file, offset, END64.size))
    _agree("has no ZIP64 end record where its locator points", magic, b"PK\x06\x06")
    _agree("has a ZIP64 end record that ends at the wrong offset", offset + 12 + length, locator)
    _agree("has a ZIP64 end record with two member counts", here, wide[0])
    for short, long, unset in zip(narrow, wide, (0xFFFF, IN_ZIP64, IN_ZIP64), strict=True):
        if short != unset:
            _agree("has a ZIP64 end record that disagrees with the plain one", long, short)
    return wide, offset


def _entries(directory: bytes, count: int) -> Iterator[ZipEntry]:
    at = 0
    for index in range(count):
        if at + CENTRAL.size > len(directory) or not directory.startswith(b"PK\x01\x02", at):
            raise ZipError("has a damaged directory", f"{index} members", count)
        fields = CENTRAL.unpack_from(directory, at)
        _, made_by, _, flags, method, modified, crc, compressed_size, size = fields[:9]
        name_size, extra_size, comment_size, _, _, attributes, offset = fields[9:]
        extra_at = at + CENTRAL.size + name_size
        extra = directory[extra_at : extra_at + extra_size]
        size, compressed_size, offset = _widened(extra, size, compressed_size, offset)
        yield ZipEntry(
            name=_name(directory[at + CENTRAL.size : extra_at], flags),
            flags=flags,
            method=method,
            modified=modified,
            crc=crc,
            compressed_size=compressed_size,
            size=size,
            offset=offset,
            made_by=made_by,
            attributes=attributes,
        )
        at = extra_at + extra_size + comment_size
    _agree(
        "has a directory that does not match its member count",
        f"{len(directory)} bytes",
        f"{at} bytes",
    )


def _name(raw: bytes, flags: int) -> str:
    try:
        return raw.decode("utf-8" if flags & UTF8 else "cp437")
    except UnicodeDecodeError:
        raise ZipError("has a member name that cannot be read", raw, "UTF-8") from None


def _widened(extra: bytes, *values: int) -> tuple[int, ...]:
    """The header's values, with each that overflowed replaced by the one in the ZIP64 field."""
    if not extra and IN_ZIP64 not in values:
        return values
    fields = [data for kind, data in _extra_fields(extra) if kind == 1]
    if len(fields) > 1:
        raise ZipError("has a repeated ZIP64 field", len(fields), 1)
    field, wanted = b"".join(fields), values.count(IN_ZIP64)
    if len(field) < 8 * wanted:
        raise ZipError("has too short a ZIP64 field", f"{len(field)} bytes", 8 * wanted)
    wide = iter(struct.unpack_from(f"<{wanted}Q", field))
    return tuple(next(wide) if value == IN_ZIP64 else value for value in values)


def _extra_fields(extra: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + 4 <= len(extra):
        kind, size = struct.unpack_from("<HH", extra, at)
        at += 4 + size
        if at > len(extra):
            raise ZipError("has an extra field that overruns", f"{at} bytes", len(extra))
        yield kind, extra[at - size : at]


def _descriptor_size(file: BinaryIO, entry: ZipEntry, offset: int) -> int:
    """The size of the data descriptor that follows a member.

    The signature is optional, and only the values tell whether the sizes are 64 bits wide.
    """
    found = _read(file, offset, 24)
    fits = max(entry.size, entry.compressed_size) <= IN_ZIP64
    for layout in ("<IQQ", "<III")[: 1 + fits]:
        values = struct.pack(layout, entry.crc, entry.compressed_size, entry.size)
        for descriptor in (b"PK\x07\x08" + values, values):
            if found.startswith(descriptor):
                return len(descriptor)
    raise ZipError(
        "has a data descriptor that disagrees with the directory",
        found.hex(),
        "the same CRC and sizes",
    )


#: Pieces of this size stay in the processor's cache, and their memory is used again.
_CHUNK = 1 << 18
#: A larger member is inflated by one thread while another checks and hashes it.
_HUGE = 32 << 20
#: That thread is so many batches ahead, each of so many pieces.
_AHEAD = 4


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
            self.entries, self._starts[only.offset] = [only], locate(file, only)[0]
            return
        self.entries, directory = read_directory(file)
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
                self._starts[entry.offset], end = locate(self._file, entry)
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
        if entry.flags & ENCRYPTED:
            raise ZipError("cannot be read", "encryption", "none")
        if entry.method not in (STORED, DEFLATED):
            raise ZipError(
                "cannot be read", f"compression method {entry.method}", "deflate or none"
            )
        raw, crc, size = self.raw(entry), 0, 0
        deflated = entry.method == DEFLATED and entry.compressed_size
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
        coming = deque(thread.submit(list, islice(chunks, _AHEAD)) for _ in range(_AHEAD))
        while batch := coming.popleft().result():
            coming.append(thread.submit(list, islice(chunks, _AHEAD)))
            yield from batch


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


SIGNATURES = ("RECORD.jws", "RECORD.p7s")


class RecordRow(NamedTuple):
    """One line of RECORD, with each field as it is written."""

    path: str
    hash: str
    size: str

    @property
    def member(self) -> str:
        """The path as the archive spells it. Tools on Windows may write backslashes."""
        return self.path.replace("\\", "/")


def parse_record(data: bytes) -> list[RecordRow]:
    """The lines of a RECORD file. Raises ValueError, saying what was found."""
    reader = csv.reader(io.StringIO(data.decode(), newline=""))
    rows = []
    try:
        for fields in filter(None, reader):
            if len(fields) != 3:
                raise ValueError(f"{len(fields)} fields on line {reader.line_num}")
            rows.append(RecordRow(*fields))
    except csv.Error as problem:
        raise ValueError(f"{problem} on line {reader.line_num}") from None
    return rows


def format_record(rows: Iterable[RecordRow]) -> bytes:
    """The content of a RECORD file with these lines."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def format_hash(algorithm: str, digest: bytes) -> str:
    """A digest as RECORD writes it: `sha256=` and URL-safe base64 without padding."""
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"
