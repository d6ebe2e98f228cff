"""Where a wheel installs and how installers rank it, from its name alone."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product

from packaging.tags import Tag
from packaging.utils import BuildTag, parse_wheel_filename
from packaging.version import Version

from orchestrator.model.tags import split_name, split_platform
from orchestrator.model.target import PLATFORMS

#: A Python and a platform as a target spells them: `("cp314t", "manylinux_x86_64")`.
PythonPlatform = tuple[str, str]

# Stands for every interpreter or platform, also those that no target can name.
ANY = "*"
_MINORS = range(6, 31)
_CPYTHON = re.compile(r"(cp|py)3(\d*)")


@dataclass(frozen=True)
class WheelName:
    """The parts of a wheel's file name."""

    project: str
    version: Version
    build: BuildTag
    tags: frozenset[Tag]


@lru_cache(maxsize=1 << 16)
def parse(filename: str) -> WheelName:
    """Split a wheel's file name into its parts. Raises ValueError."""
    return WheelName(*parse_wheel_filename(filename))


@cache
def places(tags: frozenset[Tag]) -> frozenset[PythonPlatform]:
    """Every pair of Python and platform on which a wheel with these tags installs."""
    return frozenset(place for tag in tags for place in product(_pythons(tag), _platforms(tag)))


@cache
def overlap(ours: frozenset[Tag], theirs: frozenset[Tag]) -> bool:
    """Whether some environment accepts both."""
    return any(_share_a_place(one, other) for one, other in product(ours, theirs))


def may_outrank(one: WheelName, other: WheelName) -> bool:
    """Whether an installer that accepts both might prefer `one`. In doubt it might."""
    tied = other.tags if one.build < other.build else frozenset()
    return any(
        _share_a_place(ours, theirs) and not _ranks_below(ours, theirs)
        for ours, theirs in product(one.tags - tied, other.tags)
    )


def _share_a_place(one: Tag, other: Tag) -> bool:
    return all(
        ANY in ours | theirs or ours & theirs
        for ours, theirs in ((_pythons(one), _pythons(other)), (_platforms(one), _platforms(other)))
    )


def _ranks_below(one: Tag, other: Tag) -> bool:
    if (one.interpreter, one.abi) != (other.interpreter, other.abi):
        ours, theirs = _specificity(one), _specificity(other)
        return ours is not None and theirs is not None and ours < theirs
    if one.platform == "any":
        return other.platform != "any"
    (place, level), (other_place, other_level) = _level(one.platform), _level(other.platform)
    return place == other_place and level < other_level


def _specificity(tag: Tag) -> tuple[int, int] | None:
    match = _CPYTHON.fullmatch(tag.interpreter)
    if match and match[1] == "py":
        return 0, 0
    if not match or tag.abi == "none":
        return None
    return (1, int(match[2] or 0)) if tag.abi.startswith("abi3") else (2, 0)


def _level(platform: str) -> tuple[str, tuple[int, ...]]:
    """`manylinux_2_28_x86_64` is `manylinux_x86_64` at level 2.28."""
    if parts := split_platform(platform):
        family, floor, arch = parts
        return f"{family}_{arch}", floor
    return platform, ()


def _platforms(tag: Tag) -> set[str]:
    name = _level(tag.platform)[0]
    if name == "any":
        return {ANY, *map(str, PLATFORMS)}
    if parts := split_name(name):
        family, arch = parts
        return {name, *map(family.platform_name, family.slices.get(arch, ()))}
    return {f"many{name}", f"musl{name}"} if name.startswith("linux_") else {name}


def _pythons(tag: Tag) -> set[str]:
    match = _CPYTHON.fullmatch(tag.interpreter)
    if not match:
        return {f"{tag.interpreter}_{tag.abi}"}
    if not match[2]:
        return {ANY, *_cpythons(_MINORS, "", "t")}
    onwards = range(int(match[2]), _MINORS.stop)
    if match[1] == "py":
        return _cpythons(onwards, "", "t")
    if tag.abi == "none":
        return _cpythons(onwards[:1], "", "t")
    minors = onwards if tag.abi.startswith("abi3") else [int(match[2])]
    return _cpythons(minors, "t" * ("t" in tag.abi))


def _cpythons(minors: Iterable[int], *suffixes: str) -> set[str]:
    return {f"cp3{minor}{suffix}" for minor in minors for suffix in suffixes}
