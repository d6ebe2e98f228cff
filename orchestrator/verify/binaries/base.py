"""What the ELF, Mach-O and PE readers share.

That is the `Binary` that they return, a bounds-checked view of the file, the reading of symbol
tables, and the search for code from NumPy 1's headers and from -ffast-math.
"""

import re
import struct
import sys
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any, Literal, NamedTuple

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
    """One executable image; a fat Mach-O file has several. `arch` is spelt as in Linux tags.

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
    versions: Mapping[str, Set[str]] = field(default_factory=dict)
    interpreter: str = ""
    exec_stack: bool | None = False
    system: str = ""
    minimum_os: tuple[int, int] | None = None
    imports: frozenset[str] = frozenset()
    exports: frozenset[str] = frozenset()
    device_code: frozenset[DeviceCode] = frozenset()
    #: The symbol versions that it names, and loads without.
    weak_versions: Mapping[str, Set[str]] = field(default_factory=dict)
    #: All strong undefined symbols of an ELF file.
    undefined: Sequence[str] = ()
    #: Strong undefined symbols that name no library or version, so that anything may define them.
    unbound: frozenset[str] = frozenset()
    #: Strong symbols that a Mach-O image takes from the system's libc++.
    of_libcxx: frozenset[str] = frozenset()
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
    #: What shows that it needs a newer processor than its platform's oldest.
    tuning: str = ""
    #: Whether the linker has marked it as needing x86-64-v2 or more.
    declares_isa_level: bool = False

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
        """One numeric column of a table: the value at byte `at` of each of `count` rows.

        A row has `width` bytes, and `kind` is a layout such as `<I`. On many thousand rows this is
        much faster than `table`.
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


#: Names are cut to this length. Two that agree so far count as one, which rejects nothing.
_LONGEST = 400
#: A string table up to this size is read at once.
_SMALL_TABLE = 16 << 20
_LIKE_PYTHONS = re.compile(rb"\0(_?Py[^\0]*)")


class Symbols(NamedTuple):
    """The fields of a `Binary` that come from its symbols."""

    undefined: Sequence[str]
    imports: frozenset[str]
    unbound: frozenset[str]
    exports: frozenset[str]
    defined: Sequence[int]
    of_libcxx: frozenset[str] = frozenset()


class SymbolNames:
    """A binary's table of strings. `prefix` is what the format puts before a name from C."""

    def __init__(self, strings: View, prefix: bytes = b"") -> None:
        self._strings, self._prefix = strings, prefix
        self._table = strings.read(0, strings.size) if strings.size <= _SMALL_TABLE else None

    def read(
        self, undefined: Mapping[int, int], unbound: Iterable[int], defined: Iterator[int]
    ) -> Symbols:
        """Look up names by their offsets. `unbound` are some of the keys of `undefined`."""
        if len(undefined) > limits.UNDEFINED_SYMBOLS:
            raise DamagedError(f"undefined symbols past the limit of {limits.UNDEFINED_SYMBOLS}")
        # The same few hundred names are in every module of a wheel.
        texts = b"\0".join(self._at(undefined.values())).decode("latin-1").split("\0")
        used = dict(zip(undefined, map(sys.intern, texts), strict=False))
        exports: set[str] = set()
        digests = array("q")
        while names := self._at(islice(defined, 4096)):
            digests.extend(map(hash, names))
            found = _LIKE_PYTHONS.findall(b"\0".join([b"", *names]))
            exports.update(name.decode("latin-1") for name in found)
            bounded(len(exports), "Python symbols")
        return Symbols(
            undefined=tuple(used.values()),
            imports=frozenset([n for n in used.values() if n.startswith(("Py", "_Py"))]),
            unbound=frozenset(map(used.__getitem__, unbound)),
            exports=frozenset(exports),
            defined=digests,
        )

    def _at(self, offsets: Iterable[int]) -> list[bytes]:
        if (table := self._table) is None:
            names = [self._strings.peek(at, _LONGEST).partition(b"\0")[0] for at in offsets]
        else:
            names = [table[at : at + _LONGEST].partition(b"\0")[0] for at in offsets]
        return [name.removeprefix(self._prefix) for name in names] if self._prefix else names


def digest(name: str) -> int:
    """The hash under which `Binary.defined` lists a symbol. It is valid only in this process."""
    return hash(name.encode("latin-1"))


_PIECE = 1 << 20
#: `import_array()` and `import_umath()` have these messages in every NumPy.
_C_API = (b"_ARRAY_API is ", b"_UFUNC_API is ")
#: NumPy 2's headers try this module first, and NumPy 1's do not know it.
_NUMPY_2 = b"numpy._core._multiarray_umath"

#: How much of a constructor `flushes_to_zero` looks at.
CONSTRUCTOR_BYTES = 48
#: crtfastmath.o's only function, which sets the bits in MXCSR or FPCR and does nothing else.
_SET_FAST_MATH = {
    "x86_64": re.compile(rb"[^\xc3]{0,12}\x0f\xae.{1,12}\x40\x80\0\0.{0,8}\x0f\xae", re.DOTALL),
    "aarch64": re.compile(rb"(....)?[\0-\x1f]\x20\xa0[\x52\xd2][\0-\x1f]\x44\x1b\xd5", re.DOTALL),
}


def is_for_numpy_1(imports: frozenset[str], constants: Iterable[View]) -> bool:
    """Whether an image loads NumPy's C API as NumPy 1's headers do, which NumPy 2 refuses."""
    if imports.isdisjoint(("PyCapsule_GetPointer", "PyPyCapsule_GetPointer")):
        return False
    found = False
    for view in constants:
        for at in range(0, view.size, _PIECE):
            piece = view.peek(at, _PIECE + len(_NUMPY_2))
            if _NUMPY_2 in piece:
                return False
            found = found or any(message in piece for message in _C_API)
    return found


def flushes_to_zero(arch: str, constructors: Iterable[bytes]) -> bool:
    """Whether any constructor, given by its first bytes, turns on flush-to-zero."""
    return arch in _SET_FAST_MATH and any(map(_SET_FAST_MATH[arch].match, constructors))
