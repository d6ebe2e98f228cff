"""The packages of a repository that holds several, and what they ask of one another."""

import configparser
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from orchestrator.config.reading import read_text
from orchestrator.errors import UsageError, suggestion
from orchestrator.model.requirements import as_requirement
from orchestrator.plan.project import has_build_files, pyproject, read_static

_DEEPEST = 3
_ASIDE = {
    *("test", "tests", "testing", "doc", "docs", "example", "examples", "benchmarks", "templates"),
    *("third_party", "third-party", "thirdparty", "vendor", "vendored", "external", "extern"),
    *("build", "dist", "node_modules", "site-packages"),
}


@dataclass(frozen=True, kw_only=True)
class Package:
    """A package in a repository. `name` is its project's, or else its folder's.

    `requires` are the projects that it needs to build or to run, and `extras` those of its extras.
    """

    name: str
    subdirectory: str
    requires: frozenset[str]
    extras: frozenset[str]


def is_package(folder: Path) -> bool:
    """Whether a folder can be built. A workspace's top has a pyproject.toml only for its tools."""
    if (folder / "setup.py").is_file():
        return True
    document = pyproject(folder)
    uv = _table(_table(document, "tool"), "uv")
    only_gathers = "workspace" in uv or uv.get("package") is False
    return "build-system" in document or ("project" in document and not only_gathers)


def packages_in(root: Path) -> dict[str, Package]:
    """The packages at and below a folder, by name, apart from examples and vendored ones."""
    found: dict[str, Package] = {}
    for folder in _folders(root):
        with suppress(UsageError):
            if has_build_files(folder) and is_package(folder):
                package = _package(folder, root)
                found.setdefault(package.name, package)
    return found


def with_needs(packages: Mapping[str, Package], names: Iterable[str]) -> list[Package]:
    """The packages of these names or folders, and the siblings that they require."""
    by_folder = {package.subdirectory: name for name, package in packages.items()}
    waiting = []
    for text in names:
        name = by_folder.get(text.strip("/"), canonicalize_name(text))
        if name not in packages:
            raise UsageError(f"the source has no package '{text}'{suggestion(name, packages)}")
        waiting.append(name)
    chosen: set[str] = set()
    while waiting:
        chosen.add(name := waiting.pop())
        waiting += packages[name].requires & packages.keys() - chosen
    return [package for name, package in packages.items() if name in chosen]


def links(packages: Sequence[Package], known: Collection[str]) -> dict[str, dict[str, list[str]]]:
    """Each package's `needs` and `pins` among the `known`, less needs that close a cycle."""
    needs: dict[str, list[str]] = {package.name: [] for package in packages}

    def reaches(start: str, goal: str) -> bool:
        seen, waiting = set(), [start]
        while waiting:
            seen.add(name := waiting.pop())
            waiting += (need for need in needs.get(name, ()) if need not in seen)
        return goal in seen

    found = {}
    for package in packages:
        for name in sorted(package.requires.intersection(known)):
            if not reaches(name, package.name):
                needs[package.name].append(name)
        pins = sorted(package.extras.intersection(known) - package.requires - {package.name})
        keys = {"needs": needs[package.name], "pins": pins}
        found[package.name] = {key: names for key, names in keys.items() if names}
    return found


def _folders(root: Path) -> Iterator[Path]:
    for folder, inside, files in os.walk(root):
        is_last = len(Path(folder).relative_to(root).parts) >= _DEEPEST or "__init__.py" in files
        wanted = (name for name in inside if name[0] != "." and name.lower() not in _ASIDE)
        inside[:] = [] if is_last and Path(folder) != root else sorted(wanted)
        yield Path(folder)


def _package(folder: Path, root: Path) -> Package:
    document, parser = pyproject(folder), configparser.ConfigParser(interpolation=None)
    with suppress(OSError, ValueError, configparser.Error):
        parser.read_string(read_text(folder / "setup.cfg"))
    project, section = _table(document, "project"), "options.extras_require"
    required = [
        _table(document, "build-system").get("requires"),
        project.get("dependencies"),
        parser.get("options", "install_requires", fallback="").splitlines(),
    ]
    optional = [
        *_table(project, "optional-dependencies").values(),
        *(text.splitlines() for text in (parser[section].values() if section in parser else ())),
    ]
    return Package(
        name=canonicalize_name(read_static(folder).name or folder.name),
        subdirectory="" if folder == root else folder.relative_to(root).as_posix(),
        requires=_names(required),
        extras=_names(optional),
    )


def _table(document: Mapping[str, Any], key: str) -> dict[str, Any]:
    found = document.get(key)
    return found if isinstance(found, dict) else {}


def _names(lists: Iterable[object]) -> frozenset[str]:
    texts = (str(text) for each in lists if isinstance(each, list) for text in each)
    return frozenset(canonicalize_name(r.name) for r in map(as_requirement, texts) if r)
