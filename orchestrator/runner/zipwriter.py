"""Writes a ZIP archive from members that are already compressed, which `zipfile` cannot."""

import struct
import zlib
from collections.abc import Iterable
from dataclasses import replace
from typing import BinaryIO

from orchestrator.verify import zipformat
from orchestrator.verify.zipformat import CENTRAL, END, END64, IN_ZIP64, LOCAL, LOCATOR, ZipEntry

#: Sizes and offsets from here on go into ZIP64 fields.
ZIP64_FROM = IN_ZIP64
_PLAIN_VERSION, _ZIP64_VERSION = 20, 45


class ZipWriter:
    """Writes a ZIP archive member by member."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._entries: list[ZipEntry] = []

    def copy(self, entry: ZipEntry, stored: Iterable[bytes]) -> None:
        """Add a member from its bytes as another archive stores them."""
        flags = entry.flags & ~zipformat.HAS_DESCRIPTOR | zipformat.UTF8
        entry = replace(entry, flags=flags, offset=self._file.tell())
        name = entry.name.encode()
        (size, compressed_size), extra = _narrowed(entry.size, entry.compressed_size)
        fields = (*_common(entry, extra), compressed_size, size, len(name), len(extra))
        self._file.write(LOCAL.pack(b"PK\x03\x04", *fields) + name + extra)
        self._file.writelines(stored)
        self._entries.append(entry)

    def write(self, entry: ZipEntry, content: bytes) -> None:
        """Add a member with `entry`'s name, date and mode, and new content."""
        stored = zlib.compress(content, wbits=-15)
        entry = replace(entry, method=zipformat.DEFLATED, flags=0, crc=zlib.crc32(content))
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
