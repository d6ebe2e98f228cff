"""The `libraries` and `rpath` rules: whatever a binary needs will be there on a user's machine."""

import posixpath
from collections.abc import Iterator

from orchestrator.model.finding import Finding
from orchestrator.verify import windows
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.cpython import python_of
from orchestrator.verify.findings import error, listed, warning
from orchestrator.verify.platforms import Promise
from orchestrator.verify.policy import is_glibc, is_musl, policy
from orchestrator.verify.sources import RELATIVE, ByteSource, ByteSources
from orchestrator.verify.subject import Subject

_MACOS_SYSTEM = ("/usr/lib/", "/System/Library/")
_DOUBTS = {
    ByteSource.OFF_THE_PATH: (
        "needs a bundled library that the loader will not find unless the package loads it first",
        "a file of that name on a search path",
        "Add a relative rpath, and give the file the name that it was linked under.",
    ),
    ByteSource.NAMESAKE: (
        "needs a library that a dependency seems to provide, going by its name alone",
        "a search path into that dependency",
        "If it does, add the library to verify.allow-libraries.",
    ),
}


def check(wheel: Subject) -> Iterator[Finding]:
    sources = ByteSources(wheel)
    for name, binary, promise in wheel.loaded():
        for library in binary.needed:
            if _is_system(library, promise):
                continue
            source = sources.of(library, name, binary)
            if source is None:
                yield _missing(name, promise, library)
            elif source in _DOUBTS:
                problem, expected, fix = _DOUBTS[source]
                yield warning("libraries", name, problem, found=library, expected=expected, fix=fix)
        yield from _rpaths(name, binary)


def _is_system(library: str, promise: Promise) -> bool:
    """A wrong C library or Python DLL is for `libc` and `abi` to report."""
    if promise.format == "PE":
        return windows.is_system(library) or bool(python_of(library))
    if promise.format == "Mach-O":
        in_os = posixpath.normpath(library).startswith(_MACOS_SYSTEM)
        return in_os or library.startswith("@rpath/libswift")
    return library in policy(promise).libraries or is_glibc(library) or is_musl(library)


def _missing(name: str, promise: Promise, library: str) -> Finding:
    expected = "a library that is bundled, the system's, provided by a dependency or allowed"
    fix = (
        f"Bundle it with {promise.row.repair_tool}, depend on a project that holds it, "
        "or allow it (verify.allow-libraries, --allow-library)."
    )
    if promise.format == "PE" and windows.is_redistributable(library):
        problem = "needs the Visual C++ redistributable, which a fresh Windows lacks"
        return warning("libraries", name, problem, found=library, expected=expected, fix=fix)
    if python_of(library):
        fix = (
            "Do not link to libpython: many Pythons have none, and the interpreter has the symbols."
        )
    return error(
        "libraries",
        name,
        "needs a library that users will not have",
        found=library,
        expected=expected,
        fix=fix,
    )


def _rpaths(name: str, binary: Binary) -> Iterator[Finding]:
    foreign = [
        path
        for path in binary.rpaths
        if not RELATIVE.match(path) and not f"{path}/".startswith(("/usr/lib/swift/", "@rpath/"))
    ]
    if foreign:
        yield warning(
            "rpath",
            name,
            "searches the build machine's folders for libraries",
            found=listed(foreign),
            expected="paths below " + ("$ORIGIN" if binary.format == "ELF" else "@loader_path"),
            fix="Remove them with patchelf or install_name_tool, or set CMAKE_INSTALL_RPATH.",
        )
