"""The `abi` rule: extension modules are for the Python that the tag names."""

import posixpath
import re
from collections.abc import Iterator

from orchestrator.model.finding import Finding
from orchestrator.verify import cpython
from orchestrator.verify.findings import error, listed, warning
from orchestrator.verify.platforms import Promise
from orchestrator.verify.subject import Subject

_SUFFIX = re.compile(
    r"\.(?:cpython-(?P<unix>\d+[a-z]*)(?:-(?P<triplet>[\w-]+))?\.so"
    r"|cp(?P<windows>\d+t?)-(?P<platform>\w+)\.pyd"
    r"|(?P<other>pypy|graalpy)[\w-]+\.(?:so|pyd))$"
)
_TRIPLET_ARCHS = {"i686": "i386", "armv7l": "arm", "ppc64le": "powerpc64le", "ppc64": "powerpc64"}
_CLEAN = "Build in a clean folder, with the interpreter and headers of the target."


def check(wheel: Subject) -> Iterator[Finding]:
    """Find modules that are named or linked for another Python, or leave the stable ABI."""
    if wheel.is_pure:
        return
    pythons = _pythons(wheel)
    for member in wheel.files:
        yield from _suffix(wheel, member.name, pythons)
    bundled = {posixpath.basename(member.name).lower() for member in wheel.native}
    defined = {name for _, binary, _ in wheel.loaded() for name in binary.exports}
    for name, binary, _ in wheel.loaded():
        libraries = [*binary.needed, *binary.optional]
        embedded = [each for each in libraries if posixpath.basename(each).lower() in bundled]
        if not any(map(cpython.python_of, embedded)):
            yield from _python_libraries(name, libraries, pythons)
            yield from _stable_abi(wheel, name, sorted(binary.imports - defined))


def _pythons(wheel: Subject) -> set[str]:
    """Like `312` and `314t` for a tag that names one CPython; else the tag, like `cp39-abi3`."""
    pythons = set()
    for tag in wheel.tags:
        own = tag.interpreter if tag.abi == "none" else tag.abi
        match = re.fullmatch(r"(?:cp|py)(\d\d+t?)[dmu]*", own)
        pythons.add(match[1] if match else f"{tag.interpreter}-{tag.abi}")
    return pythons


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
        fits = not any(tag.interpreter.startswith(("cp", "py")) for tag in wheel.tags)
    else:
        fits = python in pythons
    if not fits:
        problem = "has the suffix of another Python"
        yield error(
            "abi", name, problem, found=match[0], expected=f"one for {_shown(pythons)}", fix=_CLEAN
        )
    elif not match["other"] and wheel.promises:
        platform = match["triplet"] or match["platform"]
        expected = [each for promise in wheel.promises for each in _platforms(promise, python)]
        if platform and not platform.startswith(tuple(expected)):
            problem = "has the suffix of another platform, so Python will not find it"
            fix = "In a cross build, set SETUPTOOLS_EXT_SUFFIX or the backend's equivalent."
            yield error("abi", name, problem, found=match[0], expected=listed(expected), fix=fix)


def _platforms(promise: Promise, python: str) -> list[str]:
    """How the platform part of a suffix may begin."""
    if promise.format != "ELF":
        return [{"PE": promise.tag, "Mach-O": "darwin"}[promise.format]]
    start, libc = f"{_TRIPLET_ARCHS.get(promise.arch, promise.arch)}-linux-", promise.row.libc
    # Before 3.11 CPython on musl wrote gnu, and some distributions patched that.
    if not libc or (libc == "musl" and int(python.rstrip("t")[1:]) < 11):
        return [start]
    return [start + {"musl": "musl", "glibc": "gnu"}[libc]]


def _python_libraries(name: str, libraries: list[str], pythons: set[str]) -> Iterator[Finding]:
    """python3.dll serves every Python with a GIL, and python3t.dll all of them."""
    if any(each.startswith(("pp", "graalpy")) for each in pythons):
        return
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


def _stable_abi(wheel: Subject, name: str, symbols: list[str]) -> Iterator[Finding]:
    tags = (tag.interpreter for tag in wheel.tags if tag.abi.startswith("abi3"))
    minors = [int(match[1]) for tag in tags if (match := re.fullmatch(r"cp3(\d+)", tag))]
    if not minors or not symbols:
        return
    minor, joined = min(minors), cpython.stable_abi()
    fix = f"Define Py_LIMITED_API=0x03{minor:02X}0000 for every file, or change the tag."
    if outside := [each for each in symbols if each not in joined and cpython.owns(each)]:
        problem = "uses symbols outside the stable ABI"
        yield error(
            "abi", name, problem, found=listed(outside), expected="none under abi3", fix=fix
        )
    if newer := [f"{each} (3.{joined[each]})" for each in symbols if joined.get(each, 0) > minor]:
        problem = "uses symbols that joined the stable ABI later than the tag says"
        yield error(
            "abi", name, problem, found=listed(newer), expected=f"those of 3.{minor}", fix=fix
        )
