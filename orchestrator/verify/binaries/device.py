"""GPU code: NVIDIA's fatbins and clang's offload bundles. Only their headers are read."""

import re
import struct
import sys
from collections.abc import Callable, Iterable, Iterator

from zlib_ng import zlib_ng

from orchestrator.verify.binaries.base import Binary, DamagedError, DeviceCode, View, bounded

_FATBIN = b"\x50\xed\x55\xba"
_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_COMPRESSED = b"CCOB"
MAGICS = (_FATBIN, _BUNDLE, *(_COMPRESSED + bytes([version, 0]) for version in (1, 2, 3)))

_ANY_MAGIC = re.compile(b"|".join(map(re.escape, MAGICS)))
#: PE cuts a section's name to eight characters.
_SECTIONS = (".nv_fatbin", ".nv_fatb", ".hip_fatbin", ".hip_fat")
_PTX, _CUBIN, _CONCATENATED = 1, 2, 0x100
_ENTRY_SIZE = 64
_SPECIFIC, _FAMILY = 1 << 20, 1 << 21
_SPECIFIC_ATTRIBUTE = b"\x02\x09\x01\x00"
#: By version: the layout after magic, version and method, and the size of the whole header.
_COMPRESSED_HEADERS = {1: ("<0s", 20), 2: ("<I", 24), 3: ("<Q", 32)}
#: A bundle's list of targets lies within this many bytes of its start.
_BUNDLE_HEAD = 1 << 16
_AMD_TARGET = re.compile(rb"amdgcn-amd-amdhsa-+(gfx[0-9a-f]+(?:(?:-\d+)?-generic)?)((?::\w+[+-])*)")


def read(view: View) -> list[Binary]:
    """The GPU code in a fatbin or offload bundle that is a member of its own."""
    return [Binary(format="GPU", arch="", device_code=frozenset(_containers(view)))]


def in_sections(sections: Iterable[tuple[str, View]]) -> frozenset[DeviceCode]:
    """The GPU code that a library embeds, given its sections by name."""
    views = {name: view for name, view in sections if name in _SECTIONS}
    return frozenset(code for view in views.values() for code in _containers(view))


def of_cubin(abi_version: int, flags: int, sections: Iterable[tuple[str, View]]) -> set[DeviceCode]:
    """The architecture of a loose CUDA binary.

    ABI 8 moved the number up by a byte, and CUDA 13 moved the `a` of 9.0a into a section.
    """
    number, specific = (flags >> 8, flags & 0x8) if abi_version >= 8 else (flags, flags & 0x800)
    compat = b"".join(view.peek(0, 256) for name, view in sections if name == ".nv.compat")
    attributes = {compat[at : at + 4] for at in range(0, len(compat), 4)}
    return {_cuda(number & 0xFF, "a" if specific or _SPECIFIC_ATTRIBUTE in attributes else "")}


def of_code_object(view: View) -> set[DeviceCode]:
    """The architecture of a loose AMD code object, from the note near its start."""
    return set(_amd(view.peek(0, 16 << 20)))


def _cuda(number: int, suffix: str, *, ptx: bool = False) -> DeviceCode:
    return DeviceCode("cuda", f"{number // 10}.{number % 10}{suffix}", ptx)


def _amd(text: bytes) -> Iterator[DeviceCode]:
    if match := _AMD_TARGET.search(text):
        features = tuple(sorted(match[2].decode().split(":")[1:]))
        yield DeviceCode("rocm", match[1].decode(), features=features)


def _containers(view: View) -> set[DeviceCode]:
    """The GPU code in all the fatbins and bundles of a range.

    A linker lays one container per source file end to end, with zeros between.
    """
    found: set[DeviceCode] = set()
    at = 0
    while at < view.size:
        head = view.peek(at, len(_BUNDLE))
        if reader := next((r for magic, r in _READERS.items() if head.startswith(magic)), None):
            at += reader(view.rest(at), found)
            bounded(len(found), "GPU architectures")
        else:
            at += _distance_to_next(view, at)
    return found


def _distance_to_next(view: View, at: int) -> int:
    window = view.peek(at, 8192)
    match = _ANY_MAGIC.search(window, 1)
    return match.start() if match else 8192 - len(_BUNDLE)


