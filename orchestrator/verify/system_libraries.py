"""The libraries that come with each system."""

import posixpath
import re

from orchestrator.verify.cpython import python_of
from orchestrator.verify.platforms import Promise
from orchestrator.verify.policy import is_glibc, is_musl, policy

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
    """Whether every machine that a tag admits has a library.

    A wrong C library or Python DLL is for `libc` and `abi` to report.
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
