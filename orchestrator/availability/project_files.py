"""Read a pyproject.toml or a pylock.toml."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.markers import Marker
from packaging.utils import canonicalize_name

from orchestrator.availability.demands import (
    Demand,
    Demands,
    parse_requirement,
    read_text,
    read_toml,
)
from orchestrator.availability.pages import entry_for
from orchestrator.errors import UsageError
from orchestrator.network.urls import as_url, masked

TomlTable = dict[str, Any]


def read_project_file(
    path: Path, into: Demands, extras: Sequence[str], groups: Sequence[str] = ()
) -> None:
    """Add to `into` what a pyproject.toml or a pylock.toml asks for.

    Takes those of `extras` and `groups` that the file defines; the caller reports the rest.
    """
    document = read_toml(path)
    read = _read_lock if "lock-version" in document else _read_pyproject
    try:
        read(path, document, into, extras, groups)
    except ExceptionGroup as errors:
        raise UsageError(masked(f"{path}: {'; '.join(map(str, errors.exceptions))}")) from None
    except KeyError as error:
        raise UsageError(f"{path}: a table lacks the key {error}") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise UsageError(masked(f"{path} does not have the standard layout: {error}")) from None


def _read_pyproject(
    path: Path, document: TomlTable, into: Demands, extras: Sequence[str], groups: Sequence[str]
) -> None:
    defined = document.get("dependency-groups", {})
    if "project" not in document and not (defined and groups):
        raise UsageError(
            f"{path} has no [project] table; choose a --group, or export its requirements to a file"
        )
    project = _OwnProject(path, document, extras)
    into.extras |= set(project.optional)
    into.groups |= set(names := {canonicalize_name(name) for name in defined})
    if python := document.get("project", {}).get("requires-python"):
        into.requires_python[path.name] = str(python)
    chosen = [group for group in groups if group in names]
    lines = [*project.required, *(resolve_dependency_groups(defined, *chosen) if chosen else ())]
    into.wanted += project.demands(lines, None, ())
    for extra in filter(project.optional.__contains__, extras):
        into.wanted += project.demands(project.optional[extra], None, (extra,))


class _OwnProject:
    """The project itself is the user's to build; only what it needs is asked about."""

    def __init__(self, path: Path, document: TomlTable, extras: Sequence[str]) -> None:
        self._path = path
        table = document.get("project", {})
        self._name = canonicalize_name(table.get("name", ""))
        self._dynamic = document.get("tool", {}).get("setuptools", {}).get("dynamic", {})
        self.required = table.get("dependencies", [])
        optional = table.get("optional-dependencies", {})
        if "dependencies" in table.get("dynamic", ()):
            self.required = self._lines(self._dynamic.get("dependencies"))
        if "optional-dependencies" in table.get("dynamic", ()) and extras:
            files = self._dynamic.get("optional-dependencies") or {"": None}
            optional = {extra: self._lines(source) for extra, source in files.items()}
        self.optional: TomlTable = {
            canonicalize_name(name): lines for name, lines in optional.items()
        }
        if not all(isinstance(lines, list) for lines in (self.required, *optional.values())):
            raise TypeError("dependencies must be a list of strings")

    def demands(
        self, lines: Sequence[str], condition: Marker | None, inside: tuple[str, ...]
    ) -> Iterator[Demand]:
        """An extra may include others by naming its own project."""
        for line in lines:
            requirement = parse_requirement(line, f"{self._path}: ")
            if canonicalize_name(requirement.name) != self._name:
                yield Demand(requirement, condition)
                continue
            markers = [f"({marker})" for marker in (condition, requirement.marker) if marker]
            both = Marker(" and ".join(markers)) if markers else None
            for extra in sorted(set(map(canonicalize_name, requirement.extras)) - set(inside)):
                if extra not in self.optional:
                    raise UsageError(f"{self._path}: '{line}' names an extra that is not defined")
                yield from self.demands(self.optional[extra], both, (*inside, extra))

    def _lines(self, source: TomlTable | None) -> list[str]:
        if not source:
            raise UsageError(
                f"{self._path}: its dependencies are dynamic, and check runs no code; "
                "give them in a requirements file"
            )
        names = [source["file"]] if isinstance(source["file"], str) else source["file"]
        lines = (line for name in names for line in read_text(self._path.parent / name).split("\n"))
        return [text for line in lines if (text := f" {line}".partition(" #")[0].strip())]


def _read_lock(
    path: Path, document: TomlTable, into: Demands, extras: Sequence[str], groups: Sequence[str]
) -> None:
    if not str(document["lock-version"]).startswith("1."):
        raise UsageError(f"{path} has lock-version {document['lock-version']}; only 1.x is known")
    default = set(map(canonicalize_name, document.get("default-groups", ())))
    into.extras |= set(map(canonicalize_name, document.get("extras", ())))
    into.groups |= default | set(map(canonicalize_name, document.get("dependency-groups", ())))
    if python := document.get("requires-python"):
        into.requires_python[path.name] = str(python)
    chosen = {"extras": frozenset(extras), "dependency_groups": frozenset({*default, *groups})}
    for package in document["packages"]:
        if "directory" in package:
            continue
        files = [*package.get("wheels", ()), *filter(None, [package.get("sdist")])]
        into.locked[canonicalize_name(package["name"])] += [_entry(f, package, path) for f in files]
        requirement = parse_requirement(_pin(package, path), f"{path}: ")
        marker = Marker(package["marker"]) if package.get("marker") else None
        into.wanted.append(Demand(requirement, marker, chosen))


def _pin(package: TomlTable, lock: Path) -> str:
    name = package["name"]
    if vcs := package.get("vcs"):
        return f"{name} @ {vcs['type']}+{vcs.get('url') or _url(vcs, lock)}@{vcs['commit-id']}"
    if archive := package.get("archive"):
        return f"{name} @ {_url(archive, lock)}"
    return f"{name}=={package['version']}" if "version" in package else str(name)


def _url(file: TomlTable, lock: Path) -> str:
    return as_url(file.get("path") or file["url"], lock.parent)


def _entry(file: TomlTable, package: TomlTable, lock: Path) -> TomlTable:
    entry = entry_for(_url(file, lock))
    return entry | {
        "filename": file.get("name", entry["filename"]),
        "hashes": file.get("hashes", {}),
        "size": file.get("size"),
        "upload-time": str(file.get("upload-time", "")),
        "requires-python": package.get("requires-python"),
    }
