"""The rules `abi` and `numpy-abi`.

Extension modules must be for the Python that the tag names, and for a NumPy that the wheel's
requirements allow.
"""

import posixpath
import re
from collections.abc import Iterator

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from orchestrator.model.finding import Finding, Setting, Severity
from orchestrator.model.requirements import marker_environment, may_hold
from orchestrator.model.target import Python
from orchestrator.verify import cpython, provided
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.findings import error, finding, listed, warning
from orchestrator.verify.platforms import Promise, spelt
from orchestrator.verify.subject import Subject
from orchestrator.verify.system_libraries import is_system

_SUFFIX = re.compile(
    r"\.(?:cpython-(?P<unix>\d+[a-z]*)(?:-(?P<triplet>[\w-]+))?\.so"
    r"|cp(?P<windows>\d+t?)-(?P<platform>\w+)\.pyd"
    r"|(?P<other>pypy|graalpy)[\w-]+\.(?:so|pyd))$"
)
_TRIPLET_ARCHS = {"i686": "i386", "armv7l": "arm", "ppc64le": "powerpc64le", "ppc64": "powerpc64"}
_CARRIED = re.compile(r"/(lib-dynload|python3\.\d+t?)/")
_CLEAN = "Build in a clean folder, with the interpreter and headers of the target."


def check_python(wheel: Subject) -> Iterator[Finding]:
    """Find modules that are named or linked for another Python, or leave the stable ABI."""
    if wheel.is_pure:
        return
    pythons = wheel.pythons
    for member in wheel.files:
        yield from _suffix(wheel, member.name, pythons)
    bundled = {posixpath.basename(member.name).lower() for member in wheel.native}
    defined = {name for _, binary, _ in wheel.loaded for name in binary.exports}
    for name, binary, promise in wheel.loaded:
        if not promise.row.links_to_python:
            yield from _second_interpreter(wheel, name, binary)
        libraries = [*binary.needed, *binary.optional]
        embedded = [each for each in libraries if posixpath.basename(each).lower() in bundled]
        if not any(map(cpython.python_of, embedded)):
            yield from _python_libraries(wheel, name, libraries)
            yield from _debug_library(wheel, name, libraries)
            yield from _stable_abi(wheel, name, binary, binary.imports - defined)


def _shown(pythons: set[str]) -> str:
    return listed(f"cp{each}" if each[0].isdigit() else each for each in sorted(pythons))


def _suffix(wheel: Subject, name: str, pythons: set[str]) -> Iterator[Finding]:
    if name.endswith(".abi3.so") and all(re.fullmatch(r"\d+t|.*abi3t", each) for each in pythons):
        problem = "is named for the stable ABI, which free-threaded Pythons lack"
        yield warning("abi", name, problem, found=".abi3.so", expected=_shown(pythons), fix=_CLEAN)
    match = _SUFFIX.search(name)
    if not match:
        return
    python = (match["unix"] or match["windows"] or "").rstrip("dmu")
    if match["other"]:
        # The suffix begins with the ABI tag, as `.pypy311-pp73-` does with `pypy311_pp73`.
        words = re.sub("[-.]", "_", match[0])
        fits = wheel.is_for_another_implementation and any(
            tag.abi == "none" or words.startswith(f"_{tag.abi}_") for tag in wheel.tags
        )
    else:
        fits = python in pythons
    if not fits:
        problem = "has the suffix of another Python"
        yield error(
            "abi", name, problem, found=match[0], expected=f"one for {_shown(pythons)}", fix=_CLEAN
        )
    elif "d" in (match["unix"] or "") and not _is_for_debugging(wheel):
        plain = name[: match.start("unix")] + match["unix"].replace("d", "")
        yield _for_debugging(wheel, name, match[0], plain + name[match.end("unix") :])
    elif not match["other"] and wheel.promises:
        platform = match["triplet"] or match["platform"]
        expected = [each for promise in wheel.promises for each in _platforms(promise, python)]
        if platform and not platform.startswith(tuple(expected)):
            problem = "has the suffix of another platform, so Python will not find it"
            fix = "In a cross build, set SETUPTOOLS_EXT_SUFFIX or the backend's equivalent."
            yield error("abi", name, problem, found=match[0], expected=listed(expected), fix=fix)


