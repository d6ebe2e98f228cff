"""The rules `libraries` and `rpath`: every library that a binary needs will be found.

On a user's machine it must come from the system, the wheel itself or a declared dependency.
"""

import posixpath
import re
from collections.abc import Iterator
from enum import Enum, auto

from packaging.utils import canonicalize_name

from orchestrator.model.finding import Finding, Setting
from orchestrator.verify import limits, provided
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.cpython import is_interpreter, python_of
from orchestrator.verify.findings import error, listed, warning
from orchestrator.verify.platforms import Promise
from orchestrator.verify.subject import Subject, install_path
from orchestrator.verify.system_libraries import is_redistributable, is_system

RELATIVE = re.compile(r"(\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path)(?=/|$)")


class LibrarySource(Enum):
    """How sure it is that a needed library will be found on a user's machine."""

    CERTAIN = auto()
    #: In the wheel, but not where the loader looks.
    OFF_THE_PATH = auto()
    #: The same, and loading it beforehand cannot help: the loader knows it only by a SONAME.
    UNREACHABLE = auto()
    #: A declared dependency has a name like the library's.
    NAMESAKE = auto()


class LibrarySources:
    """The places from which a wheel's libraries may come: itself, dependencies, the recipe."""

    def __init__(self, wheel: Subject) -> None:
        binaries = (m for m in wheel.files if m.binaries or m.damage or m.unreadable)
        self._paths = {install_path(member.name) for member in binaries}
        self._names = {posixpath.basename(path).lower() for path in self._paths}
        self._folders = _with_parents({_folder(name) for name in wheel.names})
        self._own_names = {binary.own_name for _, binary, _ in wheel.loaded}
        # A library inherits the search path of whatever loaded it, so all of them count.
        self._searched = {
            folder for name, binary, _ in wheel.loaded for folder in _search_path(name, binary)
        } & self._folders
        self._of_programs = {
            member
            for name, binary, _ in wheel.loaded
            if binary.role == "program"
            for member in wheel.linkage.loaded_with(name, binary, providers=False).own
        }
        self._dependencies = set(wheel.dependencies)
        self._provided = {name.lower() for name in wheel.expected.provided_libraries}
        self._provided |= {name.lower() for name in wheel.linkage.provided_libraries}
        self._for_target = wheel.expected.target is not None
        self._allowed = [
            *(wheel.expected.settings.allow_libraries if wheel.expected.settings else ()),
            *(provided.toolkit_libraries(wheel.variant) if wheel.variant else ()),
        ]

    def of(self, library: str, member: str, binary: Binary) -> LibrarySource | None:
        """How sure a library that `member` needs is to be found; None if nothing provides it."""
        name = posixpath.basename(library)
        if provided.matches(name, self._allowed) or provided.matches(library, self._allowed):
            return LibrarySource.CERTAIN
        if library.startswith("/"):
            return None
        if name.lower() in self._provided:
            return LibrarySource.CERTAIN
        bundled = self._bundled(library, member, binary)
        if bundled is LibrarySource.CERTAIN:
            return bundled
        declared = self._declared(library, member, binary)
        if declared is LibrarySource.CERTAIN or bundled is LibrarySource.UNREACHABLE:
            return declared or bundled
        return bundled or declared

    def _bundled(self, library: str, member: str, binary: Binary) -> LibrarySource | None:
        held = posixpath.basename(library).lower() in self._names
        if binary.format == "PE":
            # The package adds folders with os.add_dll_directory, which no header shows.
            return LibrarySource.CERTAIN if held else None
        if exact := _resolved(library, member):
            places, held = {exact}, False
        else:
            tail = library.removeprefix("@rpath/")
            places = {posixpath.normpath(f"{folder}/{tail}") for folder in self._searched}
        if not places.isdisjoint(self._paths):
            return LibrarySource.CERTAIN
        if library in self._own_names:
            return LibrarySource.OFF_THE_PATH
        # Whatever starts a program can set LD_LIBRARY_PATH for it, and so for its libraries.
        if held and binary.format == "ELF" and member not in self._of_programs:
            return LibrarySource.UNREACHABLE
        return LibrarySource.OFF_THE_PATH if held else None

    def _declared(self, library: str, member: str, binary: Binary) -> LibrarySource | None:
        name = posixpath.basename(library)
        answers = {each: provided.known_to_bring(each, name) for each in self._dependencies}
        if self._for_target:
            # The variant's toolkit is allowed already, and torch for this variant has no other.
            answers["torch"] = answers.get("torch", False) and not provided.is_toolkit_library(name)
        if any(answers.values()):
            return LibrarySource.CERTAIN
        if python_of(library):
            return None
        unknown = [project for project, answer in answers.items() if answer is None]
        folders = {*_search_path(member, binary), _resolved(posixpath.dirname(library), member)}
        outside = set(filter(None, folders)) - self._folders
        if any(_is_folder_of(project, folder) for project in unknown for folder in outside):
            return LibrarySource.CERTAIN
        return (
            LibrarySource.NAMESAKE if any(provided.named_after(p, name) for p in unknown) else None
        )


def _folder(member: str) -> str:
    return posixpath.dirname(install_path(member)) or "."


def _with_parents(folders: set[str]) -> set[str]:
    split = (folder.split("/")[: limits.FOLDER_DEPTH] for folder in folders)
    return {".", *("/".join(parts[: depth + 1]) for parts in split for depth in range(len(parts)))}


def _resolved(path: str, member: str) -> str | None:
    """A path that is relative to the member, from site-packages; None for any other."""
    match = RELATIVE.match(path)
    return posixpath.normpath(_folder(member) + path[match.end() :]) if match else None


def _search_path(member: str, binary: Binary) -> Iterator[str]:
    return filter(None, (_resolved(path, member) for path in binary.rpaths))


def _is_folder_of(project: str, folder: str) -> bool:
    """Whether a folder's path spells a project's name, as `PyQt5/Qt5/lib` does pyqt5-qt5."""
    words = canonicalize_name(folder.replace("/", "-")).strip("-")
    return f"{words}-".startswith(re.sub(r"-(cu|rocm)\d+$", "", project) + "-")


_DOUBTS: dict[LibrarySource, tuple[str, str, str, Setting | None]] = {
    LibrarySource.OFF_THE_PATH: (
        "needs a bundled library that the loader will not find unless the package loads it first",
        "a file of that name on a search path",
        "Add a relative rpath, and give the file the name that it was linked under.",
        None,
    ),
    LibrarySource.NAMESAKE: (
        "needs a library that a dependency seems to provide, going by its name alone",
        "a search path into that dependency",
        "If it does, add the library to verify.allow-libraries.",
        "allow-libraries",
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
                problem, expected, fix, setting = _DOUBTS[source]
                yield warning(
                    "libraries",
                    name,
                    problem,
                    found=library,
                    expected=expected,
                    fix=fix,
                    setting=setting,
                )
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
    setting: Setting | None = "allow-libraries"
    if promise.format == "PE" and is_redistributable(library):
        problem = "needs the Visual C++ redistributable, which a fresh Windows lacks"
        return warning(
            "libraries", name, problem, found=library, expected=expected, fix=fix, setting=setting
        )
    if python_of(library):
        setting = None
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
        setting=setting,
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
