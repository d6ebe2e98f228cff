"""The rules on whether a binary for the right processor will also load.

They are `libc`, `macos-version`, `signature`, `exec-stack`, `alignment`, `processor` and
`fast-math`.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from orchestrator.model.families import ANDROID, IOS, MACOS
from orchestrator.model.finding import Finding
from orchestrator.text.words import dotted
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.binaries.processor import NATIVE_FLAG
from orchestrator.verify.findings import error, finding, listed, warning
from orchestrator.verify.platforms import Promise, spelt
from orchestrator.verify.subject import Subject
from orchestrator.verify.system_libraries import is_glibc, is_musl, libcxx_since, policy

#: The package chooses among such binaries itself.
_NAMES_A_LEVEL = re.compile(
    r"(?i)avx|bmi2|fma[34]|x86.?64.?v[34]|haswell|(sky|ice|alder|cascade)lake|sandybridge"
    r"|sapphire|zen\d"
)
_LARGE_PAGE = 64 << 10
_ANDROID_PAGE = 16 << 10
#: Before this release glibc also refuses a library that only declares a smaller page.
_GLIBC_IGNORES_DECLARED = (2, 35)


def check_loading(wheel: Subject) -> Iterator[Finding]:
    """Find binaries that a loader would refuse, or whose loading harms the process."""
    for name, binary, promise in wheel.loaded:
        yield from _macos_version(wheel, name, binary, promise)
        yield from _libcxx(name, binary, promise)
        yield from _signature(name, binary)
        yield from _exec_stack(name, binary, promise)
        yield from _alignment(name, binary, promise)
        yield from _fast_math(name, binary)
        yield from _processor(wheel, name, binary)


def _macos_version(
    wheel: Subject, name: str, binary: Binary, promise: Promise
) -> Iterator[Finding]:
    if not binary.minimum_os or binary.minimum_os <= promise.floor:
        return
    system, variable = (
        ("iOS", "IPHONEOS_DEPLOYMENT_TARGET")
        if promise.row is IOS
        else ("macOS", "MACOSX_DEPLOYMENT_TARGET")
    )
    # From macOS 11 on a tag cannot say 13.3. A recipe that asks for 13.3 has accepted that.
    same_major = promise.row is MACOS and binary.minimum_os[0] == promise.floor[0] >= 11
    asked = same_major and binary.minimum_os <= (wheel.expected.floor(promise.family) or (0, 0))
    fix = f"Set {variable} for the build and for every library that it bundles."
    if same_major and not asked:
        fix = "No tag can say a minor version: accept it with verify.macos, or lower the target."
    yield finding(
        "warning" if asked else "error",
        "macos-version",
        name,
        f"needs a newer {system} than the tag says",
        found=f"{dotted(binary.minimum_os)} for {spelt(binary.format, binary.arch)}",
        expected=f"at most {dotted(promise.floor)} ({promise.tag})",
        fix=fix,
        setting="macos" if same_major and not asked else None,
        value=dotted(binary.minimum_os[:2]),
    )


def _libcxx(name: str, binary: Binary, promise: Promise) -> Iterator[Finding]:
    """Find code that says it runs on an old macOS, and takes symbols from a newer one's libc++."""
    since = libcxx_since(binary.of_libcxx) if promise.row is MACOS else {}
    oldest = max(promise.floor, binary.minimum_os or promise.floor)
    if late := sorted(((at, each) for each, at in since.items() if at > oldest), reverse=True):
        yield error(
            "macos-version",
            name,
            "uses parts of libc++ that are newer than the macOS of the tag",
            found=listed((f"{each} ({dotted(at)})" for at, each in late), 3),
            expected=f"those of {dotted(promise.floor)} ({promise.tag})",
            fix=f"Use Apple's own C++ headers, or build for macOS {dotted(late[0][0])}.",
        )


def _exec_stack(name: str, binary: Binary, promise: Promise) -> Iterator[Finding]:
    # Where a library does not say, glibc on x86 takes it to need one.
    by_default = promise.row.libc != "musl" and binary.arch in ("x86_64", "i686")
    if binary.role == "library" and (
        binary.exec_stack or (binary.exec_stack is None and by_default)
    ):
        yield error(
            "exec-stack",
            name,
            "asks for an executable stack, which glibc 2.41 and SELinux refuse",
            found="GNU_STACK with RWE" if binary.exec_stack else "no GNU_STACK header",
            expected="GNU_STACK with RW",
            fix="Link with -Wl,-z,noexecstack.",
        )


def _signature(name: str, binary: Binary) -> Iterator[Finding]:
    if binary.signature_fault:
        yield error(
            "signature",
            name,
            "is not validly signed, so macOS on arm64 refuses it",
            found=binary.signature_fault,
            expected="a signature of the file as it is; an ad hoc one will do",
            fix="Run `codesign --force --sign -` after the last step that strips or patches it.",
        )


def _alignment(name: str, binary: Binary, promise: Promise) -> Iterator[Finding]:
    if promise.row is ANDROID and 0 < binary.declared_page < _ANDROID_PAGE:
        yield warning(
            "alignment",
            name,
            "cannot be loaded on an Android device with 16 kB pages",
            found=f"segments aligned to {binary.declared_page} bytes",
            expected=str(_ANDROID_PAGE),
            fix=f"Link with -Wl,-z,max-page-size={_ANDROID_PAGE}.",
        )
    if promise.row.markers["sys_platform"] != "linux" or binary.arch not in ("aarch64", "ppc64le"):
        return
    page = binary.largest_page
    old_glibc = promise.row.libc == "glibc" and promise.floor < _GLIBC_IGNORES_DECLARED
    if old_glibc and binary.role == "library":
        page = min(page, binary.declared_page)
    if 0 < page < _LARGE_PAGE:
        yield error(
            "alignment",
            name,
            "cannot be loaded under a kernel with 64 kB pages",
            found=f"segments aligned to {page} bytes",
            expected=str(_LARGE_PAGE),
            fix="Link with -Wl,-z,max-page-size=65536, and repair with patchelf 0.14 or later.",
        )


