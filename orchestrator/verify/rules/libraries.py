"""The `libraries` and `rpath` rules: whatever a binary needs will be there on a user's machine."""

import posixpath
from collections.abc import Iterator

from orchestrator.model.finding import Finding
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.cpython import is_interpreter, python_of
from orchestrator.verify.findings import error, listed, warning
from orchestrator.verify.platforms import Promise
from orchestrator.verify.sources import RELATIVE, LibrarySource, LibrarySources
from orchestrator.verify.subject import Subject
from orchestrator.verify.system_libraries import is_redistributable, is_system

_DOUBTS = {
    LibrarySource.OFF_THE_PATH: (
        "needs a bundled library that the loader will not find unless the package loads it first",
        "a file of that name on a search path",
        "Add a relative rpath, and give the file the name that it was linked under.",
    ),
    LibrarySource.NAMESAKE: (
        "needs a library that a dependency seems to provide, going by its name alone",
        "a search path into that dependency",
        "If it does, add the library to verify.allow-libraries.",
    ),
}


def check(wheel: Subject) -> Iterator[Finding]:
    """Find libraries that users will lack, and search paths of the build machine."""
    sources = LibrarySources(wheel)
    for name, binary, promise in wheel.loaded:
        for library in binary.needed:
            if is_system(library, promise) or _is_own_interpreter(wheel, library):
                continue
            source = sources.of(library, name, binary)
            if source is None:
                yield _missing(name, promise, library)
            elif source is LibrarySource.UNREACHABLE:
                yield _unreachable(name, library)
            elif source in _DOUBTS:
                problem, expected, fix = _DOUBTS[source]
                yield warning("libraries", name, problem, found=library, expected=expected, fix=fix)
        yield from _rpaths(name, binary)


def _is_own_interpreter(wheel: Subject, library: str) -> bool:
    return wheel.is_for_another_implementation and is_interpreter(posixpath.basename(library))


def _unreachable(name: str, library: str) -> Finding:
    return error(
        "libraries",
        name,
        "needs a bundled library that no search path reaches and that has no such SONAME",
        found=library,
        expected="a file of that name on a search path",
        fix="Add an rpath below $ORIGIN. Loading it first does not help without a SONAME.",
    )


def _missing(name: str, promise: Promise, library: str) -> Finding:
    expected = "a library that is bundled, the system's, provided by a dependency or allowed"
    tool = promise.row.repair_tool
    fix = (
        f"{f'Bundle it with {tool}' if tool else 'Link it statically'}, "
        "depend on a project that holds it, or allow it with verify.allow-libraries."
    )
    if promise.format == "PE" and is_redistributable(library):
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
