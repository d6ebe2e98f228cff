"""The table of interpreters: all that differs between implementations of Python.

Code asks a row and does not test an implementation's name, so a further one is a further row.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from packaging.tags import Tag, cpython_tags


@dataclass(frozen=True, kw_only=True)
class Implementation:
    """One row of the table: an implementation of Python 3, whatever its version."""

    name: str
    #: The lowest format of a stored document that can name the implementation.
    format: int
    #: What stands before the version in a target and in a wheel's tag: `cp`.
    abbreviation: str
    #: What stands before the version in a recipe; nothing for CPython.
    prefix: str
    #: What people may write before the version.
    spellings: tuple[str, ...]
    #: The environment markers that hold for every version.
    markers: Mapping[str, str]
    #: The first minor version with a free-threaded build; None if there is none.
    first_free_threaded: int | None
    #: Whether it loads abi3 wheels. A free-threaded build never does.
    has_stable_abi: bool
    #: The tags of compiled wheels that it accepts, best first, given its minor version, whether
    #: it is free-threaded, and one platform tag.
    own_tags: Callable[[int, bool, str], Iterable[Tag]]


def _cpython_tags(minor: int, free_threaded: bool, platform: str) -> Iterable[Tag]:
    abi = f"cp3{minor}" + "t" * free_threaded + "m" * (minor < 8)
    return cpython_tags((3, minor), [abi], [platform])


CPYTHON = Implementation(
    name="cpython",
    format=1,
    abbreviation="cp",
    prefix="",
    spellings=("", "cp", "py", "python", "cpython"),
    markers={"implementation_name": "cpython", "platform_python_implementation": "CPython"},
    first_free_threaded=13,
    has_stable_abi=True,
    own_tags=_cpython_tags,
)

IMPLEMENTATIONS = {implementation.name: implementation for implementation in (CPYTHON,)}


def implementation_named(name: str) -> Implementation:
    """The row of an implementation. Raises ValueError for one that the table lacks."""
    if name not in IMPLEMENTATIONS:
        known = ", ".join(IMPLEMENTATIONS)
        raise ValueError(f"'{name}' is not an implementation of Python; there is {known}")
    return IMPLEMENTATIONS[name]
