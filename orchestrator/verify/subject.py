"""A wheel that has been read, as the rules see it, and which of its binaries load which."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from email.message import Message
from email.parser import HeaderParser
from functools import cached_property, lru_cache
from pathlib import Path

from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.tags import Tag
from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.model.accelerator import Variant
from orchestrator.model.implementations import CPYTHON, IMPLEMENTATIONS
from orchestrator.model.requirements import readable_requirements
from orchestrator.verify import members, provided
from orchestrator.verify.archive import Archive, ZipEntry, ZipError, read_directory
from orchestrator.verify.binaries.base import Binary, digest
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.members import Member
from orchestrator.verify.platforms import Promise, promises


@dataclass
class Loaded:
    """The libraries that the dynamic loader loads along with one binary.

    `own` holds the wheel's members, that binary first. `outside` names the libraries that are in
    neither the wheel nor a provider.
    """

    own: dict[str, Binary]
    outside: set[str] = field(default_factory=set)


class Linkage:
    """Resolves libraries and symbols among a wheel's binaries and those of its providers.

    A provider is the wheel of a need or an upstream. Its libraries are inflated only when needed.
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


#: In WHEEL: the profile that a trial build was made with.
PROFILE_HEADER = "Nightwheel-Profile"

_OF_EXTRA = re.compile(r"\bextra ==|== extra\b")
_SITE_PACKAGES = re.compile(r"[^/]+\.data/(purelib|platlib)/")
#: The ending of a file that can only be an extension module.
EXTENSION = re.compile(r"\.(cpython-[\w-]+\.so|abi3t?\.so|pyd)$")
_TEST_FOLDER = re.compile(r"/_?(tests?|test[_-]?(data|files)|fixtures)/")


def is_test_data(member: str) -> bool:
    """Whether a member lies among tests and is no extension module, so that users never load it."""
    return bool(_TEST_FOLDER.search(f"/{member}")) and not EXTENSION.search(member)


@lru_cache(maxsize=1 << 15)  # several rules ask it of every member
def install_path(member: str) -> str:
    """Where a member is installed.

    Relative to site-packages. Scripts, headers and data keep their `.data` folder.
    """
    match = _SITE_PACKAGES.match(member)
    return posixpath.normpath(member[match.end() :] if match else member)


