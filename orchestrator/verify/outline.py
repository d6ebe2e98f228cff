"""Work out a wheel's outline, and what changed between two outlines."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from orchestrator.model.outline import TOPICS, Change, Outline
from orchestrator.text.words import dotted, size
from orchestrator.verify import provided
from orchestrator.verify.consistency import requirement_fields
from orchestrator.verify.modules import find_modules, has_usual_name, is_compiled, is_package
from orchestrator.verify.rules.gpu import found_archs
from orchestrator.verify.subject import Subject

_PLAIN_LIBRARY = re.compile(r"(?:^|/)\w+\.so$")
_GLIBC = re.compile(r"GLIBC_(\d+)\.(\d+)")
#: What auditwheel and delvewheel add to the name of a library that they bundle.
_REPAIR_HASH = re.compile(r"(-[0-9a-f]{8,32})+(?=\.(so|dll|\d))")
_PIN = re.compile(r"==([^,;\s]+)(?=;|$)")


def without_repair_hash(path: str) -> str:
    """A library's name or path, less the part that changes whenever its content does."""
    return _REPAIR_HASH.sub("", path)


def modules_of(wheel: Subject) -> dict[str, str]:
    """The members that Python can import, by dotted name. A plain `.so` may be a mere library."""
    return find_modules(
        member.name
        for member in wheel.files
        if has_usual_name(member.name)
        if not _PLAIN_LIBRARY.search(member.name) or any(b.is_module for b in member.binaries)
    )


def outline_of(wheel: Subject) -> Outline:
    """The wheel's outline. Its lists are the same for two nights that differ only in versions."""
    modules = modules_of(wheel)
    packages: Counter[str] = Counter()
    for name, path in modules.items():
        top, *below = name.split(".")
        packages.update([top, f"{top}.{below[0]}"] if len(below) + is_package(path) > 1 else [top])
    imported = set(modules.values())
    libraries = (member.name for member in wheel.native if member.name not in imported)
    bundled = set(filter(provided.is_library, map(posixpath.basename, libraries)))
    needed = {
        library
        for _, binary, _ in wheel.loaded
        for library in binary.needed
        if not wheel.linkage.bundled(library, binary.arch)
    }
    fields = requirement_fields(wheel.parsed_metadata[0])

    def unpinned(pin: re.Match[str]) -> str:
        moves = ".dev" in pin[1] or pin[1] in (str(wheel.version), wheel.version.public)
        return "==..." if moves else pin[0]

    lists: dict[str, Iterable[str]] = {
        "python": fields["Requires-Python"],
        "gpu": found_archs(wheel),
        "dependencies": (_PIN.sub(unpinned, each) for each in fields["Requires-Dist"]),
        "extras": fields["Provides-Extra"],
        "scripts": (
            name if group.endswith("_scripts") else f"{name} ({group})"
            for group, name, _ in wheel.entry_points
        ),
        "tags": map(str, wheel.tags),
        "needed": map(without_repair_hash, needed),
        "bundled": map(without_repair_hash, bundled),
    }
    return Outline(
        version=wheel.version.public,
        files=sum(not name.startswith(f"{wheel.info}/") for name in wheel.names),
        modules=len(modules),
        extensions=sum(map(is_compiled, modules.values())),
        packages=dict(sorted(packages.items())),
        systems=_systems(wheel),
        lists={topic: kept for topic, each in lists.items() if (kept := tuple(sorted(set(each))))},
    )


def _systems(wheel: Subject) -> dict[str, tuple[int, int]]:
    """The least system that the tags name. Under a bare `linux` tag, the symbols' least glibc."""
    promises = sorted(wheel.promises, reverse=True)
    if named := {p.row.versioning.name: p.floor for p in promises if p.row.versioning}:
        return named
    versions = (v for _, b, _ in wheel.loaded for each in b.versions.values() for v in each)
    needs = [(int(match[1]), int(match[2])) for match in map(_GLIBC.match, versions) if match]
    return {"glibc": max(needs)} if needs else {}


def size_change(old: int, new: int) -> tuple[Change, ...]:
    """The change in a wheel's size, if it is at least 1% and 1 kB."""
    change = Change("size", (size(old),), (f"{size(new)} ({new / old - 1:+.0%})",))
    return (change,) if abs(new - old) >= max(old / 100, 1000) else ()


def changes_between(
    old: Outline, new: Outline, names: Mapping[str, tuple[Collection[str], Collection[str]]] = {}
) -> tuple[Change, ...]:
    """What differs between two outlines, the weightiest first.

    An outline only counts modules. `names` may give them, old and new, under their topics.
    """
    found = {
        topic: Change(topic, (str(before),), (str(after),), counted=True)
        for topic, before, after in (
            ("modules", old.modules, new.modules),
            ("extensions", old.extensions, new.extensions),
        )
        if before != after and topic not in names
    }
    sides = [
        each.lists
        | {
            "packages": tuple(each.packages),
            "system": tuple(f"{name} {dotted(floor)}" for name, floor in each.systems.items()),
        }
        for each in (old, new)
    ]
    for topic in TOPICS:
        was, now = map(set, names.get(topic) or (side.get(topic, ()) for side in sides))
        if was != now:
            found[topic] = Change(topic, tuple(sorted(was - now)), tuple(sorted(now - was)))
    return tuple(found[topic] for topic in TOPICS if topic in found)
