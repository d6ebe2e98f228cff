"""What the rules know of a binary, and the bounded view through which it is read."""

import struct
import sys
from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any, Literal

from orchestrator.model.accelerator import Toolkit
from orchestrator.verify import limits

Format = Literal["ELF", "Mach-O", "PE", "GPU"]
Role = Literal["library", "program", "object"]

_LONGEST_NAME = 1 << 16


class DamagedError(Exception):
    """A binary cannot be read. The message says what was found."""


@dataclass(frozen=True, order=True)
class DeviceCode:
    """Code for one GPU. `name` is spelt as in a recipe; `ptx` code is not native."""

    toolkit: Toolkit
    name: str
    ptx: bool = False
    features: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "PTX " * self.ptx + ":".join((self.name, *self.features))


@dataclass(frozen=True, kw_only=True)
class Binary:
    """One image; a fat Mach-O file has several. `arch` is spelt as in Linux tags.

    `optional` libraries are weak or loaded on first use. `versions` are the symbol versions needed
    of each library. `imports` and `exports` are only the symbols that begin like Python's.
    `exec_stack` is None where an ELF file does not say.
    """

    format: Format
    arch: str
    role: Role = "object"
    own_name: str = ""
    needed: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    rpaths: tuple[str, ...] = ()
    versions: Mapping[str, frozenset[str]] = field(default_factory=dict)
    interpreter: str = ""
    exec_stack: bool | None = False
    system: str = ""
    minimum_os: tuple[int, int] | None = None
    imports: frozenset[str] = frozenset()
    exports: frozenset[str] = frozenset()
    device_code: frozenset[DeviceCode] = frozenset()
    #: Strong undefined symbols that name no library or version, so that anything may define them.
    unbound: frozenset[str] = frozenset()
    #: The digests of all symbols that it defines.
    defined: Sequence[int] = ()
    #: Whether its search path is ELF's older RPATH, which also serves the libraries that it loads.
    passes_rpaths_on: bool = False
    #: The largest page at which its ELF segments can be mapped, and the least that one declares.
    largest_page: int = 0
    declared_page: int = 0
    #: What is wrong with the code signature of a Mach-O image for arm64.
    signature_fault: str = ""
    for_numpy_1: bool = False
    flushes_to_zero: bool = False

    @property
    def is_module(self) -> bool:
        """Whether it is an ELF or Mach-O extension module, going by its entry point."""
        entries = ("PyInit_", "PyInitU_", "PyModExport_", "PyModExportU_")
        return self.role == "library" and any(name.startswith(entries) for name in self.exports)


@dataclass(slots=True)
class View:
    """A range of a file. Reading outside it raises DamagedError."""

    file: IO[bytes]
    start: int
    size: int

    def _require(self, offset: int, size: int) -> None:
        if offset < 0 or size < 0 or offset + size > self.size:
            raise DamagedError(f"a reference to bytes {offset} to {offset + size} of {self.size}")

    def part(self, offset: int, size: int) -> "View":
        """The range of `size` bytes at an offset."""
        self._require(offset, size)
        return View(self.file, self.start + offset, size)

    def rest(self, offset: int) -> "View":
        """The range from an offset to the end."""
        return self.part(offset, max(0, self.size - offset))

    def read(self, offset: int, size: int) -> bytes:
        """Exactly `size` bytes at an offset."""
        self._require(offset, size)
        if size > limits.TABLE_BYTES:
            raise DamagedError(f"a table of {size} bytes, past the limit of {limits.TABLE_BYTES}")
        self.file.seek(self.start + offset)
        return self.file.read(size)

    def peek(self, offset: int, size: int) -> bytes:
        """Up to `size` bytes at an offset: fewer near the end."""
        return self.read(offset, min(size, max(0, self.size - offset)))

    def unpack(self, layout: str, offset: int) -> tuple[Any, ...]:
        """The values at an offset, in a layout of the `struct` module."""
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout)))

    def table(self, layout: str, offset: int, count: int) -> Iterator[tuple[Any, ...]]:
        """The `count` rows that begin at an offset, each in the same layout."""
        size = struct.calcsize(layout)
        self._require(offset, size * count)
        if size * count > limits.TABLE_BYTES:
            raise DamagedError(f"a table of {count} entries, past the limit")
        for first in range(0, count, 4096):
            rows = min(4096, count - first)
            yield from struct.iter_unpack(layout, self.read(offset + first * size, rows * size))

    def column(self, kind: str, offset: int, count: int, width: int, at: int) -> "array[int]":
        """Of `count` rows of `width` bytes, the number at byte `at` of each; `kind` is like `<I`.

        For tables of many thousand rows, which `table` would take apart one by one.
        """
        self._require(offset, width * count)
        if width * count > limits.TABLE_BYTES:
            raise DamagedError(f"a table of {count} entries, past the limit")
        found = array(kind[1])
        for first in range(0, count, 1 << 16):
            rows = array(
                kind[1], self.read(offset + first * width, min(1 << 16, count - first) * width)
            )
            found += rows[at // rows.itemsize :: width // rows.itemsize]
        if (kind[0] == "<") != (sys.byteorder == "little"):
            found.byteswap()
        return found

    def text(self, offset: int) -> str:
        """The string at an offset, up to its NUL."""
        for most in (128, _LONGEST_NAME):
            name, end, _ = self.peek(offset, most).partition(b"\0")
            if end:
                return name.decode(errors="backslashreplace")
        raise DamagedError(f"a name without an end at byte {self.start + offset}")


def bounded(count: int, what: str) -> int:
    """A count that a binary gives. Raises DamagedError if it is past the limit."""
    if count > limits.LIST_ENTRIES:
        raise DamagedError(f"{count} {what}, past the limit of {limits.LIST_ENTRIES}")
    return count
