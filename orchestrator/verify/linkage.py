"""What is loaded along with a binary, and which symbols the wheel and its providers define."""

import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from orchestrator.verify import members, provided
from orchestrator.verify.archive import Archive
from orchestrator.verify.binaries.base import Binary
from orchestrator.verify.binaries.symbols import digest
from orchestrator.verify.zipformat import ZipEntry, ZipError, read_directory


@dataclass
class Loaded:
    """All that the loader takes in for one binary.

    `own` holds the wheel's members, that binary first. `outside` names the libraries that are in
    neither the wheel nor a provider.
    """

    own: dict[str, Binary]
    outside: set[str] = field(default_factory=set)


class Linkage:
    """The binaries of a wheel, and the libraries of the wheels that provide for it.

    A provider's library is inflated only when a question needs it, and then once.
    """

    def __init__(self, own: Iterable[tuple[str, Binary]], providers: Sequence[Path]) -> None:
        self._own, self._providers = list(own), providers
        self._read: dict[str, list[Binary]] = {}
        self._by_name: defaultdict[str, list[tuple[str, Binary]]] = defaultdict(list)
        for member, binary in self._own:
            for name in {posixpath.basename(each) for each in (member, binary.own_name)} - {""}:
                self._by_name[name].append((member, binary))

    @property
    def provided_libraries(self) -> Iterable[str]:
        """The file names of the providers' libraries."""
        return self._entries.keys()

    def bundled(self, library: str, arch: str) -> list[tuple[str, Binary]]:
        """The members that a needed library may be, going by its name."""
        found = self._by_name.get(posixpath.basename(library), ())
        return [(member, binary) for member, binary in found if binary.arch == arch]

    def loaded_with(self, member: str, binary: Binary, *, providers: bool = True) -> Loaded:
        """Follow a binary's libraries, and theirs. Without `providers`, only within the wheel."""
        loaded, waiting, seen = Loaded({member: binary}), [binary], set[str]()
        for each in waiting:
            for library in {*each.needed, *each.optional} - seen:
                seen.add(library)
                if own := dict(self.bundled(library, binary.arch)):
                    loaded.own |= own
                    waiting += own.values()
                elif providers and (theirs := self._provided(library, binary.arch)):
                    waiting += theirs
                else:
                    loaded.outside.add(library)
        return loaded

    def not_in_the_wheel(self, names: Iterable[str], arch: str) -> set[str]:
        """The names that no binary of the wheel defines."""
        return _undefined(names, (binary for _, binary in self._own if binary.arch == arch))

    def not_provided(self, names: Iterable[str], arch: str, likely: Iterable[str]) -> set[str]:
        """The names that no provider defines. The `likely` libraries are asked first."""
        if not (left := set(names)):
            return left
        libraries = (*likely, *self._read, *self._entries)
        return _undefined(left, (each for name in libraries for each in self._provided(name, arch)))

    def _provided(self, library: str, arch: str) -> list[Binary]:
        name = posixpath.basename(library)
        if name not in self._read:
            self._read[name] = [b for at in self._entries.get(name, ()) for b in _binaries(*at)]
        return [binary for binary in self._read[name] if binary.arch == arch]

    @cached_property
    def _entries(self) -> dict[str, list[tuple[Path, ZipEntry]]]:
        found = defaultdict(list)
        for wheel in self._providers:
            with suppress(ZipError), wheel.open("rb") as file:
                for entry in read_directory(file)[0]:
                    if provided.is_library(name := posixpath.basename(entry.name)):
                        found[name].append((wheel, entry))
        return dict(found)


def _binaries(wheel: Path, entry: ZipEntry) -> Iterator[Binary]:
    with suppress(ZipError), wheel.open("rb") as file:
        yield from members.read_one(Archive(file, only=entry), entry).binaries


def _undefined(names: Iterable[str], binaries: Iterable[Binary]) -> set[str]:
    left = {digest(name): name for name in names}
    for binary in binaries if left else ():
        for found in left.keys() & binary.defined:
            del left[found]
        if not left:
            break
    return set(left.values())
