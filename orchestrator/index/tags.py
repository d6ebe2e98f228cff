"""Where a wheel installs and how installers rank it, from its name alone."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import product

from packaging.tags import Tag
from packaging.utils import BuildTag, parse_sdist_filename, parse_wheel_filename
from packaging.version import Version

from orchestrator.model.families import family_named
from orchestrator.model.implementations import CPYTHON, IMPLEMENTATIONS
from orchestrator.model.tags import python_named, split_name, split_platform
from orchestrator.model.target import PLATFORMS, SDIST_SUFFIX, Python

#: A Python and a platform as a target spells them: `("cp314t", "manylinux_x86_64")`.
PythonPlatform = tuple[str, str]

# Stands for every interpreter or platform, also those that no target can name.
ANY = "*"
_MINORS = range(6, 31)
_ANY_IMPLEMENTATION = re.compile(r"py3(\d*)")


@dataclass(frozen=True, slots=True)
class WheelName:
    """The parts of a wheel's file name. An sdist's has no build number and no tags."""

    project: str
    version: Version
    build: BuildTag
    tags: frozenset[Tag]
    #: Old indexes list a `.zip` sdist beside the `.tar.gz`.
    is_zip: bool = False


@lru_cache(maxsize=1 << 18)
def parse(filename: str) -> WheelName:
    """Split the file name of a wheel or an sdist into its parts. Raises ValueError."""
    if filename.endswith((SDIST_SUFFIX, ".zip")):
        return WheelName(
            *parse_sdist_filename(filename), (), frozenset(), filename.endswith(".zip")
        )
    project, version, build, tags = parse_wheel_filename(filename)
    return WheelName(project, version_of(str(version)), build, _shared(tags))


#: Thousands of files have one version, or the same tags, and then hold them once.
version_of = lru_cache(maxsize=1 << 12)(Version)
_shared = cache(frozenset[Tag])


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
    if _names_a_release(one) and _names_a_release(other) and one.abi != other.abi:
        return False
    return all(
        ANY in ours | theirs or ours & theirs
        for ours, theirs in ((_pythons(one), _pythons(other)), (_platforms(one), _platforms(other)))
    )


def _names_a_release(tag: Tag) -> bool:
    """Whether its ABI is that of one release of a Python that has had several, as PyPy 3.11 has."""
    python = python_named(tag)
    return bool(python and python.row.releases and python.has_abi(tag.abi))


def _ranks_below(one: Tag, other: Tag) -> bool:
    if (one.interpreter, one.abi) != (other.interpreter, other.abi):
        ours, theirs = _specificity(one), _specificity(other)
        return ours is not None and theirs is not None and ours < theirs
    if one.platform == "any":
        return other.platform != "any"
    (place, level), (other_place, other_level) = _level(one.platform), _level(other.platform)
    return place == other_place and level < other_level


def _specificity(tag: Tag) -> tuple[int, int] | None:
    if _ANY_IMPLEMENTATION.fullmatch(tag.interpreter):
        return 0, 0
    python = python_named(tag)
    if not python or tag.abi == "none":
        return None
    return (1, python.minor) if tag.abi.startswith("abi3") else (2, 0)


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
    if match := _ANY_IMPLEMENTATION.fullmatch(tag.interpreter):
        minors = _minors(tag, range(int(match[1] or _MINORS.start), _MINORS.stop))
        every = {each for minor in minors for each in _of_every_implementation(minor)}
        return every if match[1] or len(minors) < len(_MINORS) else {ANY, *every}
    python, itself = python_named(tag), f"{tag.interpreter}_{tag.abi}"
    if not python:
        return {itself}
    if python.row is not CPYTHON:
        # The tag itself keeps retention from taking one release's wheel for another's.
        return {itself, python.tag} if tag.abi == "none" or python.has_abi(tag.abi) else {itself}
    last = _MINORS.stop if tag.abi.startswith("abi3") else python.minor + 1
    builds = (False, True) if tag.abi == "none" else ("t" in tag.abi,)
    minors = _minors(tag, range(python.minor, last))
    return {Python(minor, free_threaded).tag for minor in minors for free_threaded in builds}


def _minors(tag: Tag, allowed: range) -> Sequence[int]:
    """Where each Python has a platform of its own, the platform tag says which Python it is."""
    parts = split_platform(tag.platform)
    by_python = family_named(parts[0]).tags_by_python if parts else {}
    own = [minor for minor, platforms in by_python.items() if tag.platform in platforms]
    return [minor for minor in own if minor in allowed] if own else allowed


@cache
def _of_every_implementation(minor: int) -> tuple[str, ...]:
    with_gil = (Python(minor, False, name).tag for name in IMPLEMENTATIONS)
    return (*with_gil, Python(minor, True).tag)
