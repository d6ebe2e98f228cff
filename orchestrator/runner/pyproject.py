"""The `[build-system]` of the job's own copy of a project."""

from collections.abc import Sequence
from pathlib import Path

import tomlkit
from tomlkit.exceptions import TOMLKitError

from orchestrator.runner.stop import StopError

#: What PEP 517 front ends assume of a project that does not say.
_DEFAULT_REQUIRES = ("setuptools>=40.8.0",)


def build_requires(package: Path) -> list[str]:
    requires = _read(package).unwrap().get("build-system", {}).get("requires", _DEFAULT_REQUIRES)
    if not isinstance(requires, list | tuple) or not all(isinstance(r, str) for r in requires):
        raise StopError("pyproject.toml: build-system.requires is not a list of strings", "unknown")
    return list(requires)


def dependencies(package: Path) -> list[str]:
    """Those that are written in pyproject.toml."""
    return list(_read(package).unwrap().get("project", {}).get("dependencies", ()))


def set_build_requires(package: Path, requires: Sequence[str]) -> None:
    if list(requires) != build_requires(package):
        _set(package, "build-system", "requires", requires)


def set_dependencies(package: Path, requires: Sequence[str]) -> None:
    if list(requires) != dependencies(package):
        _set(package, "project", "dependencies", requires)


def _set(package: Path, table: str, key: str, value: Sequence[str]) -> None:
    document, file = _read(package), package / "pyproject.toml"
    document.setdefault(table, {})[key] = list(value)
    # It may be a link to a file that other packages share.
    file.unlink(missing_ok=True)
    file.write_bytes(document.as_string().encode())


def _read(package: Path) -> tomlkit.TOMLDocument:
    try:
        return tomlkit.parse((package / "pyproject.toml").read_bytes().decode("utf-8-sig"))
    except FileNotFoundError:
        return tomlkit.document()
    except (TOMLKitError, UnicodeDecodeError) as error:
        raise StopError(f"pyproject.toml cannot be read: {error}", "unknown") from None