@dataclass(frozen=True, kw_only=True)
class Subject:
    """A wheel that has been read, with what was expected of it.

    `info` is the .dist-info folder, or empty. `documents` are the files in it that rules read.
    """

    path: Path
    project: str
    version: Version
    build: str
    variant_label: str
    tags: frozenset[Tag]
    size: int
    members: list[Member]
    info: str
    documents: Mapping[str, bytes]
    expected: Expectations

    @cached_property
    def files(self) -> list[Member]:
        """The members that are not folders."""
        return [member for member in self.members if not member.entry.is_folder]

    @cached_property
    def names(self) -> frozenset[str]:
        """The paths of the files in the archive."""
        return frozenset(member.name for member in self.files)

    @cached_property
    def parsed_metadata(self) -> tuple[RawMetadata, dict[str, list[str]]]:
        """The fields of METADATA, and those that could not be read."""
        return parse_email(self.documents.get("METADATA", b""))

    @cached_property
    def requirements(self) -> list[Requirement]:
        """Its Requires-Dist lines, less those that cannot be parsed."""
        return list(readable_requirements(self.parsed_metadata[0].get("requires_dist", ())))

    @cached_property
    def dependencies(self) -> list[str]:
        """The projects that a plain install brings. Any marker but `extra` is taken to hold."""
        plain = (each for each in self.requirements if not _OF_EXTRA.search(str(each.marker)))
        return [canonicalize_name(each.name) for each in plain]

    @cached_property
    def about(self) -> Message:
        """The headers of WHEEL."""
        return HeaderParser().parsestr(self.documents.get("WHEEL", b"").decode(errors="replace"))

    @cached_property
    def entry_points(self) -> list[tuple[str, str, str]]:
        """The group, name and module of each. `importlib.metadata` is too slow to import."""
        found, group = [], ""
        text = self.documents.get("entry_points.txt", b"").decode(errors="replace")
        for line in map(str.strip, text.splitlines()):
            if line.startswith("["):
                group = line.strip("[] ")
            elif match := re.match(r"([^#;=][^=]*)=\s*([\w.]+)", line):
                found.append((group, match[1].strip(), match[2]))
        return found

    @property
    def is_pure(self) -> bool:
        """Whether a tag says that it installs on any platform."""
        return any(tag.platform == "any" for tag in self.tags)

    @cached_property
    def pythons(self) -> set[str]:
        """The Pythons of its tags: like `312` or `314t` for one CPython, else like `cp39-abi3`."""
        pythons = set()
        for tag in self.tags:
            own = tag.interpreter if tag.abi == "none" else tag.abi
            match = re.fullmatch(r"(?:cp|py)(\d\d+t?)[dmu]*", own)
            pythons.add(match[1] if match else f"{tag.interpreter}-{tag.abi}")
        return pythons

    @property
    def is_for_another_implementation(self) -> bool:
        """Whether a tag names PyPy or GraalPy, which have an ABI and a library of their own."""
        others = tuple(row.tag_prefix for row in IMPLEMENTATIONS.values() if row is not CPYTHON)
        return any(tag.interpreter.startswith(others) for tag in self.tags)

    @property
    def is_for_webassembly(self) -> bool:
        """Whether its compiled code is WebAssembly. Under other tags such a file is data."""
        return any("wasm" in tag.platform for tag in self.tags)

    @cached_property
    def promises(self) -> list[Promise]:
        """The systems and processors that its platform tags name.

        Of several versions of one system, only the oldest is given, since it is the strictest.
        """
        every = {promise for tag in self.tags for promise in promises(tag.platform)}
        return sorted({p.machine: p for p in sorted(every, reverse=True)}.values())

    @cached_property
    def variant(self) -> Variant | None:
        """The variant that it is for: the target's, else the one that its local label names."""
        if self.expected.target:
            return self.expected.target.variant
        with suppress(ValueError):
            return Variant.parse(self.version.local or "")
        return None

    @cached_property
    def native(self) -> list[Member]:
        """Members with code for a CPU."""
        return [m for m in self.files if any(binary.format != "GPU" for binary in m.binaries)]

    @cached_property
    def linkage(self) -> Linkage:
        """Which binaries load which, in the wheel and in its providers."""
        binaries = {id(binary): (name, binary) for name, binary, _ in self.loaded}
        return Linkage(binaries.values(), self.expected.providers)

    @cached_property
    def sets_loader_flags(self) -> bool:
        """Whether its Python code changes `dlopen` flags, as with RTLD_GLOBAL."""
        return self._mentions(b"RTLD_GLOBAL", b"setdlopenflags")

    @cached_property
    def sets_file_modes(self) -> bool:
        """Whether its Python code may make a file executable."""
        return self._mentions(b"chmod")

    def _mentions(self, *words: bytes) -> bool:
        """Whether a Python source holds any of the words. Few wheels need this second reading."""
        with suppress(ZipError), self.path.open("rb") as file:
            archive = Archive(file)
            sources = (entry for entry in archive.entries if entry.name.endswith(".py"))
            chunks = (chunk for entry in sources for chunk in archive.chunks(entry))
            return any(word in chunk for chunk in chunks for word in words)
        return False

    @cached_property
    def loaded(self) -> list[tuple[str, Binary, Promise]]:
        """Each library and program that a promised platform would load, with its member's name."""
        return [
            (member.name, binary, promise)
            for member in self.native
            if not is_test_data(member.name)
            for binary in member.binaries
            if binary.role != "object"
            for promise in self.promises
            if promise.fits(binary)
        ]
