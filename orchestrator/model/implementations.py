"""The table of interpreters: all that differs between implementations of Python.

Code asks a row and does not test an implementation's name, so a further one is a further row.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from packaging.tags import Tag, cpython_tags, generic_tags


@dataclass(frozen=True, kw_only=True)
class Implementation:
    """One row of the table: an implementation of Python 3, whatever its version."""

    name: str
    #: What stands before the version in a target: `cp`.
    abbreviation: str
    #: What stands before the version in a wheel's tag.
    tag_prefix: str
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
    #: Its ABI tag, from `minor`, `flags` (such as `t`) and `release`.
    abi: str
    #: Where the ABI also changes with the implementation's own releases: from each minor version
    #: on, the release that cibuildwheel builds with.
    releases: Mapping[int, str] = field(default_factory=dict)
    #: The tags of compiled wheels that it accepts, best first, given its minor version, its ABI
    #: and one platform tag.
    own_tags: Callable[[int, str, str], Iterable[Tag]]


CPYTHON = Implementation(
    name="cpython",
    abbreviation="cp",
    tag_prefix="cp",
    prefix="",
    spellings=("", "cp", "py", "python", "cpython"),
    markers={"implementation_name": "cpython", "platform_python_implementation": "CPython"},
    first_free_threaded=13,
    has_stable_abi=True,
    abi="cp3{minor}{flags}",
    own_tags=lambda minor, abi, platform: cpython_tags((3, minor), [abi], [platform]),
)
PYPY = Implementation(
    name="pypy",
    abbreviation="pp",
    tag_prefix="pp",
    prefix="pypy",
    spellings=("pypy", "pp"),
    markers={"implementation_name": "pypy", "platform_python_implementation": "PyPy"},
    first_free_threaded=None,
    has_stable_abi=False,
    abi="pypy3{minor}_pp{release}",
    releases={0: "73", 11: "80", 12: "81"},
    own_tags=lambda minor, abi, platform: generic_tags(f"pp3{minor}", [abi], [platform]),
)
GRAALPY = Implementation(
    name="graalpy",
    abbreviation="gp",
    tag_prefix="graalpy",
    prefix="graalpy",
    spellings=("graalpy", "gp"),
    markers={"implementation_name": "graalpy", "platform_python_implementation": "GraalVM"},
    first_free_threaded=None,
    has_stable_abi=False,
    abi="graalpy{release}_3{minor}_native",
    releases={0: "240", 11: "242", 12: "250", 13: "253"},
    own_tags=lambda minor, abi, platform: generic_tags(f"graalpy3{minor}", [abi], [platform]),
)

IMPLEMENTATIONS = {row.name: row for row in (CPYTHON, PYPY, GRAALPY)}


def implementation_named(name: str) -> Implementation:
    """The row of an implementation. Raises ValueError for one that the table lacks."""
    if name not in IMPLEMENTATIONS:
        known = ", ".join(IMPLEMENTATIONS)
        raise ValueError(f"'{name}' is not an implementation of Python; there is {known}")
    return IMPLEMENTATIONS[name]
