"""The rules about loading a binary that is for the right machine.

They are `macos-version`, `signature`, `exec-stack`, `alignment` and `fast-math`.
"""

from collections.abc import Iterator

from orchestrator.model.families import ANDROID, IOS, MACOS
from orchestrator.model.finding import Finding
from orchestrator.text.words import dotted
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.findings import error, finding, warning
from orchestrator.verify.platforms import Promise, spelt
from orchestrator.verify.subject import Subject

_LARGE_PAGE = 64 << 10
_ANDROID_PAGE = 16 << 10
#: Before this release glibc also refuses a library that only declares a smaller page.
_GLIBC_IGNORES_DECLARED = (2, 35)


def check(wheel: Subject) -> Iterator[Finding]:
    """Find binaries that a loader would refuse, or whose loading harms the process."""
    for name, binary, promise in wheel.loaded:
        yield from _macos_version(wheel, name, binary, promise)
        yield from _signature(name, binary)
        yield from _exec_stack(name, binary, promise)
        yield from _alignment(name, binary, promise)
        yield from _fast_math(name, binary)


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


def _fast_math(name: str, binary: Binary) -> Iterator[Finding]:
    if binary.flushes_to_zero and binary.role == "library":
        yield warning(
            "fast-math",
            name,
            "turns on flush-to-zero for the whole process, which changes other code's results",
            found="the constructor set_fast_math",
            expected="none",
            fix="Link without -ffast-math, -Ofast and -funsafe-math-optimizations.",
        )
