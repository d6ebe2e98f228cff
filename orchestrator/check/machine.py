"""A machine to install on: the wheel tags that it accepts, and its environment markers."""

import platform as host
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.tags import Tag

from orchestrator.model.families import FAMILIES, LEGACY_MANYLINUX, Floor, family_named
from orchestrator.model.requirements import marker_environment
from orchestrator.model.tags import accepted_platforms, accepted_tags, split_platform
from orchestrator.model.target import Platform, Target

_VERSIONED_NAMES = ["macos", *(name for name, family in FAMILIES.items() if family.versioning)]
_VERSIONED = re.compile(rf"({'|'.join(_VERSIONED_NAMES)})_(\d+)[_.](\d+)_(\w+)")
_TRIPLE = re.compile(r"(x86_64|aarch64|arm64|i686|riscv64)_(?:unknown_|pc_|apple_)?(\w+)")
_SYSTEMS = {"linux_gnu": "linux", "linux_musl": "musl", "windows_msvc": "win"}
_USUAL = {"linux": "linux_x86_64", "macos": "macosx_arm64", "windows": "win_amd64"}

#: Stands for the newest patch release, whichever that is.
NEWEST_PATCH = 99


def parse_platform(text: str) -> tuple[Platform, Floor | None]:
    """The platform that a text names, and its floor if the text has one.

    A recipe's name, a wheel's platform tag (which has a floor), or a triple as uv takes it.
    """
    name = re.sub(r"[-/ ]", "_", text.strip().lower())
    if triple := _TRIPLE.fullmatch(name):
        name = f"{_SYSTEMS.get(triple[2], triple[2])}_{triple[1]}"
    alias, _, arch = name.partition("_")
    if alias in LEGACY_MANYLINUX:
        return Platform.parse(f"manylinux_{arch}"), LEGACY_MANYLINUX[alias]
    if match := _VERSIONED.fullmatch(name):
        return Platform.parse(f"{match[1]}_{match[4]}"), (int(match[2]), int(match[3]))
    if (parts := split_platform(name)) and family_named(parts[0]).versioning:
        return Platform.parse(f"{parts[0]}_{parts[2]}"), parts[1]
    return Platform.parse(_USUAL.get(name, name)), None


def parse_floor(text: str) -> Floor:
    """Read a version of glibc, musl or macOS. Raises ValueError."""
    match = re.fullmatch(r"(\d{1,2})(?:[._](\d{1,3}))?(?:\.\d+)?", text.strip())
    if not match:
        raise ValueError(f"'{text}' is not a system version; write it like '2.28' or '14'")
    return int(match[1]), int(match[2] or 0)


def default_floor(platform: Platform) -> Floor | None:
    """The version of glibc, musl or macOS to assume when none is given.

    This machine's own for its own platform, so that the answer is the one pip gives here.
    """
    if not (versioning := platform.row.versioning):
        return None
    try:
        own = host.libc_ver()[1] if platform.row.libc == "glibc" else host.mac_ver()[0]
        if platform == Platform.host():
            return parse_floor(own)
    except ValueError:
        pass
    return versioning.assumed


def describe_floor(family: str, floor: Floor) -> str:
    """A floor in words: `glibc 2.28`, `macOS 14`."""
    versioning = family_named(family).versioning
    assert versioning, "only a family whose tags name a version has floors"
    whole = versioning.major_only_from and floor[0] >= versioning.major_only_from
    return f"{versioning.name} {floor[0]}" + ("" if whole else f".{floor[1]}")


@dataclass(frozen=True)
class Machine:
    """A machine that wheels might be installed on.

    `floor` is its glibc, musl or macOS version, and `patch` its Python's third number.
    `abi` names another release of PyPy or GraalPy than the newest.
    """

    target: Target
    floor: Floor | None
    patch: int = NEWEST_PATCH
    abi: str | None = None

    @property
    def system(self) -> str | None:
        """Its glibc, musl or macOS version in words; None where tags name no version."""
        return describe_floor(self.target.platform.family, self.floor) if self.floor else None

    @cached_property
    def rank_of(self) -> Callable[[frozenset[Tag]], int | None]:
        """How well a wheel's tags fit, 0 being best; None if they do not.

        It is cached, because thousands of wheels share a few dozen sets of tags.
        """
        return cache(self._rank)

    def _rank(self, tags: frozenset[Tag]) -> int | None:
        kinds, platforms = self._kinds, self.platforms
        ranks = [
            kinds[kind] * len(platforms) + platforms.get(tag.platform, 0)
            for tag in tags
            if (tag.platform in platforms or tag.platform == "any")
            and (kind := (tag.interpreter, tag.abi, tag.platform == "any")) in kinds
        ]
        return min(ranks, default=None)

    def runs(self, requires_python: str | None) -> bool:
        """Whether its Python meets a Requires-Python."""
        version = self.environment["python_full_version"]
        return not requires_python or _allows(requires_python, version)

    @cached_property
    def platforms(self) -> dict[str, int]:
        """Each platform tag that it accepts, with its rank."""
        names = dict.fromkeys(accepted_platforms(self.target, self.floor))
        return {name: rank for rank, name in enumerate(names)}

    @cached_property
    def environment(self) -> dict[str, str]:
        """The value of each environment marker on it."""
        platform = self.target.platform
        kernel = {"platform_release": platform.row.kernel(self.floor or (0, 0))}
        system = platform.row.markers_on(platform.arch) | kernel | {"platform_version": ""}
        return marker_environment(system, self.target.python, self.patch)

    @cached_property
    def _kinds(self) -> dict[tuple[str, str, bool], int]:
        """Ranks by interpreter, ABI and purity. With each platform there would be thousands."""
        accepted = accepted_tags(self.target.python, "some", self.abi)
        kinds = dict.fromkeys((tag.interpreter, tag.abi, tag.platform == "any") for tag in accepted)
        return {kind: rank for rank, kind in enumerate(kinds)}


@cache
def on_newest_system(machine: Machine) -> Machine:
    """The same machine with a glibc, musl or macOS that is new enough for any wheel."""
    versioning = machine.target.platform.row.versioning
    return Machine(machine.target, versioning.newest if versioning else None, abi=machine.abi)


@lru_cache(maxsize=4096)
def _allows(requires_python: str, version: str) -> bool:
    try:
        return SpecifierSet(requires_python).contains(version)
    except InvalidSpecifier:
        # pip ignores one that it cannot read.
        return True
