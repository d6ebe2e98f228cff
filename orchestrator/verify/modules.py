"""Which member of a wheel Python imports under each name."""

import re
from collections.abc import Iterable

from orchestrator.verify.subject import install_path

_MODULE = re.compile(r"([^.]+?)(/__init__)?(\.pyc?|(\.[\w-]+)?\.(so|pyd|fwork))")
_USUAL = re.compile(r"(?:^|/)\w+(\.pyc?|(\.(cp|abi|pypy|graalpy)[\w-]+)?\.(so|pyd))$")


def find_modules(members: Iterable[str]) -> dict[str, str]:
    """By dotted name, the member that an import finds, going by paths alone.

    As in Python, a package wins over a module, an extension over a source, and that over bytecode.
    """
    found = {}
    for member in sorted(members, key=lambda m: (is_package(m), is_compiled(m), m[-1] == "y")):
        if match := _MODULE.fullmatch(install_path(member)):
            found[match[1].replace("/", ".")] = member
    return found


def has_usual_name(member: str) -> bool:
    """Whether an `import` statement can name the file, and an interpreter knows its suffix."""
    return bool(_USUAL.search(member))


def is_package(member: str) -> bool:
    """Whether a module's member is the `__init__` of a package."""
    return "/__init__." in member


def is_compiled(member: str) -> bool:
    """Whether a module's member is an extension module."""
    return not member.endswith((".py", ".pyc"))