def _is_for_debugging(wheel: Subject) -> bool:
    return all(re.fullmatch(r"cp\d+t?d\w*", tag.abi) for tag in wheel.tags)


def _debug_library(wheel: Subject, name: str, libraries: list[str]) -> Iterator[Finding]:
    if not _is_for_debugging(wheel):
        for library in filter(cpython.is_debug_dll, libraries):
            plain = re.sub(r"_d(?=\.[^/]*$)", "", name, count=1)
            yield _for_debugging(wheel, name, library, plain if plain != name else "")


def _for_debugging(wheel: Subject, name: str, found: str, plain: str) -> Finding:
    """The finding for a module that was built for a debug Python.

    It is only a warning if the wheel also has the `plain` build of the same module.
    """
    return finding(
        "warning" if plain in wheel.names else "error",
        "abi",
        name,
        "is for a debug build of Python, and the tag is not",
        found=found,
        expected=f"one for {_shown(wheel.pythons)}",
        fix=_CLEAN,
    )


def _second_interpreter(wheel: Subject, name: str, binary: Binary) -> Iterator[Finding]:
    """Find a module that links to libpython, where the interpreter already holds that code.

    It would call into a second, uninitialised interpreter. The modules of an interpreter that the
    wheel bundles are exempt.
    """
    if not binary.is_module or _CARRIED.search(name):
        return
    loaded = wheel.linkage.loaded_with(name, binary, providers=False)
    found = [member for member, each in loaded.own.items() if "Py_Initialize" in each.exports]
    found += filter(cpython.python_of, sorted(loaded.outside.intersection(binary.needed)))
    if found := [each for each in found if each != name]:
        yield error(
            "abi",
            name,
            "links to Python's own library, which many Pythons lack and the rest crash beside",
            found=listed(found),
            expected="Python's symbols left to the interpreter",
            fix="Link without it: CMake's Python::Module, or -undefined dynamic_lookup on macOS.",
        )


def _platforms(promise: Promise, python: str) -> list[str]:
    """How the platform part of a suffix may begin."""
    if promise.system:
        return [promise.tag.rpartition("_")[2]]
    if promise.format != "ELF":
        others = {"PE": promise.tag, "Mach-O": "darwin", "WebAssembly": "wasm32-emscripten"}
        return [others[promise.format]]
    start, libc = f"{_TRIPLET_ARCHS.get(promise.arch, promise.arch)}-linux-", promise.row.libc
    # Before 3.11 CPython on musl wrote gnu, and some distributions patched that.
    if not libc or (libc == "musl" and int(python.rstrip("t")[1:]) < 11):
        return [start]
    return [start + {"musl": "musl", "glibc": "gnu", "bionic": "android"}[libc]]


def _python_libraries(wheel: Subject, name: str, libraries: list[str]) -> Iterator[Finding]:
    """Find links to the library of another Python.

    python3.dll serves every Python with a GIL, and python3t.dll all of them.
    """
    if wheel.is_for_another_implementation:
        return
    pythons = wheel.pythons
    free_threaded = any(each.endswith("t") for each in pythons)
    fitting = {None, "3t", *pythons} | (set() if free_threaded else {"3"})
    for library in libraries:
        if cpython.python_of(library) not in fitting:
            yield error(
                "abi",
                name,
                "links to the library of another Python",
                found=library,
                expected=f"one for {_shown(pythons)}",
                fix=f"{_CLEAN} For abi3, define Py_LIMITED_API.",
            )