def _fatbin(view: View, found: set[DeviceCode]) -> int:
    header_size, size = view.unpack("<6xHQ", 0)
    entries, at = view.part(header_size, size), 0
    while at < size:
        kind, entry_size, payload = entries.unpack("<H2xIQ", at)
        if entry_size < 48:
            raise DamagedError(f"a fatbin entry with a header of {entry_size} bytes")
        header = entries.part(at, entry_size)
        for each in _concatenated(header) if kind == _CONCATENATED else [header]:
            kind, number, flags = each.unpack("<H26xI8xQ", 0)
            if kind in (_PTX, _CUBIN):
                suffix = "a" if flags & _SPECIFIC else "f" if flags & _FAMILY else ""
                found.add(_cuda(number, suffix, ptx=kind == _PTX))
        at += entries.part(at, entry_size + payload).size
    return max(16, int(header_size + size))


def _concatenated(header: View) -> Iterator[View]:
    """The headers of the entries that `nvcc --concat` compressed together.

    The headers vary in length and do not state it. Each gives the offset of its code, which follows
    the previous entry's code, so the next header is found by searching for that offset.
    """
    (table,) = header.unpack("<20xI", 0)
    (count,), at = header.unpack("<I", table), table + 8
    for left in reversed(range(bounded(count, "fatbin entries"))):
        yield header.rest(at)
        version, offset, size = header.unpack("<2xHIQ", at)
        at += _ENTRY_SIZE
        while left and header.unpack("<2xHI", at) != (version, offset + size):
            at += 8


def _bundle(view: View, found: set[DeviceCode]) -> int:
    return view.part(0, _targets(view.peek(0, _BUNDLE_HEAD), found)).size


def _targets(head: bytes, found: set[DeviceCode]) -> int:
    """Add the targets that have code, and return the bundle's length."""
    if not head.startswith(_BUNDLE):
        raise DamagedError("a compressed offload bundle that holds no plain one")
    at = end = len(_BUNDLE) + 8
    try:
        for _ in range(struct.unpack_from("<Q", head, len(_BUNDLE))[0]):
            offset, size, name_size = struct.unpack_from("<3Q", head, at)
            at += 24 + name_size
            found.update(_amd(head[at - name_size : at] if size else b""))
            end = max(end, at, offset + size)
    except (struct.error, OverflowError):
        raise DamagedError("an offload bundle whose list of targets is cut short") from None
    return end


def _compressed(view: View, found: set[DeviceCode]) -> int:
    version, method = view.unpack("<4xHH", 0)
    if version not in _COMPRESSED_HEADERS or method not in (0, 1):
        raise DamagedError(f"a compressed offload bundle of version {version}, method {method}")
    layout, header_size = _COMPRESSED_HEADERS[version]
    total: int = view.unpack(layout, 8)[0] or _distance_to_next_page(view)
    data = view.part(header_size, total - header_size).peek(0, 4 * _BUNDLE_HEAD)
    _targets(_unzstd(data) if method else _unzlib(data), found)
    return total


def _distance_to_next_page(view: View) -> int:
    """The length of a compressed bundle, measured to the start of the next one.

    Version 1 does not give its length, but clang begins each bundle on a page of its own.
    """
    pages = range(4096, view.size, 4096)
    return next((at for at in pages if view.peek(at, len(_BUNDLE)).startswith(MAGICS)), view.size)


def _unzlib(data: bytes) -> bytes:
    try:
        return zlib_ng.decompressobj().decompress(data, _BUNDLE_HEAD)
    except zlib_ng.error as problem:  # type: ignore[misc]
        raise DamagedError(f"an offload bundle that cannot be inflated ({problem})") from None


def _unzstd(data: bytes) -> bytes:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd

    # Clang gives a large bundle a window beyond the default limit.
    window = zstd.DecompressionParameter.window_log_max
    try:
        inflater = zstd.ZstdDecompressor(options={window: window.bounds()[1]})
        return inflater.decompress(data, _BUNDLE_HEAD)
    except zstd.ZstdError as problem:
        raise DamagedError(f"an offload bundle that cannot be inflated ({problem})") from None


_READERS: dict[bytes, Callable[[View, set[DeviceCode]], int]] = {
    _FATBIN: _fatbin,
    _BUNDLE: _bundle,
    _COMPRESSED: _compressed,
}
