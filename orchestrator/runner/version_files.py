"""The file from which a build backend reads a project's version, and the literal in it."""

import ast
import configparser
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_ANY_NAME = r"_*version_*"
_MOST_IMPORTS = 4
#: As in `tuple(map(int, __version__.split(".")))`; the first three parts stay numbers.
_AS_NUMBERS = re.compile(
    rb"""(?im)^(?=.*\bint\b).*(?<![\w.])_*version_*\.split\(\s*["']\.["']\s*\)(?!\[(?:0?:[123]|[012])\])"""
)


@dataclass(frozen=True)
class VersionFile:
    """A file that assigns the version to a name. Without a `name` it holds nothing else."""

    path: Path
    name: str | None = _ANY_NAME

    def find(self) -> re.Match[bytes] | None:
        """The version's place in the file, as the group `version`."""
        with suppress(OSError):
            return re.search(self._pattern, self.path.read_bytes())
        return None

    @property
    def _pattern(self) -> bytes:
        if self.name is None:
            return rb"\A(?:\xef\xbb\xbf)?\s*(?P<version>v?\d\S*)\s*\Z"
        target = rf"(?:\w+ *= *)*{self.name} *(?::[^=\n]+)?= *(?:\w+ *= *)*"
        return rf"""(?im)^(?:\xef\xbb\xbf)?{target}(["'])(?P<version>v?\d[\w.!+-]*)\1""".encode()


def table(document: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    """The table under these keys; empty if there is none."""
    found: Any = document
    for key in keys:
        found = found.get(key) if isinstance(found, Mapping) else None
    return dict(found) if isinstance(found, Mapping) else {}


def setup_cfg(package: Path) -> dict[str, dict[str, str]]:
    """The sections of a package's setup.cfg; none if it cannot be read."""
    parser = configparser.ConfigParser(interpolation=None)
    with suppress(OSError, ValueError, configparser.Error):
        parser.read(package / "setup.cfg", encoding="utf-8-sig")
    return {name: dict(parser[name]) for name in parser.sections()}


def of_backend(package: Path, document: Mapping[str, Any], project: str) -> VersionFile | None:
    """Where setuptools, flit, hatch, pdm or scikit-build-core reads the version, if in a file."""
    return next((file for file in _candidates(package, document, project) if file.find()), None)


def hazard(file: VersionFile, package: Path) -> str | None:
    """Why a nightly's version in this file could break the build or the import."""
    read = re.compile(
        rb"(?i)file\s*\(\s*(READ|STRINGS)\s[^)]*" + re.escape(file.path.name.encode())
    )
    with suppress(OSError):
        if read.search((package / "CMakeLists.txt").read_bytes()):
            return "CMakeLists.txt reads it"
    found = file.find()
    if found and re.fullmatch(rb"[\d.]+", found["version"]):
        for other in (file.path, *file.path.parent.glob("*.py"), package / "setup.py"):
            if other.is_file() and _AS_NUMBERS.search(other.read_bytes()):
                return f"{other.name} takes every part of the version for a number"
    return None


def _candidates(package: Path, document: Mapping[str, Any], project: str) -> Iterator[VersionFile]:
    if "version" in table(document, "project"):
        return
    tool, cfg = table(document, "tool"), setup_cfg(package)
    for path in (
        table(tool, "hatch", "version").get("path"),
        table(tool, "pdm", "version").get("path"),
        table(tool, "scikit-build", "metadata", "version").get("input"),
    ):
        if isinstance(path, str) and path.endswith(".py"):
            yield VersionFile(package / path)
    dynamic = table(tool, "setuptools", "dynamic", "version")
    directive, _, argument = cfg.get("metadata", {}).get("version", "").partition(":")
    dynamic.setdefault(directive.strip(), argument.strip())
    if "flit" in str(table(document, "build-system").get("build-backend")):
        module = table(tool, "flit", "module").get("name")
        module = module or table(tool, "flit", "metadata").get("module")
        name = table(document, "project").get("name", project)
        dynamic["attr"] = f"{module or str(name).replace('-', '_')}.__version__"
    if file := dynamic.get("file"):
        yield VersionFile(package / str(file[0] if isinstance(file, list) else file), None)
    if attribute := dynamic.get("attr"):
        module, _, name = str(attribute).rpartition(".")
        for root in _roots(package, tool, cfg):
            yield from _assigned(root, root.joinpath(*module.split(".")), name, _MOST_IMPORTS)


def _roots(package: Path, tool: Mapping[str, Any], cfg: Mapping[str, Any]) -> list[Path]:
    """The folders in which the top-level packages may lie."""
    where = table(tool, "setuptools", "packages", "find").get("where", [])
    named = [
        table(tool, "setuptools", "package-dir").get(""),
        *re.findall(r"(?m)^\s*=\s*(\S+)", table(cfg, "options").get("package_dir", "")),
        *(where if isinstance(where, list) else ()),
    ]
    return [package / str(name) for name in (*filter(None, named), ".", "src", "lib", "python")]


def _assigned(root: Path, module: Path, name: str, depth: int) -> Iterator[VersionFile]:
    """The module's own file, and then those from which it imports the name."""
    file = module / "__init__.py" if module.is_dir() else module.parent / f"{module.name}.py"
    if not file.is_file() or not depth:
        return
    yield VersionFile(file, re.escape(name))
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        return
    imported: dict[str, Path] = {}
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
            start = file.parents[node.level - 1] if node.level else root
            source = start.joinpath(*(node.module or "").split("."))
            imported |= {alias.asname or alias.name: source / alias.name for alias in node.names}
    for node in nodes:
        match node:
            case ast.Assign([ast.Name(target)], ast.Attribute(ast.Name(owner), attribute)) if (
                target == name and owner in imported
            ):
                imported[name] = imported[owner] / attribute
            case ast.Assign([ast.Name(target)], ast.Name(other)) if target == name:
                yield from _assigned(root, module, other, depth - 1)
    if name in imported:
        yield from _assigned(root, imported[name].parent, imported[name].name, depth - 1)
