"""Read a pyproject.toml, and the user's other projects that it leads to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.dependency_groups import resolve_dependency_groups
from packaging.markers import Marker
from packaging.utils import canonicalize_name

from orchestrator.check.inputs.demands import (
    Demand,
    Demands,
    Selection,
    TomlTable,
    all_of,
    parse_requirement,
    read_text,
    read_toml,
    without_comments,
)
from orchestrator.check.inputs.uv_tables import UvProject
from orchestrator.errors import UsageError
from orchestrator.network.index_settings import IndexEntry, UvIndexes
from orchestrator.network.urls import local_path


def read_pyproject(path: Path, document: TomlTable, into: Demands, chosen: Selection) -> None:
    """Add to `into` what a project asks for, with those of the chosen names that it defines.

    The project itself is the user's to build; only what it needs is asked about.
    """
    project = _OwnProject(path, document, into)
    groups = chosen.groups_of(project.groups, into)
    members = [] if project.is_declared else list(project.uv.members.values())
    if not (project.is_declared or members or groups):
        raise UsageError(
            f"{path} has no [project] table; choose a --group, or export its requirements to a file"
        )
    if project.requires_python:
        into.requires_python[path.name] = str(project.requires_python)
    project.uv.read_settings(into)
    _read_pdm(path, document.get("tool", {}).get("pdm", {}), into)
    projects = [project, *(_OwnProject.at(folder, into) for folder in members)]
    for each in projects:
        into.wanted += each.demands(["", *chosen.extras_of(each.optional, into)], None, ())
    for group in groups:
        into.wanted += project.followed(project.group(group), None, (), group=group)


def _read_pdm(path: Path, table: TomlTable, into: Demands) -> None:
    resolution = table.get("resolution", {})
    sources = table.get("source", ())
    if any("include_packages" in each or "exclude_packages" in each for each in sources):
        raise UsageError(
            f"{path}: include_packages and exclude_packages of [[tool.pdm.source]] are not read; "
            "run `pdm export -f pylock -o pylock.toml`, and ask about that file"
        )
    entries = tuple(
        IndexEntry(s["url"], flat=s.get("type") == "find_links", default=s["name"] == "pypi")
        for s in sources
        if "url" in s
    )
    if entries:
        merged = not resolution.get("respect-source-order")
        into.declared.append(UvIndexes(entries=entries, merged=merged))
    into.pre |= bool(resolution.get("allow-prereleases"))
    into.overrides |= {canonicalize_name(name): [] for name in resolution.get("excludes", ())}
    for name, bound in resolution.get("overrides", {}).items():
        sign = " @ " if "://" in bound else "==" if bound[:1].isdigit() else ""
        override = Demand(parse_requirement(name + sign + bound, f"{path}: "))
        into.overrides[canonicalize_name(name)] = [override]


class _OwnProject:
    """One of the user's own projects, with its requirements by extra and by group."""

    def __init__(self, path: Path, document: TomlTable, into: Demands) -> None:
        self._path, self._into = path, into
        table, tool = document.get("project", {}), document.get("tool", {})
        self.uv = UvProject(path, document)
        self.is_declared = "project" in document
        self.requires_python = table.get("requires-python")
        self._name: str = canonicalize_name(table.get("name", ""))
        self._dynamic = table.get("dynamic", ())
        self._from_files = tool.get("setuptools", {}).get("dynamic", {})
        self._standard_groups = document.get("dependency-groups", {})
        older = tool.get("pdm", {}).get("dev-dependencies", {}) | self.uv.older_groups
        self._other_groups = {name: self._parsed(lines) for name, lines in older.items()}
        if _asks_pypi(tool.get("pixi", {}), self._name):
            raise UsageError(
                f"{path}: pixi's pypi-dependencies and pypi-options are not read; "
                "give them in a requirements file"
            )
        if {"dependencies", "group", "source"} & {*tool.get("poetry", ())}:
            self._take_from_poetry(document)
        else:
            self._required, self.optional = self._standard(table)
        into.local |= {self._name} - {""}

    @classmethod
    def at(cls, folder: Path, into: Demands) -> "_OwnProject":
        path = folder / "pyproject.toml"
        project = cls(path, read_toml(path), into)
        if not project.is_declared:
            raise UsageError(f"{path} has no [project] table; give its requirements in a file")
        return project

    @property
    def groups(self) -> list[str]:
        return list(dict.fromkeys([*self._standard_groups, *self._other_groups]))

    def group(self, name: str) -> list[Demand]:
        is_standard = name in set(map(canonicalize_name, self._standard_groups))
        lines = resolve_dependency_groups(self._standard_groups, name) if is_standard else ()
        others = (d for group, d in self._other_groups.items() if canonicalize_name(group) == name)
        return self._parsed(list(lines)) + next(others, [])

    def demands(
        self, extras: Iterable[str], condition: Marker | None, inside: tuple[tuple[str, str], ...]
    ) -> Iterator[Demand]:
        """The demands of some extras; the empty name stands for the project's own."""
        for extra in extras:
            if extra and extra not in self.optional:
                why = "not defined"
                if "optional-dependencies" in self._dynamic:
                    why = "dynamic, and check runs no code"
                raise UsageError(f"{self._path}: the extra '{extra}' is needed but {why}")
            if (self._name, extra) not in inside:
                listed = self.optional[extra] if extra else self._required
                yield from self.followed(listed, condition, (*inside, (self._name, extra)), extra)

    def followed(
        self,
        demands: Iterable[Demand],
        condition: Marker | None,
        inside: tuple[tuple[str, str], ...],
        extra: str = "",
        group: str = "",
    ) -> Iterator[Demand]:
        """The demands with their sources. One on a project of the user's stands for its needs."""
        for demand in (d for each in demands for d in self.uv.with_sources(each, extra, group)):
            requirement = demand.requirement
            extras = sorted(map(canonicalize_name, requirement.extras))
            where = all_of(condition, demand.condition)
            folder = local_path(requirement.url or "")
            if canonicalize_name(requirement.name) == self._name:
                yield from self.demands(extras, all_of(where, requirement.marker), inside)
            elif folder and folder.is_dir():
                other = self.at(folder, self._into)
                yield from other.demands(["", *extras], all_of(where, requirement.marker), inside)
            else:
                yield replace(demand, condition=where)

    def _take_from_poetry(self, document: TomlTable) -> None:
        from orchestrator.check.inputs.poetry import read_poetry_project

        found = read_poetry_project(self._path, document, self._into)
        self._required, self.optional = found.required, found.optional
        self._name, self.is_declared = found.name, True
        self._other_groups, self._standard_groups = self._other_groups | found.groups, {}
        self.requires_python = self.requires_python or found.requires_python

    def _standard(self, table: TomlTable) -> tuple[list[Demand], dict[str, list[Demand]]]:
        required = table.get("dependencies", [])
        optional = table.get("optional-dependencies", {})
        if "dependencies" in self._dynamic:
            required = self._lines(self._from_files.get("dependencies"))
        if "optional-dependencies" in self._dynamic:
            files = self._from_files.get("optional-dependencies", {})
            optional = {extra: self._lines(source) for extra, source in files.items()}
            self._into.unknown_extras += [] if files else [str(self._path)]
        by_extra = {canonicalize_name(n): self._parsed(lines) for n, lines in optional.items()}
        return self._parsed(required), dict(by_extra.items())

    def _parsed(self, lines: Sequence[str]) -> list[Demand]:
        if not isinstance(lines, list):
            raise TypeError("dependencies must be a list of strings")
        root = self._path.parent.resolve().as_uri()
        # Hatch and PDM have a name for the project's folder, and PDM takes pip's `-e`.
        lines = [
            str(line).replace("{root:uri}", root).replace("file:///${PROJECT_ROOT}", root)
            for line in lines
        ]
        return [Demand(parse_requirement(_without_e(line), f"{self._path}: ")) for line in lines]

    def _lines(self, source: TomlTable | None) -> list[str]:
        if not source:
            raise UsageError(
                f"{self._path}: its dependencies are dynamic, and check runs no code; "
                "give them in a requirements file"
            )
        names = [source["file"]] if isinstance(source["file"], str) else source["file"]
        lines = (line for name in names for line in read_text(self._path.parent / name).split("\n"))
        return without_comments(lines)


def _without_e(line: str) -> str:
    url, egg, name = line.removeprefix("-e ").partition("#egg=")
    return f"{name} @ {url}" if egg and line.startswith("-e ") else line.removeprefix("-e ")


def _asks_pypi(pixi: TomlTable, own: str) -> bool:
    """Whether pixi's tables say more of Python packages than that the project is installed."""
    listed = {canonicalize_name(name) for name in pixi.get("pypi-dependencies", ())} - {own}
    inner = (*pixi.get("feature", {}).values(), *pixi.get("target", {}).values())
    return bool(listed) or "pypi-options" in pixi or any(_asks_pypi(each, own) for each in inner)
