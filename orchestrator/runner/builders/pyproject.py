"""Read and change the job's own copy of pyproject.toml."""

import tomllib
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import tomlkit
from tomlkit.exceptions import TOMLKitError

from orchestrator.runner.workbench import StopError

T = TypeVar("T")

#: What PEP 517 front ends assume of a project that does not say.
_DEFAULT_REQUIRES = ("setuptools>=40.8.0",)
#: A job asks the same text many times. Callers do not change what they are given.
_loads = lru_cache(maxsize=8)(tomllib.loads)


def build_requires(package: Path) -> list[str]:
    """A package's `build-system.requires`, or what front ends assume without it."""
    return _get(package, "build-system", "requires", _DEFAULT_REQUIRES)


def build_backend(package: Path) -> str:
    """A package's `build-system.build-backend`; empty if it names none."""
    return str(_plain(package).get("build-system", {}).get("build-backend", ""))


def dependencies(package: Path) -> list[str]:
    """A package's dependencies, as far as they are written in pyproject.toml."""
    return _get(package, "project", "dependencies", ())


def set_build_requires(package: Path, requires: Sequence[str]) -> None:
    """Write `build-system.requires`, unless that would change nothing."""
    if list(requires) != build_requires(package):
        _set(package, "build-system", "requires", requires)


def set_dependencies(package: Path, requires: Sequence[str]) -> None:
    """Write `project.dependencies`, unless that would change nothing."""
    if list(requires) != dependencies(package):
        _set(package, "project", "dependencies", requires)


def as_plain(package: Path) -> dict[str, Any]:
    """A package's pyproject.toml; empty if it has none that can be read."""
    try:
        return _plain(package)
    except StopError:
        return {}


def name_for_hatch_vcs(package: Path, project: str) -> None:
    """Make hatch-vcs give setuptools-scm the project's name, by which it finds its variable."""
    document = _read(package)
    tool: Any = document["tool"]
    version = tool["hatch"]["version"]
    if "raw-options" not in version:
        version["raw-options"] = tomlkit.inline_table()
    version["raw-options"]["dist_name"] = project
    _write(package, document)


def fix_version(package: Path, version: str) -> bool:
    """Write the version where PEP 621 or Poetry has it. False if the file has no such table."""
    document = _read(package)
    tool: Any = document.get("tool", {})
    table: Any = document.get("project", tool.get("poetry"))
    if table is None:
        return False
    table["version"] = version
    if "version" in table.get("dynamic", ()):
        table["dynamic"].remove("version")
        # These refuse a source for a version that is not dynamic.
        tool.get("scikit-build", {}).get("metadata", {}).pop("version", None)
        tool.get("pdm", {}).pop("version", None)
        providers = (each.unwrap() for each in tool.pop("dynamic-metadata", ()))
        # Those that ask git name no field.
        others = (each for each in providers if "_scm" not in str(each.get("provider")))
        if kept := [each for each in others if each.get("field") != "version"]:
            tool["dynamic-metadata"] = kept
    _write(package, document)
    return True


def _get(package: Path, table: str, key: str, default: Sequence[str]) -> list[str]:
    found = _plain(package).get(table, {})
    value = found.get(key, list(default)) if isinstance(found, dict) else None
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise StopError(f"pyproject.toml: {table}.{key} is not a list of strings", "unknown")
    return value


def _set(package: Path, table: str, key: str, value: Sequence[str]) -> None:
    document = _read(package)
    document.setdefault(table, {})[key] = list(value)
    _write(package, document)


def _write(package: Path, document: tomlkit.TOMLDocument) -> None:
    file = package / "pyproject.toml"
    # It may be a link to a file that other packages share.
    file.unlink(missing_ok=True)
    file.write_bytes(document.as_string().encode())


def _read(package: Path) -> tomlkit.TOMLDocument:
    """The file for editing, with its comments and layout."""
    return _parsed(package, tomlkit.parse)


def _plain(package: Path) -> dict[str, Any]:
    return _parsed(package, _loads)


def _parsed(package: Path, parse: Callable[[str], T]) -> T:
    try:
        return parse((package / "pyproject.toml").read_bytes().decode("utf-8-sig"))
    except FileNotFoundError:
        return parse("")
    except (TOMLKitError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise StopError(f"pyproject.toml cannot be read: {error}", "unknown") from None
