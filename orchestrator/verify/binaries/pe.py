"""Read PE, the format of Windows."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from orchestrator.verify.binaries import device
from orchestrator.verify.binaries.base import Binary, DamagedError, View, bounded, is_for_numpy_1

MAGIC = b"MZ"

_MACHINES = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "aarch64", 0x1C4: "armv7l"}
_IMPORTS, _DELAYED_IMPORTS, _CLR = 1, 13, 14
_DLL, _EXECUTE = 0x2000, 0x20000000
_IL_ONLY, _NEEDS_32_BITS, _PREFERS_32_BITS = 0x1, 0x2, 0x20000
#: ARM64EC code runs only on ARM, although its header says x86_64.
_ARM64EC_SECTIONS = {".a64xrm", ".hexpthk"}
_PYTHON_DLL = re.compile(r"(python\d+t?(_d)?|libpypy[\d.]*-c)\.dll", re.IGNORECASE)


class _Section(NamedTuple):
    name: str
    address: int
    flags: int
    content: View


def read(view: View) -> list[Binary]:
    """The native image in a PE file.

    Nothing for text that begins with MZ, a .NET assembly for any processor, or resources.
    """
    header = view.unpack("<I", 60)[0] if view.size >= 64 else view.size
    if header > view.size or view.peek(header, 4) != b"PE\0\0":
        return []
    image = _Image(view, header)
    return [image.binary()] if image.is_native() else []


class _Image:
    """One PE image, with its sections and the addresses of its tables."""

    def __init__(self, view: View, header: int) -> None:
        self.machine, count, optional_size, self.flags = view.unpack("<4xHH12xHH", header)
        optional = view.part(header + 24, optional_size)
        self.wide = optional.unpack("<H", 0) == (0x20B,)
        folders = optional.rest(108 if self.wide else 92)
        rows = folders.table("<I4x", 4, min(16, folders.unpack("<I", 0)[0]))
        self.folders = {index: address for index, (address,) in enumerate(rows) if address}
        rows = view.table("<8s4I12xI", header + 24 + optional_size, bounded(count, "sections"))
        self.sections = [
            _Section(
                name.rstrip(b"\0").decode("latin-1"),
                address,
                flags,
                view.part(offset if size else 0, min(size, used or size)),
            )
            for name, used, address, size, offset, flags in rows
        ]

    def is_native(self) -> bool:
        if _CLR in self.folders and self.machine == 0x14C:
            (flags,) = self._at(self.folders[_CLR]).unpack("<16xI", 0)
            return not flags & _IL_ONLY or flags & (_NEEDS_32_BITS | _PREFERS_32_BITS) == 2
        return any(section.flags & _EXECUTE for section in self.sections)

    def binary(self) -> Binary:
        arch = _MACHINES.get(self.machine, f"PE machine {self.machine:#x}")
        if _ARM64EC_SECTIONS & {section.name for section in self.sections}:
            arch = "aarch64"
        imports = {
            self._name(name): names or addresses
            for names, name, addresses in self._descriptors(_IMPORTS, "<I8xII", 20)
        }
        delayed = self._descriptors(_DELAYED_IMPORTS, "<II8xI12x", 32)
        # Without the first flag the addresses are absolute, as Visual C++ 6 wrote them.
        optional = {self._name(name): names for flags, name, names in delayed if flags & 1}
        tables = [at for name, at in (imports | optional).items() if _PYTHON_DLL.fullmatch(name)]
        taken = frozenset(name for table in tables[:8] for name in self._functions(table))
        constants = (each.content for each in self.sections[:100] if each.name == ".rdata")
        return Binary(
            format="PE",
            arch=arch,
            role="library" if self.flags & _DLL else "program",
            needed=tuple(imports),
            optional=tuple(optional),
            imports=taken,
            for_numpy_1=is_for_numpy_1(taken, constants),
            device_code=device.in_sections((each.name, each.content) for each in self.sections),
        )

    def _at(self, address: int) -> View:
        for section in self.sections[:100]:
            if 0 <= address - section.address < section.content.size:
                return section.content.rest(address - section.address)
        raise DamagedError(f"a table at address {address:#x}, which no section holds")

    def _name(self, address: int) -> str:
        return self._at(address).text(0)[:260]

    def _descriptors(self, folder: int, layout: str, size: int) -> Iterator[tuple[int, ...]]:
        """The rows of an import table. Each has the DLL's name second; an empty one ends it."""
        if folder in self.folders:
            table = self._at(self.folders[folder])
            for index in range(table.size // size):
                row = table.unpack(layout, bounded(index, "imported libraries") * size)
                if not row[1]:
                    return
                yield row

    def _functions(self, address: int) -> Iterator[str]:
        table, size = self._at(address), 8 if self.wide else 4
        for index in itertools.count():
            value = int.from_bytes(table.read(bounded(index, "imports") * size, size), "little")
            if not value:
                return
            if not value >> (8 * size - 1):  # not by ordinal
                yield self._name(value + 2)
