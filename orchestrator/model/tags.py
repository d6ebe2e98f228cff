"""What wheel tags say of Pythons and systems."""

import re
from collections.abc import Iterable, Iterator

from packaging.tags import Tag, compatible_tags

from orchestrator.model.families import FAMILIES, LEGACY_MANYLINUX, MANYLINUX, Family, Floor
from orchestrator.model.target import Python

_VERSIONED = re.compile(r"([a-z]+)_(\d{1,3})_(\d{1,3})_(\w+)")


def split_platform(tag: str) -> tuple[str, Floor, str] | None:
    """The family, floor and processor of a platform tag; None for one without a floor."""
    prefix, _, arch = tag.partition("_")
    if arch and prefix in LEGACY_MANYLINUX:
        return MANYLINUX.name, LEGACY_MANYLINUX[prefix], arch
    match = _VERSIONED.fullmatch(tag)
    if match and (family := FAMILIES.get(match[1])) and family.versioning:
        return family.name, (int(match[2]), int(match[3])), match[4]
    return None


def split_name(name: str) -> tuple[Family, str] | None:
    """The family and processor of a name like `win32`; None for a family that has no row."""
    for family in FAMILIES.values():
        for arch, irregular in family.irregular_names.items():
            if name == irregular:
                return family, arch
    prefix, _, arch = name.partition("_")
    return (FAMILIES[prefix], arch) if prefix in FAMILIES else None


def accepted_tags(python: Python, platform: str) -> Iterator[Tag]:
    """The tags that an installer takes for a Python on one platform tag, best first."""
    yield from python.row.own_tags(python.minor, python.free_threaded, platform)
    yield from compatible_tags((3, python.minor), python.interpreter, [platform])


def is_platform_wheel(tags: Iterable[Tag]) -> bool:
    """Whether these are tags such as `py3-none-win_amd64`, which name a platform but no Python."""
    return all(tag.interpreter.startswith("py") and tag.platform != "any" for tag in tags)
