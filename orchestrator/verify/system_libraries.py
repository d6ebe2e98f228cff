"""The libraries that come with each system, and the symbols that they and Python define.

For Linux and Android, the libraries are those of auditwheel's policy files. The symbols of the C
libraries and CPython are listed in the folder `symbol_lists`. Those of any other library are
recognised by their prefixes.
"""

import json
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from orchestrator.errors import NightwheelError
from orchestrator.model.families import MANYLINUX, Floor
from orchestrator.verify import cpython, provided
from orchestrator.verify.cpython import python_of
from orchestrator.verify.platforms import Promise

_GLIBC_LOADER = re.compile(r"ld-linux[\w-]*\.so\.\d|ld64\.so\.[12]")
_MUSL = re.compile(r"(libc\.|ld-)musl-\w+\.so\.1")


@dataclass(frozen=True)
class Policy:
    """The libraries and symbol versions that a Linux is sure to have.

    `versions` are by prefix, such as GLIBCXX; empty for a tag newer than auditwheel knows.
    """

    libraries: frozenset[str]
    versions: Mapping[str, list[str]]


def is_glibc(library: str) -> bool:
    """Whether a library is glibc or its loader."""
    return library == "libc.so.6" or bool(_GLIBC_LOADER.fullmatch(library))


def is_musl(library: str) -> bool:
    """Whether a library is musl or its loader."""
    return library == "libc.so" or bool(_MUSL.fullmatch(library))


@cache
def policy(promise: Promise) -> Policy:
    """The newest of auditwheel's policies that the tag's system meets, or else the oldest."""
    known = policies(promise.family if promise.row.libc else MANYLINUX.name)
    floors = [floor for floor in known if promise.arch in known[floor]["symbol_versions"]]
    if not floors or not promise.row.libc or promise.floor > max(floors):
        return Policy(frozenset(known[max(known)]["lib_whitelist"]), {})
    chosen = known[max((floor for floor in floors if floor <= promise.floor), default=min(floors))]
    return Policy(frozenset(chosen["lib_whitelist"]), chosen["symbol_versions"][promise.arch])


@cache
def policies(family: str) -> dict[tuple[int, ...], Any]:
    """auditwheel's policies for a family, as its files have them, by their oldest system."""
    # Importing auditwheel would take longer than most wheels do.
    spec = find_spec("auditwheel")
    if not spec or not spec.origin:
        raise NightwheelError("auditwheel's policy files are missing; install Nightwheel again")
    listed = json.loads(
        Path(spec.origin).with_name("policy").joinpath(f"{family}-policy.json").read_bytes()
    )
    return {tuple(map(int, p["name"].split("_")[1:])): p for p in listed if p["name"] != "linux"}


#: The DLLs that Windows has.
_WINDOWS_NAMES = """
aclui activeds advapi32 advpack amsi apphelp authz avicap32 avifil32 avrt bcrypt bcryptprimitives
bluetoothapis bthprops cabinet cfgmgr32 cldapi clusapi combase comctl32 comdlg32 coremessaging
credui crypt32 cryptbase cryptdlg cryptnet cryptsp cryptui d2d1 d3d10 d3d10_1 d3d11 d3d12 d3d8 d3d9
d3dcompiler_47 dbgcore dbgeng dbghelp dcomp ddraw devobj dhcpcsvc dhcpcsvc6 dinput dinput8 directml
dnsapi dsound dsrole dwmapi dwrite dxcore dxgi dxva2 esent evr faultrep fltlib fontsub fwpuclnt
gdi32 gdiplus glu32 hid httpapi icu icuin icuuc imagehlp imm32 iphlpapi kernel32 kernelbase ksuser
ktmw32 loadperf logoncli lz32 magnification mapi32 mf mfcore mfplat mfplay mfreadwrite mfsensorgroup
mmdevapi mpr mprapi msacm32 mscms mscoree msctf msdmo msi msimg32 msvcp_win msvcrt msvfw32 mswsock
ncrypt netapi32 netutils newdev normaliz ntdll ntdsapi odbc32 odbccp32 ole32 oleacc oleaut32 oledlg
opengl32 pdh powrprof profapi propsys psapi query qwave rasapi32 rasdlg rpcrt4 rstrtmgr rtworkq
samcli schannel sechost secur32 sensapi setupapi sfc shcore shell32 shfolder shlwapi snmpapi srvcli
sspicli sti synchronization tapi32 tbs tdh traffic ucrtbase uiautomationcore urlmon user32 userenv
usp10 uxtheme version virtdisk vssapi webauthn websocket wer wevtapi wimgapi winbio windowscodecs
winhttp wininet winmm winscard winspool winsqlite3 winsta wintrust winusb wkscli wlanapi wldap32 wmi
ws2_32 wsnmp32 wsock32 wtsapi32 xaudio2_9 xinput1_4 xinput9_1_0 xmllite
"""
_WINDOWS_SYSTEM = frozenset(_WINDOWS_NAMES.split())
#: API sets, and the part of the C runtime that comes with Python.
_ALWAYS = re.compile(r"(api|ext)-ms-[\w-]+|vcruntime140(_1)?")
_REDISTRIBUTABLE = re.compile(
    r"(msvc[pr]|vcomp|vcamp|vccorlib|concrt|mfcm?|vcruntime)\d+u?(_\w+)?(?<!_1d)"
)

_MACOS_SYSTEM = ("/usr/lib/", "/System/Library/")
_IOS_PYTHON = "@rpath/Python.framework/Python"