def _stable_abi(
    wheel: Subject, name: str, binary: Binary, symbols: frozenset[str]
) -> Iterator[Finding]:
    tags = (tag.interpreter for tag in wheel.tags if tag.abi.startswith("abi3"))
    minors = [int(match[1]) for tag in tags if (match := re.fullmatch(r"cp3(\d+)", tag))]
    if not minors or not symbols:
        return
    minor, joined = min(minors), cpython.stable_abi()
    fix = f"Define Py_LIMITED_API=0x03{minor:02X}0000 for every file, or change the tag."
    suspects = {each for each in symbols if joined.get(each, 99) > minor and cpython.owns(each)}
    severity: Severity = "error"
    setting: Setting | None = None
    if suspects and binary.format != "PE":
        suspects = wheel.linkage.not_provided(suspects, binary.arch, binary.needed)
        if suspects and (unread := _may_stand_in(wheel, name, binary)):
            severity, fix = "warning", f"They may be in {listed(unread, 3)}, which is not at hand."
            setting = "provider"
    if outside := sorted(suspects - joined.keys()):
        problem, found = "uses symbols outside the stable ABI", listed(outside)
        yield finding(
            severity,
            "abi",
            name,
            problem,
            found=found,
            expected="none under abi3",
            fix=fix,
            setting=setting,
        )
    if newer := [f"{each} (3.{joined[each]})" for each in sorted(suspects & joined.keys())]:
        problem = "uses symbols that joined the stable ABI later than the tag says"
        expected = f"those of 3.{minor}"
        yield finding(
            severity,
            "abi",
            name,
            problem,
            found=listed(newer),
            expected=expected,
            fix=fix,
            setting=setting,
        )


def _may_stand_in(wheel: Subject, name: str, binary: Binary) -> list[str]:
    """The module's unread libraries that may define symbols outside the stable ABI.

    PySide's library does that.
    """
    outside = wheel.linkage.loaded_with(name, binary).outside
    foreign = (each for each in outside if not any(is_system(each, p) for p in wheel.promises))
    files = map(posixpath.basename, foreign)
    return sorted(file for file in files if not provided.known_to_bring("torch", file))


#: NumPy 2.0 is for Python 3.9 and later.
_FIRST_MINOR, _LAST_MINOR = 9, 20
_NUMPY_2 = [f"2.{minor}.{patch}" for minor in range(10) for patch in range(7)]


def check_numpy(wheel: Subject) -> Iterator[Finding]:
    """Find modules that work only with NumPy 1, in a wheel whose requirements allow NumPy 2."""
    modules = [(name, promise) for name, binary, promise in wheel.loaded if binary.for_numpy_1]
    if not modules or wheel.project == "numpy":
        return
    requirements = [r for r in wheel.requirements if canonicalize_name(r.name) == "numpy"]
    for name, promise in modules:
        cases = ([r for r in requirements if _holds(r, promise, minor)] for minor in _minors(wheel))
        if admitting := [case for case in cases if _admit_numpy_2(case)]:
            # Without a requirement NumPy may be optional, or bounded by another dependency.
            required = [each for case in admitting for each in case]
            yield finding(
                "error" if required else "warning",
                "numpy-abi",
                name,
                "was built for NumPy 1 and cannot be imported under NumPy 2",
                found=listed(required) if required else "no requirement on numpy",
                expected="numpy<2",
                fix="Build against numpy>=2, which also serves NumPy 1, or require numpy<2.",
            )


def _minors(wheel: Subject) -> set[int]:
    """The Pythons that take the wheel and have a NumPy 2."""
    minors: set[int] = set()
    for tag in wheel.tags:
        if match := re.fullmatch(r"([a-z]+)3(\d{0,2})", tag.interpreter):
            first = int(match[2] or 0)
            open_ended = match[1] == "py" or tag.abi.startswith("abi3")
            minors.update(range(first, (_LAST_MINOR if open_ended else first) + 1))
    return {minor for minor in minors if minor >= _FIRST_MINOR}


def _holds(requirement: Requirement, promise: Promise, minor: int) -> bool:
    system = promise.row.markers_on(spelt(promise.format, promise.arch))
    return may_hold(requirement.marker, marker_environment(system, Python(minor)))


def _admit_numpy_2(requirements: list[Requirement]) -> bool:
    return any(all(version in each.specifier for each in requirements) for version in _NUMPY_2)
