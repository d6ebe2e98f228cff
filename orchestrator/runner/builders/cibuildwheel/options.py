"""Read a project's own cibuildwheel settings, and add to them through `CIBW_*` variables.

cibuildwheel promises no Python API. It is pinned exactly, so this file and `init` use its reader.
"""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import starmap
from pathlib import Path
from typing import Any

from cibuildwheel.errors import FatalError
from cibuildwheel.options import (
    CommandLineArguments,
    EnvironmentFormat,
    Options,
    ShlexTableFormat,
    parse_inherit,
)
from cibuildwheel.util.helpers import parse_key_value_string

from orchestrator.model.cibuildwheel_commands import as_test_table
from orchestrator.model.tags import identifier
from orchestrator.model.target import Target
from orchestrator.runner.places.variables import around_itself
from orchestrator.runner.workbench import StopError

_PLAIN = re.compile(r"[\w./:+,; -]+", re.ASCII)
_SETTINGS = ShlexTableFormat(default_value="")


@dataclass(frozen=True, kw_only=True)
class ProjectOptions:
    """What a project's own cibuildwheel settings come to for one target."""

    image: str
    create_arguments: Sequence[str]
    frontend: str
    frontend_arguments: Sequence[str]
    environment: str
    config_settings: str
    before_build: str
    repair: str
    #: Whether it has an audit of its own, which cibuildwheel runs outside any container.
    has_audit: bool
    #: Its tests of this target, as the keys of `[test]`; empty if it has none.
    tests: Mapping[str, Any]
    #: The files that cibuildwheel copies from this machine into the container, beside the source.
    copied: Sequence[str]


def read(
    package: Path,
    target: Target,
    variables: Mapping[str, str],
    config_file: str = "",
    project: str = "",
) -> ProjectOptions:
    """Read a project's settings as cibuildwheel would, with these `CIBW_*` variables."""
    only, system = identifier(target), target.platform.row.cibuildwheel
    arguments = replace(
        CommandLineArguments.defaults(),
        package_dir=package,
        only=only,
        config_file=config_file,
    )
    # A constraints file is named relative to a working folder, which this process is not in.
    try:
        # A recipe's variables add to these two, unless its CIBW_INHERIT says otherwise.
        merged = [f"{o}{s}" for o in ("environment", "config-settings") for s in ("", f"-{system}")]
        env = replacing(variables, {"dependency-versions": "pinned"}, merged)
        options = Options(system, arguments, env)
        found = options.build_options(only)
        with options.reader.identifier(only):
            environment = options.reader.get("environment", option_format=EnvironmentFormat())
            settings = options.reader.get("config-settings", option_format=_SETTINGS)
        constraints = _constraints_files(Options(system, arguments, variables), only)
    except (FatalError, ValueError, LookupError) as error:
        raise StopError(
            f"cibuildwheel refuses the project's settings: {error}", "unknown"
        ) from None
    by_libc = {"glibc": found.manylinux_images, "musl": found.musllinux_images}
    images = by_libc.get(target.platform.row.libc or "") or {}
    return ProjectOptions(
        image=images.get(target.platform.arch, ""),
        create_arguments=found.container_engine.create_args,
        frontend=found.build_frontend.name,
        frontend_arguments=found.build_frontend.args,
        environment=environment,
        config_settings=settings,
        before_build=(found.before_build or "").strip(),
        repair=found.repair_command,
        has_audit=any(not command.startswith("abi3audit ") for command in found.audit_command),
        tests=as_test_table(found, project)
        if found.test_command and found.test_selector(only)
        else {},
        copied=[*found.test_sources, *constraints],
    )


def _constraints_files(options: Options, only: str) -> list[str]:
    table = ShlexTableFormat(sep="; ", pair_sep=":", allow_merge=False)
    with options.reader.identifier(only):
        text = options.reader.get("dependency-versions", option_format=table)
    if not text.startswith(("file:", "packages:")):
        return [text]
    return parse_key_value_string(text, kw_arg_names=["file", "packages"]).get("file", [])


def replacing(
    variables: Mapping[str, str], replaced: Mapping[str, str], appended: Sequence[str] = ()
) -> dict[str, str]:
    """The `CIBW_*` variables, with these options replaced outright and no other rule changed.

    `--only` enables every group, such as PyPy. One that cibuildwheel has dropped would be an error.
    """
    replaced = {"enable": "", **replaced}
    rules = {o: r.name.lower() for o, r in parse_inherit(variables.get("CIBW_INHERIT", "")).items()}
    rules = dict.fromkeys(appended, "append") | rules | dict.fromkeys(replaced, "none")
    return {
        **variables,
        **{f"CIBW_{option.upper().replace('-', '_')}": value for option, value in replaced.items()},
        "CIBW_INHERIT": "; ".join(f"{option}: {rule}" for option, rule in rules.items()),
    }


def settings_option(own: str, words: Sequence[str]) -> str:
    """The `config-settings` option, in which `words` win over the project's own."""
    return _SETTINGS.merge_values(own, shlex.join(words))


def environment_option(
    before: Mapping[str, str], own: str, after: Mapping[str, str], private: Collection[str]
) -> tuple[str, dict[str, str]]:
    """The `environment` option around the project's own, and the variables that it refers to.

    cibuildwheel prints the option and evaluates it as shell code, so it holds only plain values
    of variables that are not `private`.
    """
    carried: dict[str, str] = {}

    def written(name: str, part: str) -> str:
        if not part or (name not in private and _PLAIN.fullmatch(part)):
            return part
        carrier = f"NIGHTWHEEL_VALUE_{len(carried)}"
        carried[carrier] = part
        return f"${{{carrier}}}"

    def assignment(name: str, value: str) -> str:
        text = f"${{{name}}}".join(written(name, part) for part in around_itself(name, value))
        return f'{name}="{text}"' if text else f"{name}="

    words = (*starmap(assignment, before.items()), own, *starmap(assignment, after.items()))
    return " ".join(filter(None, words)), carried


def with_arguments(name: str, field: str, arguments: Sequence[str]) -> str:
    """An option's value in cibuildwheel's form `name; field: arguments`."""
    return f"{name}; {field}: {shlex.join(arguments)}"


def setting_words(settings: Mapping[str, str | list[str]]) -> list[str]:
    """A backend's config settings as `key=value` words."""
    listed = {key: [value] if isinstance(value, str) else value for key, value in settings.items()}
    return [f"{key}={value}" for key, values in listed.items() for value in values]
