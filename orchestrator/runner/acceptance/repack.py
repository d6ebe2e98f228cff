"""Write a wheel again with some members changed, and copy the rest without inflating them."""

import hashlib
import re
import struct
import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO

from orchestrator.verify.archive import (
    CENTRAL,
    DEFLATED,
    END,
    END64,
    HAS_DESCRIPTOR,
    IN_ZIP64,
    LOCAL,
    LOCATOR,
    UTF8,
    Archive,
    RecordRow,
    ZipEntry,
    format_hash,
    format_record,
    parse_record,
)

#: Sizes and offsets from here on go into ZIP64 fields.
ZIP64_FROM = IN_ZIP64
_PLAIN_VERSION, _ZIP64_VERSION = 20, 45
_RECORD = re.compile(r"[^/]+\.dist-info/RECORD")

#: From a member's new name and a way to read it, its new content; None to leave it as it is.
Edit = Callable[[str, Callable[[], bytes]], bytes | None]
#: From a member's name, its new one; None to leave the member out.
Rename = Callable[[str], str | None]


def repack(
    wheel: Path, to: Path, edit: Edit, rename: Rename = lambda name: name, epoch: int | None = None
) -> None:
    """Copy a wheel to `to`, which may be the wheel itself, with its members edited and renamed.

    RECORD follows the changes, but whatever was wrong in it stays wrong, so that verification
    still sees it. With `epoch` all members get that date. Raises ZipError for an unreadable wheel.
    """
    with TemporaryDirectory(dir=to.parent) as scratch:
        whole = Path(scratch, "wheel")
        with wheel.open("rb") as source, whole.open("wb") as sink:
            _rewrite(Archive(source), _ZipWriter(sink, epoch), edit, rename)
        whole.replace(to)


def _rewrite(archive: Archive, writer: "_ZipWriter", edit: Edit, rename: Rename) -> None:
    edited: dict[str, tuple[ZipEntry, RecordRow]] = {}

    def updated(row: RecordRow, name: str) -> RecordRow:
        if name in edited:
            old, new = edited[name]
            algorithm = row.hash.partition("=")[0]
            with suppress(ValueError, TypeError):
                was_right = row.hash == _hash(algorithm, archive.chunks(old))
                if was_right and row.size in ("", str(old.size)):
                    return new
        return row._replace(path=name)

    def record(entry: ZipEntry) -> bytes | None:
        try:
            rows = parse_record(archive.read(entry))
        except ValueError:
            return None
        named = ((row, rename(row.member)) for row in rows)
        return format_record(updated(row, name) for row, name in named if name is not None)

    for entry in sorted(archive.entries, key=_place):
        if (name := rename(entry.name)) is None:
            continue
        is_record = _RECORD.fullmatch(name)
        content = record(entry) if is_record else edit(name, partial(archive.read, entry))
        if content is None:
            writer.copy(replace(entry, name=name), archive.raw(entry))
        else:
            edited[name] = entry, RecordRow(name, _hash("sha256", [content]), str(len(content)))
            writer.write(replace(entry, name=name), content)
    writer.finish()


def _place(entry: ZipEntry) -> tuple[bool, bool, str]:
    """Members go by name, since a backend may take the disk's order. The metadata comes last."""
    return bool(_RECORD.fullmatch(entry.name)), ".dist-info/" in entry.name, entry.name


def _hash(algorithm: str, chunks: Iterable[bytes]) -> str:
    digest = hashlib.new(algorithm)
    for chunk in chunks:
        digest.update(chunk)
    return format_hash(algorithm, digest.digest())


class _ZipWriter:
    """Writes a ZIP archive from members that are already compressed, which `zipfile` cannot."""

    def __init__(self, file: BinaryIO, epoch: int | None) -> None:
        self._file, self._modified = file, epoch and _dos_time(epoch)
        self._entries: list[ZipEntry] = []

    def copy(self, entry: ZipEntry, stored: Iterable[bytes]) -> None:
        """Add a member from its bytes as another archive stores them."""
        flags = entry.flags & ~HAS_DESCRIPTOR | UTF8
        entry = replace(entry, flags=flags, offset=self._file.tell())
        entry = replace(entry, modified=self._modified or entry.modified)
        name = entry.name.encode()
        (size, compressed_size), extra = _narrowed(entry.size, entry.compressed_size)
        fields = (*_common(entry, extra), compressed_size, size, len(name), len(extra))
        self._file.write(LOCAL.pack(b"PK\x03\x04", *fields) + name + extra)
        self._file.writelines(stored)
        self._entries.append(entry)

    def write(self, entry: ZipEntry, content: bytes) -> None:
        """Add a member with `entry`'s name, date and mode, and new content."""
        stored = zlib.compress(content, wbits=-15)
        entry = replace(entry, method=DEFLATED, flags=0, crc=zlib.crc32(content))
        self.copy(replace(entry, size=len(content), compressed_size=len(stored)), [stored])

    def finish(self) -> None:
        """Write the directory that ends the archive."""
        start = self._file.tell()
        self._file.writelines(map(_central_header, self._entries))
        end, count = self._file.tell(), len(self._entries)
        size = end - start
        if count >= 0xFFFF or end >= ZIP64_FROM:
            about = (END64.size - 12, _ZIP64_VERSION, _ZIP64_VERSION, 0, 0)
            self._file.write(END64.pack(b"PK\x06\x06", *about, count, count, size, start))
            self._file.write(LOCATOR.pack(b"PK\x06\x07", 0, end, 1))
            count, size, start = 0xFFFF, IN_ZIP64, IN_ZIP64
        self._file.write(END.pack(b"PK\x05\x06", 0, 0, count, count, size, start, 0))


def _dos_time(epoch: int) -> int:
    year, month, day, hour, minute, second, *_ = time.gmtime(epoch)
    date = min(year - 1980, 127) << 9 | month << 5 | day
    return date << 16 | hour << 11 | minute << 5 | second // 2


def _narrowed(*values: int) -> tuple[tuple[int, ...], bytes]:
    """A header's 32-bit fields and its extra field. If one value needs ZIP64, all use it."""
    if max(values) < ZIP64_FROM:
        return values, b""
    return (IN_ZIP64,) * len(values), struct.pack(f"<HH{len(values)}Q", 1, 8 * len(values), *values)


def _common(entry: ZipEntry, extra: bytes) -> tuple[int, ...]:
    version = _ZIP64_VERSION if extra else _PLAIN_VERSION
    return version, entry.flags, entry.method, entry.modified, entry.crc


def _central_header(entry: ZipEntry) -> bytes:
    name = entry.name.encode()
    (size, compressed_size, offset), extra = _narrowed(
        entry.size, entry.compressed_size, entry.offset
    )
    fields = (entry.made_by, *_common(entry, extra), compressed_size, size, len(name), len(extra))
    return CENTRAL.pack(b"PK\x01\x02", *fields, 0, 0, 0, entry.attributes, offset) + name + extra
