"""The symbols that Python and the system's libraries define, without having them at hand.

The C libraries' and CPython's are listed in the folder `symbol_lists`. Every other library keeps
to a few prefixes.
"""

import posixpath
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from orchestrator.verify import cpython, provided
from orchestrator.verify.platforms import Promise
from orchestrator.verify.policy import is_glibc, is_musl

LISTS = Path(__file__).with_name("symbol_lists")

_GCC = r"_Unwind_|__(de)?register_frame|__(emutls|gcc|aeabi|gnu|cpu)_|__[a-z]+[sdtxhbk][ifc]\d?$"
_CXX = (
    r"_Z(T[hv][n\d_]+|T[VISTC]|G[VR]|GTt|Z)*(N[VKRO]*)?(S[tabsiod]|\d+__(gnu_|cxxabiv1))"
    r"|_Z(GTt)?(n[wa]|d[la])|_ZT[IS]P?K?([a-z]|D\w+)$|__(cxa|gxx|once)_|__dynamic_cast$"
    f"|{_GCC}"
)
_ZLIB = r"(de|in)flate|(un)?compress|gz[a-z]|crc32|adler32|zlib|zError|get_crc_table"
_X11 = r"_?[Xx]"
_GLIB = r"_?(g|glib|gobject)_"
_TOOLKIT = (
    r"_*(cu(da|blas|dnn|fft|pti|rand|solver|sparse|tensor|dss)?|nv[a-z]*|npp[a-z]?|nccl"
    r"|hip[a-z]*|miopen)[A-Z]|(roc[a-z]*|hsa|amd|amdsmi|rsmi|nvshmemx?)_|roctx|drm|amdgpu_"
)
#: By the name of a library up to its first dot: how its symbols begin, and those of what it loads.
_BY_LIBRARY = {
    **dict.fromkeys(("libm", "libdl", "librt", "libpthread", "libutil", "libanl"), ""),
    **dict.fromkeys(("libSystem", "libobjc", "libc++", "libc++abi", "libiconv"), ""),
    **dict.fromkeys(("CoreFoundation", "Security", "SystemConfiguration"), ""),
    **dict.fromkeys(("libX11", "libXext", "libXrender"), _X11),
    **dict.fromkeys(("libglib-2", "libgobject-2", "libgthread-2"), _GLIB),
    **dict.fromkeys(("libICE", "libSM"), r"_?(Ice|Sm)"),
    "libresolv": r"_*(res|ns|dn|b64|p)_",
    "libnsl": r"_*(yp|nis|xdr)",
    "libmvec": "_ZGV",
    "libgcc_s": _GCC,
    "libstdc++": _CXX,
    "libatomic": r"_*atomic_",
    "libz": _ZLIB,
    "libexpat": "XML_",
    "libGL": f"_?gl|{_X11}",
}
#: What libSystem and CoreFoundation bring into every Python on macOS.
_MACOS = (
    r"_*k?(CF|NS|CG|IO|SC|Sec|FSEvent)[A-Z]|_*(objc|OBJC|dyld|dispatch|os|mach|tlv|darwin)_"
    rf"|(lib)?iconv|xml[A-Z]|sqlite3_|{_ZLIB}|{_CXX}"
)
_OTHER_PYTHONS = re.compile(r"_*(Py|pypy|rpy|RPy|Graal|HPy|hpy|polyglot_|truffle_)")


def is_described(library: str) -> bool:
    """Whether this module knows the symbols of a library."""
    return _prefixes(posixpath.basename(library)) is not None


def not_the_systems(names: Iterable[str], promise: Promise, loaded: Iterable[str]) -> set[str]:
    """The names that neither the C library nor any of the `loaded` libraries defines."""
    if not (left := set(names)):
        return left
    left -= _c_library(promise.row.libc or "glibc")
    prefixes = {_prefixes(posixpath.basename(library)) for library in loaded} if left else set()
    if promise.format == "Mach-O":
        left -= _c_library("musl")
        prefixes.add(_MACOS)
    for pattern in filter(None, prefixes):
        left = {name for name in left if not re.match(pattern, name)}
    return left


def not_pythons(names: Iterable[str], python: str) -> set[str]:
    """The names that a Python, spelt like `312`, `314t` or `cp39-abi3`, does not define."""
    if not python.startswith(("3", "cp", "py3")):
        return {name for name in names if not _OTHER_PYTHONS.match(name)}
    return {name for name in names if not _in_cpython(name, python)}


def _in_cpython(name: str, python: str) -> bool:
    if not name.startswith(("Py", "_Py")):
        return False
    recorded, changing = _cpython()
    if (minors := changing.get(name)) is None:
        return name in changing or cpython.owns(name)
    match = re.fullmatch(r"3(\d+)(t?)", python)
    if not match or int(match[1]) not in recorded:
        return True
    # The list is of builds with a GIL, and a free-threaded one may have a name earlier.
    return int(match[1]) <= max(minors, default=0) if match[2] else int(match[1]) in minors


@cache
def _prefixes(library: str) -> str | None:
    if is_glibc(library) or is_musl(library) or cpython.is_interpreter(library):
        return ""
    known = _BY_LIBRARY.get(library.partition(".")[0])
    return _TOOLKIT if known is None and provided.is_toolkit_library(library) else known


@cache
def _c_library(libc: str) -> frozenset[str]:
    return frozenset((LISTS / f"{libc}.txt").read_text("ascii").split())


@cache
def _cpython() -> tuple[range, Mapping[str, range | None]]:
    """The minor versions that are listed, and for each name those that have it: None for all."""
    groups = [each.split() for each in (LISTS / "cpython.txt").read_text("ascii").split("#")[1:]]
    spans = [(range(int(first), int(last) + 1), names) for first, last, *names in groups]
    recorded = max((span for span, _ in spans), key=len)
    return recorded, {n: None if span == recorded else span for span, names in spans for n in names}