def _processor(wheel: Subject, name: str, binary: Binary) -> Iterator[Finding]:
    """Other people's wheels may require AVX on purpose, so only a job's wheel is rejected."""
    flag = NATIVE_FLAG.search("\n".join(wheel.expected.flags))
    sign = f"{flag[0]} among the build's flags" if flag else binary.tuning
    if sign and (flag or not _NAMES_A_LEVEL.search(name)):
        yield finding(
            "error" if wheel.expected.project else "warning",
            "processor",
            name,
            "may die with SIGILL on older processors than the one that it was compiled for",
            found=sign,
            expected="code for every processor that the tag names",
            fix="Build without -march=native and its kin, or choose such code at run time.",
        )


def _fast_math(name: str, binary: Binary) -> Iterator[Finding]:
    if binary.flushes_to_zero and binary.role == "library":
        yield error(
            "fast-math",
            name,
            "turns on flush-to-zero for the whole process, which changes other code's results",
            found="the constructor set_fast_math",
            expected="none",
            fix="Link without -ffast-math, -Ofast and -funsafe-math-optimizations.",
        )


#: Versions of other system libraries, such as ZLIB and GCC, are warnings.
_VITAL = ("GLIBC", "GLIBCXX", "CXXABI")


def check_libc(wheel: Subject) -> Iterator[Finding]:
    """Find Linux binaries that need another C library, or a newer one, than the tag says."""
    bundled = {posixpath.basename(member.name) for member in wheel.native}
    for name, binary, promise in wheel.loaded:
        if promise.row.libc == "bionic":
            yield from _not_for_android(name, binary, promise)
        elif promise.row.libc:
            yield from _flavour(name, binary, promise)
        if promise.row.libc == "glibc":
            yield from _versions(name, binary, promise, bundled)


def _flavour(name: str, binary: Binary, promise: Promise) -> Iterator[Finding]:
    libraries = [*binary.needed, posixpath.basename(binary.interpreter)]
    wants_musl = promise.row.libc == "musl"
    foreign = list(filter(is_glibc if wants_musl else is_musl, libraries))
    if wants_musl:
        # musl's own libgcc_s has a version named GLIBC_2.0.
        foreign += (
            library
            for library, versions in binary.versions.items()
            if not library.startswith("libgcc_s") and any(v.startswith("GLIBC_") for v in versions)
        )
    if foreign:
        yield error(
            "libc",
            name,
            f"was linked against {'glibc' if wants_musl else 'musl'}",
            found=listed(foreign),
            expected=f"{'musl' if wants_musl else 'glibc'} ({promise.tag})",
            fix=f"Build it in a {promise.family} image, or link it statically.",
        )


def _not_for_android(name: str, binary: Binary, promise: Promise) -> Iterator[Finding]:
    """Find an Android binary that needs glibc or musl.

    Android's C library is `libc.so`, which is also one of musl's names.
    """
    libraries = {*binary.needed, posixpath.basename(binary.interpreter)} - {"libc.so"}
    if foreign := sorted(each for each in libraries if is_glibc(each) or is_musl(each)):
        yield error(
            "libc",
            name,
            "was linked against the C library of a Linux",
            found=listed(foreign),
            expected=f"Android's ({promise.tag})",
            fix="Build it with the compiler of Android's NDK, which cibuildwheel sets as CC.",
        )


def _versions(name: str, binary: Binary, promise: Promise, bundled: set[str]) -> Iterator[Finding]:
    needed = defaultdict(set)
    for library in binary.versions.keys() - bundled:
        for prefix, _, version in (text.partition("_") for text in binary.versions[library]):
            needed[prefix].add(version)
    for prefix, versions in sorted(needed.items()):
        allowed = policy(promise).versions.get(prefix)
        if allowed is None and prefix != "GLIBC":
            continue
        newest = promise.floor if prefix == "GLIBC" else max(map(_number, allowed or [""]))
        if beyond := [each for each in versions if _is_beyond(each, newest, allowed)]:
            yield finding(
                "error" if prefix in _VITAL else "warning",
                "libc",
                name,
                f"needs a newer {prefix} than {promise.tag} allows",
                found=listed(
                    [f"{prefix}_{each}" for each in sorted(beyond, key=_order, reverse=True)], 3
                ),
                expected=f"at most {prefix}_{dotted(newest)}" if newest else "none",
                fix="Build in an older image, or let auditwheel choose the tag.",
            )


def _is_beyond(version: str, newest: tuple[int, ...], allowed: list[str] | None) -> bool:
    """Whether a symbol version is newer than the policy allows.

    A version is a number, or a name such as ABI_DT_RELR that the policy must list.
    """
    if number := _number(version):
        return number > newest
    return allowed is not None and version not in allowed


@cache
def _number(version: str) -> tuple[int, ...]:
    return (
        tuple(map(int, version.split("."))) if re.fullmatch(r"[0-9]+(\.[0-9]+)*", version) else ()
    )


def _order(version: str) -> tuple[tuple[int, ...], str]:
    return _number(version), version
