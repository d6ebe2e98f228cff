"""A meson-python project's name and version, from the `project()` call alone.

Its backend can only give them by building the whole wheel.
"""

import re
from contextlib import suppress
from pathlib import Path

from orchestrator.config.reading import read_text
from orchestrator.plan.project import Project, pyproject

_TOKEN = re.compile(r"""'''.*?'''|'(?:\\.|[^'\\])*'|#[^\n]*|.""", re.DOTALL)
_LITERAL = re.compile(r"'([^'\\]*)'")


def is_backend(package: Path) -> bool:
    """Whether meson-python builds the package."""
    system = pyproject(package).get("build-system")
    return isinstance(system, dict) and system.get("build-backend") == "mesonpy"


def stated(package: Path) -> Project:
    """What meson.build states in plain strings; nothing for a project of another backend."""
    if not is_backend(package):
        return Project()
    name, version = (_LITERAL.fullmatch(text) for text in _name_and_version(package))
    return Project(name=name[1] if name else None, version=version[1] if version else None)


def version_only(package: Path) -> str | None:
    """A meson.build that computes the same version, and has no language, dependency or target."""
    name, version = _name_and_version(package)
    return f"project({name}, version: {version})\n" if name and version else None


def _name_and_version(package: Path) -> tuple[str, str]:
    """Both as expressions; empty where there is none."""
    with suppress(OSError, ValueError):
        arguments = _arguments(read_text(package / "meson.build"))
        versions = (re.fullmatch(r"version\s*:\s*(.*)", text, re.DOTALL) for text in arguments)
        return arguments[0], next((match[1] for match in versions if match), "")
    return "", ""


def _arguments(text: str) -> list[str]:
    """Those of the first call, which meson requires to be `project()`."""
    arguments, depth = [""], 0
    for token in (match[0] for match in _TOKEN.finditer(text)):
        depth -= token in (")", "]", "}")
        if depth == 0 and token == ")":
            break
        if depth == 1 and token == ",":
            arguments.append("")
        elif depth and not token.startswith("#"):
            arguments[-1] += token
        depth += token in ("(", "[", "{")
    return [argument.strip() for argument in arguments]
