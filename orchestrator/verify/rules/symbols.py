"""The `symbols` rule: something defines each symbol that the loader will look for by name."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator

from orchestrator.model.finding import Finding
from orchestrator.verify import provided, system_symbols
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.findings import error, listed, warning
from orchestrator.verify.linkage import Loaded
from orchestrator.verify.platforms import Promise
from orchestrator.verify.sources import LibrarySources
from orchestrator.verify.subject import Subject
from orchestrator.verify.system_libraries import is_system

_EXPECTED = "a definition in Python, the wheel, a provider or a system library that it loads"
_LINK = "Add the source file or library that defines them; -Wl,-z,defs shows them when linking."


def check(wheel: Subject) -> Iterator[Finding]:
    """Find libraries that cannot be loaded because a symbol is defined nowhere."""
    for promise in wheel.promises:
        # There is no list of what Android's C library defines.
        if promise.format in ("ELF", "Mach-O") and promise.row.libc != "bionic":
            yield from _check(wheel, promise)


def _check(wheel: Subject, promise: Promise) -> Iterator[Finding]:
    libraries = {n: b for n, b, p in wheel.loaded if p == promise and b.role == "library"}
    open_names = _open_names(wheel, promise, libraries)
    if not open_names:
        return
    sources = LibrarySources(wheel)
    needed = {posixpath.basename(each) for b in libraries.values() for each in b.needed}
    certain: defaultdict[str, set[str]] = defaultdict(set)
    doubtful: dict[str, tuple[set[str], str]] = {}
    for root, binary in libraries.items():
        if not binary.is_module and {posixpath.basename(root), binary.own_name} & needed:
            continue
        loaded = wheel.linkage.loaded_with(root, binary)
        if open_names.keys().isdisjoint(loaded.own) or _lacks_a_library(sources, promise, loaded):
            continue
        for member, names, doubt in _unresolved(wheel, promise, loaded, open_names):
            if doubt:
                doubtful.setdefault(member, (names, doubt))
            else:
                certain[member] |= names
    for member, names in certain.items():
        problem = "uses symbols that nothing defines"
        found = listed(sorted(names), 5)
        yield error("symbols", member, problem, found=found, expected=_EXPECTED, fix=_LINK)
    for member in sorted(doubtful.keys() - certain.keys()):
        names, doubt = doubtful[member]
        problem = "uses symbols whose definition cannot be seen"
        found = listed(sorted(names), 5)
        yield warning("symbols", member, problem, found=found, expected=_EXPECTED, fix=doubt)


def _open_names(
    wheel: Subject, promise: Promise, libraries: dict[str, Binary]
) -> dict[str, set[str]]:
    """By member, the names that are not in the wheel, the C library or every Python it is for."""
    names = {name for binary in libraries.values() for name in binary.unbound}
    names = {name for each in wheel.pythons for name in system_symbols.not_pythons(names, each)}
    names = system_symbols.not_the_systems(names, promise, ())
    names = wheel.linkage.not_in_the_wheel(names, promise.arch)
    return {member: own for member, b in libraries.items() if (own := names & b.unbound)}


def _unresolved(
    wheel: Subject, promise: Promise, loaded: Loaded, open_names: dict[str, set[str]]
) -> Iterator[tuple[str, set[str], str]]:
    """For each member that is loaded: its undefined names, and why they may yet be found."""
    root = next(iter(loaded.own.values()))
    unread = sorted(each for each in loaded.outside if not system_symbols.is_described(each))
    for member in (each for each in loaded.own if each in open_names):
        names = system_symbols.not_the_systems(open_names[member], promise, loaded.outside)
        names = wheel.linkage.not_provided(names, promise.arch, loaded.own[member].needed)
        if not root.is_module:
            # It may be for another Python than the wheel is, like a debugger's helper.
            names = system_symbols.not_pythons(names, "any")
        # No library of the system defines a project's own C++ names.
        cxx = {name for name in names if name.startswith("_Z")}
        not_systems = [each for each in unread if not is_system(each, promise)]
        for some, hidden in ((cxx, not_systems), (names - cxx, unread)):
            if some:
                yield member, some, _doubt(wheel, root, hidden)


def _lacks_a_library(sources: LibrarySources, promise: Promise, loaded: Loaded) -> bool:
    """Whether a needed library is missing altogether, which the rule `libraries` reports."""
    return any(
        library in loaded.outside
        and not is_system(library, promise)
        and sources.of(library, member, binary) is None
        for member, binary in loaded.own.items()
        for library in binary.needed
    )


def _doubt(wheel: Subject, root: Binary, unread: list[str]) -> str:
    """Why the symbols may be defined all the same, as advice; empty if they cannot be."""
    if unread:
        return f"They may be in {listed(map(posixpath.basename, unread), 3)}, which is not at hand."
    given = {path.name.partition("-")[0].lower() for path in wheel.expected.providers}
    projects = (each for each in wheel.dependencies if each.replace("-", "_") not in given)
    if sharing := sorted(filter(provided.shares_symbols, projects)):
        return f"They may be in {listed(sharing, 3)}, which is not at hand."
    if wheel.sets_loader_flags:
        return "They may be in a library that the package loads with RTLD_GLOBAL. If not, link it."
    if not root.is_module:
        return "They may be in the program that loads this library. If not, link what defines them."
    return ""
