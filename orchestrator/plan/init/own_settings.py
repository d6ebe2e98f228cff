"""A project's own cibuildwheel settings, as a recipe's tables. cibuildwheel itself reads them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from cibuildwheel.architecture import Architecture
from cibuildwheel.errors import FatalError
from cibuildwheel.options import BuildOptions, CommandLineArguments, ListFormat, Options
from cibuildwheel.platforms import ALL_PLATFORM_MODULES, get_build_identifiers
from cibuildwheel.typing import PlatformName

from orchestrator.errors import UsageError
from orchestrator.model.cibuildwheel_commands import as_ours, as_test_table, in_source
from orchestrator.model.implementations import CPYTHON
from orchestrator.model.job import digest_of
from orchestrator.model.target import Platform, Target
from orchestrator.plan.matrix import unknown

Tables = dict[str, Any]

#: By system, the processors that `auto64` and `auto32` come to on GitHub's runners.
_HOSTED = {
    "linux": ("x86_64 aarch64", "i686 armv7l"),
    "macos": ("x86_64 arm64", ""),
    "windows": ("AMD64 ARM64", "x86"),
}
#: The options that `for_host` translates, and those that do not change a wheel or its tests.
_TRANSLATED = {
    *("before-build", "environment", "config-settings", "before-test", "test-command"),
    *("test-requires", "test-groups", "test-extras", "test-sources", "test-environment"),
    *("test-skip", "build-verbosity", "inherit", "overrides", *ALL_PLATFORM_MODULES),
}
_CHOOSING = ("build", "skip", "archs", "enable")


class OwnSettings:
    """The settings of the package in a source's folder. `config_file` is from that folder."""

    def __init__(self, root: Path, subdirectory: str, config_file: str | None = None) -> None:
        self._root, self._is_inside = root, bool(subdirectory)
        self._arguments = replace(
            CommandLineArguments.defaults(),
            package_dir=root / subdirectory,
            config_file=f"{{package}}/{config_file}" if config_file else "",
        )
        self._host = Platform.host()
        with _reading():
            self._here = self._options(self._host.row.cibuildwheel)
            found = ALL_PLATFORM_MODULES[self._here.platform].all_python_configurations()
            names = (each.identifier for each in found if each.identifier.startswith("cp"))
            self._builds = {
                name: self._here.build_options(name)
                for name in names
                if name.endswith(f"-{self._host}")
            }

    def _options(self, system: PlatformName) -> Options:
        # A constraints file is named from a working folder, which this process is not in.
        return Options(system, self._arguments, {"CIBW_DEPENDENCY_VERSIONS": "pinned"})

    @cached_property
    def named(self) -> set[str]:
        """The options that the project sets for this machine's platform."""
        reader = self._here.reader
        found = {*reader.config_options, *reader.config_platform_options}
        for name in self._builds:
            with reader.identifier(name):
                found.update(*(override.options for override in reader.active_config_overrides))
        own = f"{self._host}-image".replace("_", "-", 1)
        return {name for name in found if name == own or not name.endswith("-image")}

    @property
    def image(self) -> str:
        """The image in which cibuildwheel would build for this machine; empty for none."""
        for build in self._builds.values():
            images = {"glibc": build.manylinux_images, "musl": build.musllinux_images}
            return (images.get(self._host.row.libc or "") or {}).get(self._host.arch, "")
        return ""

    @property
    def prepares_its_image(self) -> bool:
        """Whether the project names its own image, or installs things in the usual one."""
        is_usual = re.search(r"/pypa/(many|musl)linux|^$", self.image)
        return not is_usual or any(build.before_all for build in self._builds.values())

    def not_chosen(self) -> list[str]:
        """The project's options that choose targets. Only `matrix` translates them."""
        return [name for name in _CHOOSING if name in self.named]

    def matrix(self, pure: bool) -> Tables:
        """The table `[matrix]` of all that cibuildwheel would select on GitHub's runners."""
        with _reading():
            chosen = [Target.parse(name) for s in ALL_PLATFORM_MODULES for name in self._chosen(s)]
        if pure:  # one build, which is tried on each Python
            chosen = [
                Target(t.python, Platform.parse("manylinux_x86_64"))
                for t in chosen
                if t.python.row is CPYTHON
            ]
        if not chosen:
            raise UsageError("the project's cibuildwheel settings select nothing to build")
        pythons = sorted({t.python for t in chosen}, key=lambda p: (p.implementation, p))
        platforms = list(dict.fromkeys(target.platform for target in chosen))
        every = [Target(python, platform) for platform in platforms for python in pythons]
        table = {
            "python": list(map(str, pythons)),
            "platform": list(map(str, platforms)),
            "exclude": _selectors([t for t in every if t not in chosen and not _is_unknown(t)]),
            "include": _selectors([target for target in chosen if _is_unknown(target)]),
            "experimental": [f"*-{each}-*" for each in platforms if not each.row.runs_tests],
        }
        return {key: values for key, values in table.items() if values}

    def _chosen(self, system: PlatformName) -> list[str]:
        options, words = self._options(system), ListFormat(sep=" ")
        reader = options.reader
        archs = reader.get("archs", option_format=words, ignore_empty=True)
        if system in _HOSTED:
            wide, narrow = _HOSTED[system]
            usual = f"{wide} {narrow}" if system == "windows" else wide
            meant = {"auto": usual, "native": wide, "auto64": wide, "auto32": narrow}
        elif system in reader.config_options or system in reader.get("build", option_format=words):
            meant = dict.fromkeys(("auto", "native", "auto64"), "all")
        else:
            return []
        if not (archs := " ".join(meant.get(w, w) for w in re.split(r"[\s,]+", archs)).strip()):
            return []
        selector, parsed = options.globals.build_selector, Architecture.parse_config(archs, system)
        module = ALL_PLATFORM_MODULES[system]
        if system != "macos":
            return get_build_identifiers(module, selector, parsed)
        # There cibuildwheel would leave out the PyPy of the processor that this machine lacks.
        names = (each.identifier for each in module.all_python_configurations())
        return [n for n in names if selector(n) and n.endswith(tuple(a.value for a in parsed))]

    def for_host(self, project: str) -> tuple[Tables, list[str]]:
        """The tables that do the same under the builder `host`, and what they leave out."""
        left_out = sorted(self.named - _TRANSLATED - set(_CHOOSING))
        alike: dict[str, tuple[Tables, list[str]]] = {}
        for name, build in self._builds.items():
            env = self._environment(build, left_out)
            tested = build.test_command and build.test_selector(name)
            tables = {
                "build": self._build(build, env),
                "test": tested and as_test_table(build, project),
            }
            tables = {key: table for key, table in tables.items() if table}
            _, pythons = alike.setdefault(digest_of(tables), (tables, []))
            pythons.append(f"{name.partition('-')[0]}-*")
        if len(alike) == 1:
            return tables, left_out
        return {"override": [{"select": s, **own} for own, s in alike.values() if own]}, left_out

    def _build(self, build: BuildOptions, env: Mapping[str, str]) -> Tables:
        before = build.before_build or ""
        settings = {
            key: as_ours(value) if isinstance(value, str) else list(map(as_ours, value))
            for key, value in build.config_settings.items()
        }
        table = {
            "before": as_ours(in_source(before) if before and self._is_inside else before),
            "env": env,
            "config-settings": settings,
        }
        return {key: value for key, value in table.items() if value}

    def _environment(self, build: BuildOptions, left_out: list[str]) -> dict[str, str]:
        """The variables whose values are known without running a command."""

        def only_pwd(command: Sequence[str], _: object) -> str:
            if list(command) != ["pwd"]:
                raise ValueError(command)
            return "{project}"

        found: dict[str, str] = {}
        for assignment in build.environment.assignments:
            name, value = assignment.name, None
            known = {"PWD": "{project}", name: f"${name}", **found}
            if known.keys() >= set(re.findall(r"\$\{?(\w+)", repr(assignment))):
                with suppress(ValueError, RuntimeError):
                    value = assignment.evaluated_value(environment=known, executor=only_pwd)
            if value is None:
                left_out += {f"environment.{name}"}.difference(left_out)
            elif value[:1] != "/" and "." in value and self._is_file(value):
                found[name] = f"{{project}}/{value}"  # installers do not run in the source here
            else:
                found[name] = re.sub(r"(?<![\w/.}])/project\b", "{project}", value)
        return {name: as_ours(value) for name, value in found.items()}

    def _is_file(self, value: str) -> bool:
        with suppress(OSError):  # too long for a file's name
            return (self._root / value).is_file()
        return False


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (FatalError, ValueError, LookupError) as error:
        raise UsageError(f"cibuildwheel refuses the project's settings: {error}") from None


def _is_unknown(target: Target) -> bool:
    return bool(unknown(target, "cibuildwheel"))


def _selectors(targets: Sequence[Target]) -> list[str]:
    tags = defaultdict(list)
    for target in targets:
        tags[target.platform].append(target.python.tag)
    braced = {name: "{" + ",".join(own) + "}" if own[1:] else own[0] for name, own in tags.items()}
    return [f"{pythons}-{name}-*" for name, pythons in braced.items()]
