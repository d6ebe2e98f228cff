"""Read ELF, the format of Linux.

What the loader uses comes from the segments, since sections may be stripped.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, compress, islice
from operator import not_
from typing import NamedTuple

from orchestrator.verify import limits
from orchestrator.verify.binaries import device, processor
from orchestrator.verify.binaries.base import (
    CONSTRUCTOR_BYTES,
    Binary,
    DamagedError,
    Role,
    SymbolNames,
    Symbols,
    View,
    bounded,
    flushes_to_zero,
    is_for_numpy_1,
)

MAGIC = b"\x7fELF"

_ARCHS = {  # by machine, 64 bits, little-endian
    (3, False, True): "i686",
    (62, True, True): "x86_64",
    (183, True, True): "aarch64",
    (40, False, True): "armv7l",
    (21, True, True): "ppc64le",
    (21, True, False): "ppc64",
    (22, True, False): "s390x",
    (243, True, True): "riscv64",
    (258, True, True): "loongarch64",
}
_EM_CUDA, _EM_AMDGPU = 190, 224
#: Hexagon, Intel's GPUs and BPF: a driver or the kernel loads these, on any host.
_EM_OTHER_DEVICES = (164, 205, 247)
_ET_EXEC, _ET_DYN = 2, 3
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PT_GNU_STACK = 1, 2, 3, 0x6474E551
_DT_NEEDED, _DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ = 1, 4, 5, 6, 10
_DT_SONAME, _DT_RPATH, _DT_RUNPATH = 14, 15, 29
_DT_GNU_HASH, _DT_FLAGS_1, _DT_VERNEED = 0x6FFFFEF5, 0x6FFFFFFB, 0x6FFFFFFE
_DT_VERSYM, _DT_INIT_ARRAY, _DT_INIT_ARRAYSZ = 0x6FFFFFF0, 25, 27
_DT_RELA, _DT_RELASZ, _DT_REL, _DT_RELSZ, _DT_JMPREL, _DT_PLTRELSZ = 7, 8, 17, 18, 23, 2
_DT_PLTREL, _DT_RELACOUNT, _DT_RELCOUNT = 20, 0x6FFFFFF9, 0x6FFFFFFA
_SHT_NOBITS, _SHT_DYNSYM = 8, 11
_PF_X, _DF_1_PIE, _VER_FLG_WEAK, _STB_GLOBAL = 1, 0x8000000, 2, 1
_OS_ABIS = {2: "NetBSD", 6: "Solaris", 9: "FreeBSD", 12: "OpenBSD"}

_Versions = dict[str, set[str]]


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int
    alignment: int


def read(view: View) -> list[Binary]:
    """The one image in an ELF file. Raises DamagedError."""
    return [_Elf(view).binary()]


class _Elf:
    """One ELF file, whose tables are read as they are needed."""

    def __init__(self, view: View) -> None:
        self.view = view
        bits, order, self.os_abi, self.abi_version = view.unpack("4xBBxBB", 0)
        if bits not in (1, 2) or order not in (1, 2):
            raise DamagedError(f"class {bits} and byte order {order}")
        self.wide, self.order = bits == 2, "<>"[order - 1]
        header = view.unpack(self.layout("HH4xWWWI4xH2xHH"), 16)
        self.type, self.machine, _, self.segments_at, self.sections_at, self.flags = header[:6]
        self.segment_count, self.section_count, self.names_index = header[6:]

    def layout(self, fields: str) -> str:
        return self.order + fields.replace("W", "Q" if self.wide else "I")

    def binary(self) -> Binary:
        if self.machine in (_EM_CUDA, _EM_AMDGPU, *_EM_OTHER_DEVICES):
            return self._device_object()
        arch = _ARCHS.get((self.machine, self.wide, self.order == "<"))
        arch = arch or f"ELF machine {self.machine} ({64 if self.wide else 32} bits)"
        sections = list(self._sections())
        # A file of debugging symbols has a library's headers and none of its content.
        hollow = any((name, kind) == (".dynamic", _SHT_NOBITS) for name, kind, _ in sections)
        if self.type not in (_ET_EXEC, _ET_DYN) or hollow:
            return Binary(format="ELF", arch=arch)
        return self._loadable(arch, sections)

    def _loadable(self, arch: str, sections: list[tuple[str, int, View]]) -> Binary:
        self.segments = list(self._segments())
        self.dynamic = self._dynamic()
        self.strings = self._pointed_at(_DT_STRTAB)
        if size := self.dynamic[_DT_STRSZ]:
            self.strings = self.strings.part(0, min(size[0], self.strings.size))
        symbols = self._symbols(self._symbol_count(sections))
        loads = [segment for segment in self.segments if segment.kind == _PT_LOAD]
        shifts = [segment.address ^ segment.offset | 1 << 32 for segment in loads]
        interpreter = "".join(part.text(0) for part in self._contents(_PT_INTERP))
        versions, weak_versions = self._versions()
        rpaths = self._names(_DT_RUNPATH) or self._names(_DT_RPATH)
        return Binary(
            format="ELF",
            arch=arch,
            role=self._role(interpreter),
            own_name="".join(self._names(_DT_SONAME)[:1]),
            needed=self._names(_DT_NEEDED),
            rpaths=tuple(filter(None, ":".join(rpaths[-1:]).split(":"))),
            versions=versions,
            weak_versions=weak_versions,
            interpreter=interpreter,
            exec_stack=self._exec_stack(),
            system=_OS_ABIS.get(self.os_abi, ""),
            imports=symbols.imports,
            exports=symbols.exports,
            undefined=symbols.undefined,
            unbound=symbols.unbound,
            defined=symbols.defined,
            passes_rpaths_on=not self.dynamic[_DT_RUNPATH],
            largest_page=min((shift & -shift for shift in shifts), default=0),
            declared_page=min((segment.alignment for segment in loads), default=0),
            for_numpy_1=is_for_numpy_1(
                symbols.imports, (part for name, _, part in sections if name == ".rodata")
            ),
            flushes_to_zero=flushes_to_zero(arch, self._constructors()),
            tuning=processor.tuning(arch, ((name, part) for name, _, part in sections)),
            declares_isa_level=processor.declares_level((name, part) for name, _, part in sections),
            device_code=device.in_sections((name, part) for name, _, part in sections),
        )

    def _device_object(self) -> Binary:
        code = set()
        if self.machine == _EM_CUDA:
            sections = ((name, part) for name, _, part in self._sections())
            code = device.of_cubin(self.abi_version, self.flags, sections)
        elif self.machine == _EM_AMDGPU:
            code = device.of_code_object(self.view)
        return Binary(format="GPU", arch="", device_code=frozenset(code))

    def _segments(self) -> Iterator[_Segment]:
        layout = self.layout("IIWW8xW8xW" if self.wide else "IWW4xW4xIW")
        for kind, *rest in self.view.table(layout, self.segments_at, self.segment_count):
            segment = _Segment(kind, *(rest if self.wide else (rest[3], *rest[:3], rest[4])))
            if kind == _PT_LOAD and segment.size:
                self.view.part(segment.offset, segment.size)
            yield segment

    def _contents(self, kind: int) -> list[View]:
        found = [s for s in self.segments if s.kind == kind and s.size]
        return [self.view.part(segment.offset, segment.size) for segment in found[:1]]

    def _sections(self) -> Iterator[tuple[str, int, View]]:
        """The name, type and content of each section."""
        if not self.sections_at or self.names_index >= self.section_count:
            return
        rows = list(
            self.view.table(self.layout("IIWWWWIIWW"), self.sections_at, self.section_count)
        )
        names = self.view.read(*rows[self.names_index][4:6])
        for name, kind, _, _, offset, size, *_ in rows:
            if size and name < len(names):
                extent = (0, 0) if kind == _SHT_NOBITS else (offset, size)
                text = names[name : name + 32].partition(b"\0")[0].decode("latin-1")
                yield text, kind, self.view.part(*extent)

    def _dynamic(self) -> defaultdict[int, list[int]]:
        values: defaultdict[int, list[int]] = defaultdict(list)
        for part in self._contents(_PT_DYNAMIC):
            count = bounded(part.size // (16 if self.wide else 8), "dynamic entries")
            for tag, value in part.table(self.layout("WW"), 0, count):
                if not tag:
                    break
                values[tag].append(value)
        return values

    def _pointed_at(self, tag: int) -> View:
        """The file from the address in a dynamic entry onwards; empty without that entry."""
        if not self.dynamic[tag]:
            return self.view.part(0, 0)
        if (view := self._at(address := self.dynamic[tag][0])) is None:
            raise DamagedError(f"a table at address {address:#x}, which no segment holds")
        return view

    def _at(self, address: int) -> View | None:
        for segment in self.segments[:100]:
            if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.size:
                return self.view.rest(segment.offset + address - segment.address)
        return None

    def _number(self, tag: int) -> int:
        return next(iter(self.dynamic[tag]), 0)

    def _names(self, tag: int) -> tuple[str, ...]:
        return tuple(self.strings.text(at)[:4096] for at in self.dynamic[tag])

    def _role(self, interpreter: str) -> Role:
        is_pie = any(flags & _DF_1_PIE for flags in self.dynamic[_DT_FLAGS_1])
        if self.type == _ET_EXEC or is_pie or (interpreter and not self.dynamic[_DT_SONAME]):
            return "program"
        return "library"

    def _exec_stack(self) -> bool | None:
        stacks = [segment for segment in self.segments if segment.kind == _PT_GNU_STACK]
        return bool(stacks[-1].flags & _PF_X) if stacks else None

    def _versions(self) -> tuple[_Versions, _Versions]:
        """By library, the symbol versions that it needs, and the weak ones."""
        table = self._pointed_at(_DT_VERNEED)
        needed: _Versions = {}
        weak: _Versions = {}
        at, step, seen = 0, table.size, 0
        while step:
            count, library, first, step = table.unpack(self.layout("2xHIII"), at)
            seen = bounded(seen + count + 1, "symbol versions")
            library, version_at = self.strings.text(library)[:4096], at + first
            needed.setdefault(library, set())
            for _ in range(count):
                flags, name, following = table.unpack(self.layout("4xH2xII"), version_at)
                found = weak if flags & _VER_FLG_WEAK else needed
                found.setdefault(library, set()).add(self.strings.text(name)[:200])
                version_at += following
            at += step
        return needed, weak

    def _symbol_count(self, sections: list[tuple[str, int, View]]) -> int:
        for _, kind, part in sections:
            if kind == _SHT_DYNSYM:
                return part.size // (24 if self.wide else 16)
        # Without sections: a hash table gives the count, or at least that of undefined symbols.
        table = self._pointed_at(_DT_HASH if self.dynamic[_DT_HASH] else _DT_GNU_HASH)
        return int(table.unpack(self.layout("4xI"), 0)[0]) if table.size else 0

    def _symbols(self, count: int) -> Symbols:
        """The dynamic symbols, less the weak imports, which the code can do without."""
        table = self._pointed_at(_DT_SYMTAB)
        rows = (0, count if table.size else 0, 24 if self.wide else 16)
        offsets = table.column(self.order + "I", *rows, 0)
        infos = table.column(self.order + "B", *rows, 4 if self.wide else 12)
        sections = table.column(self.order + "H", *rows, 6 if self.wide else 14)
        undefined = compress(range(count), map(not_, sections))
        strong = (index for index in undefined if infos[index] >> 4 == _STB_GLOBAL)
        used = {index: offsets[index] for index in islice(strong, limits.UNDEFINED_SYMBOLS + 1)}
        return SymbolNames(self.strings).read(
            used, self._unbound(used), compress(offsets, sections)
        )

    def _unbound(self, undefined: Collection[int]) -> set[int]:
        """The undefined symbols that have no version and that a relocation uses.

        The loader looks for no others.
        """
        if undefined and (table := self._pointed_at(_DT_VERSYM)).size:
            versions = table.column(self.order + "H", 0, max(undefined) + 1, 2, 0)
            undefined = [index for index in undefined if versions[index] & 0x7FFF <= 1]
        return set(undefined).intersection(chain(*self._relocated())) if undefined else set()

    def _relocated(self) -> Iterator[Iterable[int]]:
        """The indexes of the symbols that relocations name.

        Relative relocations name none. They come first in the table, and are skipped.
        """
        for tag, size, relative in (
            (_DT_RELA, _DT_RELASZ, self._number(_DT_RELACOUNT)),
            (_DT_REL, _DT_RELSZ, self._number(_DT_RELCOUNT)),
            (_DT_JMPREL, _DT_PLTRELSZ, 0),
        ):
            form = self._number(_DT_PLTREL) if tag == _DT_JMPREL else tag
            width = (3 if form == _DT_RELA else 2) * (8 if self.wide else 4)
            if self.dynamic[tag] and (count := self._number(size) // width - relative) > 0:
                at = 4 if not self.wide else 12 if self.order == "<" else 8
                table = self._pointed_at(tag)
                found = table.column(self.order + "I", relative * width, count, width, at)
                yield found if self.wide else (info >> 8 for info in found)

    def _constructors(self) -> Iterator[bytes]:
        """The first bytes of each function that runs when the library is loaded."""
        first, count = self._number(_DT_INIT_ARRAY), self._number(_DT_INIT_ARRAYSZ) // 8
        if not self.wide or not first or not 0 < count <= limits.LIST_ENTRIES:
            return
        rows = self._pointed_at(_DT_INIT_ARRAY).table(self.layout("W"), 0, count)
        addresses = [address for (address,) in rows]
        if not all(addresses):
            # Some linkers leave the addresses to the relocations.
            relative = min(self._number(_DT_RELACOUNT), limits.TABLE_BYTES // 24)
            rows = self._pointed_at(_DT_RELA).table(self.layout("WWW"), 0, relative)
            addresses += islice((to for at, _, to in rows if 0 <= at - first < 8 * count), count)
        for code in filter(None, map(self._at, filter(None, addresses))):
            yield code.peek(0, CONSTRUCTOR_BYTES)
