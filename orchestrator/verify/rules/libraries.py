"""The `libraries` and `rpath` rules: whatever a binary needs will be there on a user's machine."""

import posixpath
import re
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.model.finding import Finding
from orchestrator.verify import provided, windows
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.findings import error, listed, warning
from orchestrator.verify.platforms import Promise
from orchestrator.verify.policy import is_glibc, is_musl, policy
from orchestrator.verify.rules.abi import is_python_library
from orchestrator.verify.subject import Subject, install_path

_RELATIVE = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path)(?=/|$)")
_MACOS_SYSTEM = ("/usr/lib/", "/System/Library/")
_REPAIR_TOOLS = {"ELF": "auditwheel", "Mach-O": "delocate", "PE": "delvewheel"}


def check(wheel: Subject) -> Iterator[Finding]:
    sources = _Sources(wheel)
    for name, binary, promise in wheel.loaded():
        for library in binary.needed:
            if not _is_system(library, promise) and not sources.have(library, name, binary):
                yield _missing(name, binary, library)
        yield from _rpaths(name, binary)


def _is_system(library: str, promise: Promise) -> bool:
    """A wrong C library or Python DLL is for `libc` and `abi` to report."""
    if promise.format == "PE":
        return windows.is_system(library) or is_python_library(library)
    if promise.format == "Mach-O":
        in_os = posixpath.normpath(library).startswith(_MACOS_SYSTEM)
        return in_os or library.startswith("@rpath/libswift")
    return library in policy(promise).libraries or is_glibc(library) or is_musl(library)


def _resolved(path: str, member: str) -> str | None:
    """A path that is relative to the member, from site-packages; None for any other."""
    match = _RELATIVE.match(path)
    folder = posixpath.dirname(install_path(member)) or "."
    return posixpath.normpath(folder + path[match.end() :]) if match else None


class _Sources:
    """Where a library can come from, besides the system."""

    def __init__(self, wheel: Subject) -> None:
        self._project = wheel.project
        binaries = [
            member
            for member in wheel.files
            if member.binaries or member.damage or member.unreadable
        ]
        self._paths = {install_path(member.name) for member in binaries}
        self._names = {posixpath.basename(path) for path in self._paths}
        self._dlls = {name.lower() for name in self._names}
        self._own_names = {binary.own_name for _, binary, _ in wheel.loaded()}
        self._folders = {posixpath.dirname(install_path(name)) or "." for name in wheel.names}
        self._dependencies = list(_dependencies(wheel))
        self._provided = {name.lower() for name in wheel.expected.provided_libraries}
        self._allowed = [
            *(wheel.expected.settings.allow_libraries if wheel.expected.settings else ()),
            *(provided.toolkit_libraries(wheel.variant) if wheel.variant else ()),
        ]

    def have(self, library: str, member: str, binary: Binary) -> bool:
        name = posixpath.basename(library)
        if any(provided.matches(each, self._allowed) for each in (name, library)):
            return True
        if self._bundled(library, member, binary):
            return True
        if library.startswith("/") or is_python_library(library):
            return False
        return name.lower() in self._provided or self._declared(library, member, binary)

    def _bundled(self, library: str, member: str, binary: Binary) -> bool:
        """Search paths are not followed: they are inherited, and packages load libraries by hand."""
        if binary.format == "PE":
            return library.lower() in self._dlls
        if path := _resolved(library, member):
            return path in self._paths or library in self._own_names
        if library.startswith("/"):
            return False
        return posixpath.basename(library) in self._names or library in self._own_names

    def _declared(self, library: str, member: str, binary: Binary) -> bool:
        """By the library's name, or by a search path that leads into a dependency's folder."""
        if any(
            provided.project_brings(each, posixpath.basename(library))
            for each in self._dependencies
        ):
            return True
        paths = [_resolved(path, member) for path in (*binary.rpaths, posixpath.dirname(library))]
        outside = [path for path in paths if path and path not in self._folders]
        if provided.is_toolkit_library(posixpath.basename(library)):
            return False
        return any(_is_folder_of(each, path) for each in self._dependencies for path in outside)


def _dependencies(wheel: Subject) -> Iterator[str]:
    """Those of a plain install. Any marker but `extra` is taken to hold."""
    for text in wheel.parsed_metadata[0].get("requires_dist", ()):
        try:
            requirement = Requirement(text)
        except (ValueError, RecursionError):
            continue
        if not re.search(r"\bextra ==|== extra\b", str(requirement.marker)):
            yield canonicalize_name(requirement.name)


def _is_folder_of(project: str, path: str) -> bool:
    """`PyQt5/Qt5/lib` is of pyqt5-qt5, and `scipy_openblas32/lib` of scipy-openblas32."""
    folders = canonicalize_name(path.replace("/", "-")).strip("-")
    return f"{folders}-".startswith(re.sub(r"-(cu|rocm)\d+$", "", project) + "-")


def _missing(name: str, binary: Binary, library: str) -> Finding:
    expected = "a library that is bundled, the system's, provided by a dependency or allowed"
    fix = f"Bundle it with {_REPAIR_TOOLS[binary.format]}, depend on a project that holds it, or add it to verify.allow-libraries."
    if binary.format == "PE" and windows.is_redistributable(library):
        problem = "needs the Visual C++ redistributable, which a fresh Windows lacks"
        return warning("libraries", name, problem, found=library, expected=expected, fix=fix)
    if is_python_library(library):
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
        if not _RELATIVE.match(path) and not f"{path}/".startswith(("/usr/lib/swift/", "@rpath/"))
    ]
    if foreign:
        yield warning(
            "rpath",
            name,
            "searches the build machine's folders for libraries",
            found=listed(foreign),
            expected=f"paths that begin with {'$ORIGIN' if binary.format == 'ELF' else '@loader_path'}",
            fix="Remove them with patchelf or install_name_tool, or set CMAKE_INSTALL_RPATH.",
        )
