"""A project's name, version and Python bound, read as cheaply as they can be."""

import configparser
import os
import re
import shutil
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from orchestrator.config.reading import parse_toml, read_text
from orchestrator.config.recipe import VersionRule
from orchestrator.errors import UsageError
from orchestrator.model.requirements import admits_python, readable_requirements
from orchestrator.model.settings import BuildSettings
from orchestrator.model.site import PoolSettings
from orchestrator.network import installers
from orchestrator.plan.sources.fetching import Checkout
from orchestrator.system import environment, process
from orchestrator.system.paths import long_path
from orchestrator.system.sandbox import reach
from orchestrator.system.sandbox.box import Sandbox

_TIMEOUT = 900


@dataclass(frozen=True)
class ProjectRunner:
    """Runs a project's own commands during planning, confined like its builds.

    They work in `scratch`, on a copy of the checkout, which git and other recipes go on to read.
    """

    recipe: str
    build: BuildSettings
    pool: PoolSettings
    checkout: Checkout
    scratch: Path
    cancel: threading.Event | None

    @cached_property
    def sandbox(self) -> Sandbox:
        """What confines the commands."""
        return Sandbox(self.pool, self.scratch, self.recipe)

    @cached_property
    def package(self) -> Path:
        """The project's folder in the copy."""
        root = self.scratch / "source"
        shutil.copytree(long_path(self.checkout.root), long_path(root), symlinks=True)
        return root / self.checkout.source.subdirectory

    @cached_property
    def env(self) -> dict[str, str]:
        """A build's variables, less those that depend on a target or a version."""
        fixed = {k: v for k, v in self.build.env.items() if "{" not in v and "$" not in v}
        passed = environment.passed((*self.build.pass_env, *self.build.secrets))
        return installers.user_variables() | passed | fixed

    def run(
        self, command: process.Command, more: Mapping[str, str], capture: bool = False
    ) -> process.Result:
        """Run a command in `package`, with `more` variables."""
        passed = environment.masked(environment.passed(self.build.pass_env))
        result = self.sandbox.run(
            command,
            cwd=self.package,
            env={**self.env, **more},
            timeout=_TIMEOUT,
            secrets=environment.secrets(self.build.secrets, self.env) | passed | reach.secrets(),
            cancel=self.cancel,
            capture=capture,
        )
        if not result.ok and (denial := self.sandbox.denial(result.tail)):
            return replace(result, tail=f"{result.tail}\nerror: {denial}")
        return result


_ASSIGNED = re.compile(r"""(?im)^\s*_*version_*\s*(?::\s*\w+\s*)?[=:]\s*["']?(v?\d[^\s"',;]*)""")


@dataclass(frozen=True)
class Project:
    """A project's name, version and `requires-python`. None stands for what is not known yet."""

    name: str | None = None
    version: str | None = None
    requires_python: str | None = None

    def filled_from(self, other: "Project") -> "Project":
        """These facts, with those of `other` for the ones that are not known."""
        return replace(other, **{key: value for key, value in vars(self).items() if value})


def read_static(package: Path) -> Project:
    """What the project's files state without running anything."""
    stated = {
        k: v for k, v in table_in(pyproject(package), "project").items() if isinstance(v, str)
    }
    project = Project(stated.get("name"), stated.get("version"), stated.get("requires-python"))
    if (package / "PKG-INFO").is_file():
        project = project.filled_from(from_metadata((package / "PKG-INFO").read_bytes()))
    # The version in setup.cfg is often replaced during the build, so it is not read.
    read = partial(setup_cfg(package).get, fallback=None)
    return project.filled_from(
        Project(name=read("metadata", "name"), requires_python=read("options", "python_requires"))
    )


def dependencies(package: Path) -> frozenset[str]:
    """The projects that the package requires outside its extras, as far as pyproject.toml says."""
    with suppress(UsageError):
        match pyproject(package):
            case {"project": {"dependencies": list(texts)}}:
                found = readable_requirements(map(str, texts))
                always = (each for each in found if "extra ==" not in str(each.marker))
                return frozenset(canonicalize_name(each.name) for each in always)
    return frozenset()


def pyproject(package: Path) -> dict[str, Any]:
    """The project's pyproject.toml; empty if it has none. Raises UsageError."""
    path = package / "pyproject.toml"
    try:
        return parse_toml(read_text(path)) if path.is_file() else {}
    except (ValueError, RecursionError) as error:
        raise UsageError(f"the project's pyproject.toml cannot be read: {error}") from None


def table_in(document: Any, *keys: str) -> dict[str, Any]:
    """The table below these keys of a TOML document; empty if there is none."""
    for key in keys:
        document = document[key] if isinstance(document.get(key), dict) else {}
    return dict(document)


def setup_cfg(package: Path) -> configparser.ConfigParser:
    """The project's setup.cfg, as far as it can be read."""
    parser = configparser.ConfigParser(interpolation=None)
    with suppress(OSError, ValueError, configparser.Error):
        parser.read_string(read_text(package / "setup.cfg"))
    return parser