def is_system(library: str, promise: Promise) -> bool:
    """Whether a library is present on every machine that accepts the platform tag.

    Any C library or Python DLL counts, because the rules `libc` and `abi` report a wrong one.
    """
    if promise.format == "PE":
        return _comes_with_windows(library) or bool(python_of(library))
    if promise.row.links_to_python and (python_of(library) or library == _IOS_PYTHON):
        return True
    if promise.format == "Mach-O":
        in_os = posixpath.normpath(library).startswith(_MACOS_SYSTEM)
        return in_os or library.startswith("@rpath/libswift")
    return library in policy(promise).libraries or is_glibc(library) or is_musl(library)


def _stem(dll: str) -> str:
    return re.sub(r"\.(dll|drv|cpl)$", "", dll.lower())


def _comes_with_windows(dll: str) -> bool:
    return _stem(dll) in _WINDOWS_SYSTEM or bool(_ALWAYS.fullmatch(_stem(dll)))


def is_redistributable(dll: str) -> bool:
    """Whether a DLL is of Visual C++'s runtime, which most machines have and a fresh one lacks."""
    return bool(_REDISTRIBUTABLE.fullmatch(_stem(dll)))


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
    **dict.fromkeys(("libm", "libdl", "librt", "libpthread", "libutil", "libresolv"), ""),
    **dict.fromkeys(("libSystem", "libobjc", "libc++", "libc++abi", "libiconv"), ""),
    **dict.fromkeys(("CoreFoundation", "Security", "SystemConfiguration"), ""),
    **dict.fromkeys(("libX11", "libXext", "libXrender"), _X11),
    **dict.fromkeys(("libglib-2", "libgobject-2", "libgthread-2"), _GLIB),
    **dict.fromkeys(("libICE", "libSM"), r"_?(Ice|Sm)"),
    "libanl": "getaddrinfo_a|gai_",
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
#: By the first macOS that has them: the parts of libc++, as its availability header dates them.
#: Where that was a minor release, which no tag can say, the major one stands for it.
_LIBCXX_SINCE = {
    (10, 13): r"bad_(optional_access|variant_access|any_cast)|St11align_val_t",
    (10, 15): r"^_Z\w{1,4}St3__14__fs10filesystem",
    (11, 0): r"__libcpp_atomic_(wait|monitor)|__cxx_atomic_notify|barrier_algorithm_base",
    (12, 0): r"^_Z\w{1,4}St3__11\dbasic_(filebuf|[io]fstream|stringbuf|[io]?stringstream)Ic",
    (13, 0): r"St3__1(17bad_function_call|22__libcpp_verbose_abort|8to_charsEPcS0_[def])",
    (14, 0): r"^_Z\w{1,4}St3__13pmr",
    (15, 0): r"__cxa_init_primary_exception|__is_posix_terminal|19bad_expected_access",
    (26, 0): r"St3__1(13__hash_memory|27__from_chars_floating_point)",
}
#: The parts of glibc that every Python has loaded.
_ALWAYS_LOADED = {"libc", "libld", "libdl", "libpthread", "libutil"}
_OTHER_PYTHONS = re.compile(r"_*(Py|pypy|rpy|RPy|Graal|HPy|hpy|polyglot_|truffle_)")


def is_described(library: str) -> bool:
    """Whether this module knows the symbols of a library."""
    return _prefixes(posixpath.basename(library)) is not None


def libcxx_since(names: Iterable[str]) -> dict[str, Floor]:
    """For the symbols that Apple's libc++ has not always had, the first macOS with them."""
    return {name: at for name in names if (at := _libcxx_since(name))}


@lru_cache(maxsize=4096)
def _libcxx_since(name: str) -> Floor | None:
    return max((at for at, part in _LIBCXX_SINCE.items() if re.search(part, name)), default=None)


def not_the_systems(names: Iterable[str], promise: Promise, loaded: Iterable[str]) -> set[str]:
    """The names that neither the C library nor any of the `loaded` libraries defines.

    The C library is that of the oldest system which the tag admits.
    """
    if not (left := set(names)):
        return left
    files = set(map(posixpath.basename, loaded))
    prefixes = set(map(_prefixes, files))
    if promise.format == "Mach-O":
        left -= of_any_c_library(left)
        prefixes.add(_MACOS)
    else:
        linked = _ALWAYS_LOADED | {file.partition(".")[0] for file in files}
        linked |= {"libm"} if linked & {"libstdc++", "libmvec", "libGL"} else set()
        left = left.difference(*(own & left for lib, own in c_libraries(promise) if lib in linked))
    for pattern in filter(None, prefixes):
        left = {name for name in left if not re.match(pattern, name)}
    return left


def c_libraries(promise: Promise) -> list[tuple[str, frozenset[str]]]:
    """The parts of the oldest C library that a Linux tag admits, such as libm, and their names."""
    libc = promise.row.libc
    groups = _c_library(libc or "glibc")
    return [(library, own) for library, at, own in groups if not libc or at <= promise.floor]


def of_any_c_library(names: set[str]) -> set[str]:
    """The names that some version of glibc or musl defines."""
    return {n for libc in ("glibc", "musl") for *_, own in _c_library(libc) for n in own & names}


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
def _c_library(libc: str) -> list[tuple[str, Floor, frozenset[str]]]:
    """Each library's names, by the version in which they came."""
    return [
        (library, (int(major), int(minor)), frozenset(names))
        for library, major, minor, *names in _groups(libc)
    ]


def _groups(name: str) -> list[list[str]]:
    return [each.split() for each in (LISTS / f"{name}.txt").read_text("ascii").split("#")[1:]]


@cache
def _cpython() -> tuple[range, Mapping[str, range | None]]:
    """The minor versions that are listed, and for each name those that have it: None for all."""
    groups = _groups("cpython")
    spans = [(range(int(first), int(last) + 1), names) for first, last, *names in groups]
    recorded = max((span for span, _ in spans), key=len)
    return recorded, {n: None if span == recorded else span for span, names in spans for n in names}