def backend_of(package: Path) -> str:
    """The build backend that pyproject.toml names; empty if it names none."""
    return str(table_in(pyproject(package), "build-system").get("build-backend", ""))


def from_metadata(data: bytes) -> Project:
    """The project as a METADATA or PKG-INFO file describes it."""
    from packaging.metadata import parse_email  # slow to import

    fields, unparsed = parse_email(data)
    # Of a repeated field the first counts, as in pip.
    first = {name: values[0] for name, values in unparsed.items() if values}
    return Project(
        fields.get("name", first.get("name")),
        fields.get("version", first.get("version")),
        fields.get("requires_python", first.get("requires-python")),
    )


def has_build_files(package: Path) -> bool:
    """Whether the folder has a pyproject.toml or a setup.py."""
    return (package / "pyproject.toml").is_file() or (package / "setup.py").is_file()


def version_by_rule(rule: VersionRule, package: Path, runner: ProjectRunner) -> str:
    """The project's version from the file, command or literal that the recipe names."""
    if rule.file:
        return _version_in_file(package, rule.file, runner.checkout.root)
    if rule.command:
        return _version_from_command(rule.command, runner)
    assert rule.literal
    return rule.literal


def parse_version(text: str) -> Version:
    """A project's version from its text. Raises UsageError unless it follows PEP 440."""
    try:
        return Version(text)
    except InvalidVersion:
        raise UsageError(
            f"the project's version '{text[:80]}' is not a PEP 440 version; set source.version"
        ) from None


def admits(requires_python: str | None, minor: int) -> bool:
    """Whether `requires-python` allows this Python.

    A bound that cannot be read is left for verification to reject.
    """
    try:
        return admits_python(SpecifierSet(requires_python or ""), minor)
    except InvalidSpecifier:
        return True


def _version_in_file(package: Path, name: str, root: Path) -> str:
    try:
        file = package / name.replace("\\", "/")
        if not Path(os.path.realpath(file)).is_relative_to(root.resolve()):
            raise ValueError("it leads outside")  # and an error would quote it
        text = read_text(file)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"source.version: cannot read '{name}' in the source: {cause}") from None
    if match := _ASSIGNED.search(text):
        return match[1]
    lines = [line.strip() for line in text.splitlines()]
    if first := next((line for line in lines if line and not line.startswith("#")), None):
        return first
    raise UsageError(f"source.version: '{name}' in the source is empty")


def _version_from_command(command: str, runner: ProjectRunner) -> str:
    # Under cron, or on Debian, PATH may have no `python`; ours comes last.
    path = os.pathsep.join((runner.env.get("PATH", ""), str(Path(sys.executable).parent)))
    result = runner.run(command, {"PATH": path}, capture=True)
    if not result.ok or not result.stdout.strip():
        said = result.tail.rpartition("\n")[2] or "it printed nothing"
        raise UsageError(f"source.version: `{command}` gave no version: {said}")
    return result.stdout.strip().splitlines()[-1].strip()


_MESON_TOKEN = re.compile(r"""'''.*?'''|'(?:\\.|[^'\\])*'|#[^\n]*|.""", re.DOTALL)
_MESON_LITERAL = re.compile(r"'([^'\\]*)'")


def uses_meson(package: Path) -> bool:
    """Whether meson-python builds the package."""
    return backend_of(package) == "mesonpy"


def stated_by_meson(package: Path) -> Project:
    """The name and version that meson.build states as plain strings, if meson-python is used.

    That backend can only give them by building the whole wheel.
    """
    if not uses_meson(package):
        return Project()
    name, version = (_MESON_LITERAL.fullmatch(text) for text in _meson_name_and_version(package))
    return Project(name=name[1] if name else None, version=version[1] if version else None)


def meson_version_stub(package: Path) -> str | None:
    """A meson.build that computes the same version, and has no language, dependency or target."""
    name, version = _meson_name_and_version(package)
    return f"project({name}, version: {version})\n" if name and version else None


def _meson_name_and_version(package: Path) -> tuple[str, str]:
    """The name and the version in meson.build, as expressions; empty where there is none."""
    with suppress(OSError, ValueError):
        arguments = _meson_arguments(read_text(package / "meson.build"))
        versions = (re.fullmatch(r"version\s*:\s*(.*)", text, re.DOTALL) for text in arguments)
        return arguments[0], next((match[1] for match in versions if match), "")
    return "", ""


def _meson_arguments(text: str) -> list[str]:
    """The arguments of meson.build's first call, which must be `project()`."""
    arguments, depth = [""], 0
    for token in (match[0] for match in _MESON_TOKEN.finditer(text)):
        depth -= token in (")", "]", "}")
        if depth == 0 and token == ")":
            break
        if depth == 1 and token == ",":
            arguments.append("")
        elif depth and not token.startswith("#"):
            arguments[-1] += token
        depth += token in ("(", "[", "{")
    return [argument.strip() for argument in arguments]
