"""The model of a recipe file as it is written, before defaults and overrides are applied."""

import re
from pathlib import PureWindowsPath
from typing import Annotated, Any, Literal

from packaging.version import InvalidVersion, Version
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
)

from orchestrator.model.accelerator import GpuArch, Variant
from orchestrator.model.base import Duration, Many, Table, Variable
from orchestrator.model.selector import Selector
from orchestrator.model.settings import (
    Address,
    BuildSettings,
    OwnTests,
    RequirementText,
    VerifySettings,
)
from orchestrator.model.settings import Text as Text
from orchestrator.model.target import Platform, Python

OLDEST_PYTHON = Python(9)

NAME_PATTERN = r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?"
Name = Annotated[str, StringConstraints(pattern=f"^{NAME_PATTERN}$")]
AxisName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]
AxisText = Annotated[Variable, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._+-]*$")]


def _python(value: object) -> Python | Literal["installed"]:
    if str(value).strip().lower() == "installed":
        return "installed"
    python = Python.parse(str(value))
    if python < OLDEST_PYTHON:
        raise ValueError(
            f"Python {python} is too old: Nightwheel builds for {OLDEST_PYTHON} and up"
        )
    return python


def _platform(value: object) -> Platform | Literal["host"]:
    return "host" if str(value).strip().lower() == "host" else Platform.parse(str(value))


def _words(value: object) -> object:
    """Split a string such as `"8.0;9.0"` or `"3.12, 3.13"` into a list."""
    if isinstance(value, str):
        return re.split(r"[\s,;]+(?!\+)", value.strip(" ,;"))
    return value


def _by_variant(tables: object) -> object:
    """Join the names that TOML split at a dot: it reads `rocm5.2` as a table `2` inside `rocm5`."""
    if not isinstance(tables, dict):
        return tables
    joined: dict[str, Any] = {}
    for name, table in tables.items():
        if isinstance(table, dict) and table and all(key.isdigit() for key in table):
            inner = _by_variant({f"{name}.{key}": value for key, value in table.items()})
            joined |= inner if isinstance(inner, dict) else {}
        else:
            joined[name] = table
    return joined


def _version_rule(value: object) -> object:
    return {"literal": value} if isinstance(value, str | int) else value


def _base(text: str) -> str:
    if text.lower() in ("next", "declared"):
        return text.lower()
    try:
        version = Version(text)
    except InvalidVersion:
        version = None
    if not version or version.is_devrelease or version.local:
        raise ValueError(f"'{text}' is not 'next', 'declared' or a release such as '2.2.0'")
    return str(version)


def _submodules(value: object) -> bool | tuple[str, ...]:
    if isinstance(value, bool):
        return value
    paths = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(path, str) and path.strip() for path in paths):
        raise ValueError("give true, false, or the submodules' folders")
    return tuple(sorted({PureWindowsPath(str(path)).as_posix() for path in paths})) or False


Submodules = Annotated[
    Any, PlainValidator(_submodules, json_schema_input_type=bool | str | list[str])
]
PythonChoice = Annotated[Any, PlainValidator(_python, json_schema_input_type=str | float)]
PlatformChoice = Annotated[Any, PlainValidator(_platform, json_schema_input_type=str)]
_WORDS = BeforeValidator(_words)


class VersionRule(Table):
    """Where the project's own version is found. A plain string stands for `literal`."""

    literal: Text | None = None
    """The version itself."""
    file: Text | None = None
    """A file in the package's folder that holds the version, alone or in an assignment."""
    command: Text | None = None
    """A shell command, run in the package's folder, that prints the version last."""


class SourceTable(Table):
    """Where the code comes from: one of `git`, `path` and `sdist`."""

    git: Address | None = None
    """A repository's URL or folder."""
    ref: Text | None = None
    """A branch, tag or commit of `git`. Default: the repository's default branch."""
    path: Text | None = None
    """A folder, with its uncommitted changes and without what git ignores."""
    sdist: Text | None = None
    """An sdist file, or a requirement to look up on the package index."""
    subdirectory: str = ""
    """The package's folder inside the source."""
    submodules: Submodules = True
    """Fetch the submodules of `git`: all, none, or a list of folders."""
    version: Annotated[
        VersionRule | None, BeforeValidator(_version_rule, json_schema_input_type=str | VersionRule)
    ] = None
    """The project's own version; see below. Default: ask the project."""
    project: Name | None = None
    """The name of the distribution. Default: ask the project."""


class CheckoutTable(Table):
    """A second repository, which is copied into the source."""

    git: Address
    """Its URL or folder."""
    into: Text
    """Its folder, from the source's root. It replaces whatever is there."""
    ref: Text | None = None
    """A branch, tag or commit. Default: the repository's default branch."""
    submodules: Submodules = True
    """As in `[source]`."""

    @property
    def folder(self) -> str:
        """`into`, normalised, with forward slashes."""
        return PureWindowsPath(self.into).as_posix()

    @property
    def source(self) -> SourceTable:
        """The same repository as a source."""
        return SourceTable(git=self.git, ref=self.ref, submodules=self.submodules)


class VersionTable(Table):
    """How the nightly's version is made."""

    scheme: Literal["date", "time", "project"] = "date"
    """`date` gives `.devYYYYMMDD`, `time` adds `HHMM`, and `project` keeps the project's own."""
    base: Annotated[Text, AfterValidator(_base)] = "next"
    """The part before `.dev`: `next` (above every release), `declared` (the project's own),
    or a version."""
    write: Many[Text] = ()
    """More files in the package's folder to write the nightly's version into."""
    tell: bool = True
    """Pass the nightly's version to the build backend, and check `__version__`."""
    unlabelled: Variant | None = None
    """The one variant that `release` builds without a local label, as public indexes require."""


class UpstreamTable(Table):
    """Another project's nightly to build against. Its version is chosen once a night."""

    index: Address | None = None
    """Its index, which may hold `{variant}`, `{accelerator}` or `{axis.NAME}`.
    Default: pip's or uv's."""
    version: str = ""
    """A specifier that narrows the choice, such as `>=2.15.0.dev0,<2.16` or `=={axis.torch}.*`."""
    pin: bool = True
    """Make the wheel require exactly the version that it was built against."""
    max_age: Duration = 3 * 86400
    """The upstream is reported as late if its newest dated nightly is older."""
    wait: Duration = 0
    """How long `run` waits for a late or missing upstream."""


class NeedTable(Table):
    """Settings for one of the recipe's `needs`."""

    pin: bool = True
    """Require exactly the version built against. If false, keep the project's own range."""


class MatrixTable(Table):
    """The targets."""

    python: Annotated[Many[PythonChoice], _WORDS, Field(min_length=1)] = ("installed",)
    """Versions like `3.13` and `3.14t`. `installed` is each found here now or last night."""
    platform: Annotated[Many[PlatformChoice], _WORDS, Field(min_length=1)] = ("host",)
    """Platforms such as `manylinux_x86_64` and `macosx_arm64`; `host` is this machine's."""
    accelerator: Annotated[Many[Variant], _WORDS] = ()
    """Variants like `cpu`, `cu130`, `rocm7.2` and `xpu`. Default: none."""
    exclude: Many[Selector] = ()
    """Combinations to leave out."""
    include: Many[Selector] = ()
    """Combinations to build although Nightwheel leaves them out as unsupported."""
    experimental: Many[Selector] = ()
    """Jobs that are built and published, but may fail without failing the night."""


class AxisTable(Table):
    """A further axis of the matrix, such as a library's version."""

    values: Annotated[Many[AxisText], _WORDS, Field(min_length=1)]
    """Each value gets its own job, and fills `{axis.NAME}`."""
    select: Many[Selector] = (Selector("*"),)
    """The targets that have this axis."""
    label: bool = True
    """Put the value in the local label. If false, the wheels share one version and index,
    and must differ in their tags."""


def _test_name(text: str) -> str:
    # It becomes a folder in the store.
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,62}[A-Za-z0-9])?", text):
        raise ValueError(f"'{text}' is not a name of up to 64 letters, digits, '.', '_' and '-'")
    return text


class FurtherTestTable(Table):
    """A further test of the built wheel, before it is listed, without building it again."""

    name: Annotated[str, AfterValidator(_test_name)]
    """What logs and reports call it."""
    command: Text
    """A shell command that must succeed, with the wheel installed in a new environment."""
    image: Text | None = None
    """A container image to run it in. Default: where the wheel was built."""
    pool: Text | None = None
    """A pool to run it on, if it has no `image`. Default: the one that built the wheel."""
    required: bool = True
    """List the wheel only if this passes. If false, a failure is a warning."""
    requires: Many[RequirementText] | None = None
    """What the command needs, beyond the wheel's dependencies. Default: `test.requires`."""
    before: Many[Text] = ()
    """Shell commands run in its `image` first, such as one that installs Python."""
    env: dict[str, Variable] = Field(default={})
    """Variables set for it, besides those of the build."""
    timeout: Annotated[Duration, Field(gt=0)] | None = None
    """Its own time limit. Default: the value of `build.timeout`."""
    select: Annotated[Many[Selector], Field(min_length=1)] | None = None
    """The jobs to test. Default: all, or with an `image` all Linux jobs."""


class TestTable(OwnTests):
    """How a wheel is tested in a clean environment."""

    device_command: str | None = None
    """Tests that need the variant's GPU. Without one they are recorded as not run."""
    device_check: str | None = None
    """A command that succeeds where there is a device. Default: ask the variant's driver."""
    device_pool: str | None = None
    """The pool that runs `device-command`. Default: the one that built the wheel."""
    also: Many[FurtherTestTable] = ()
    """Further tests of the staged wheel."""


class _JobTables(Table):
    """The settings that a layer and an accelerator's table have in common."""

    publish_as: Text | None = None
    """Publish under this name, which tells the variant in place of a local label."""
    build: BuildSettings | None = None
    test: TestTable | None = None
    verify: VerifySettings | None = None


class AcceleratorTable(_JobTables):
    """One variant's architectures, and settings that hold for it alone."""

    archs: Annotated[Many[GpuArch], _WORDS] = ()
    """The GPU architectures to build, which the wheel must then hold."""
    new_archs: Annotated[Many[GpuArch], _WORDS] = ()
    """Architectures to accept although Nightwheel does not know them for this toolkit."""


class Layer(_JobTables):
    """The tables that can differ from job to job."""

    upstream: dict[Name, UpstreamTable] = Field(default={})
    accelerator: Annotated[dict[Variant, AcceleratorTable], BeforeValidator(_by_variant)] = Field(
        default={}
    )


class Override(Layer):
    """Settings for some jobs. Later overrides win."""

    select: Annotated[Many[Selector], Field(min_length=1)]
    """The jobs that it applies to."""


class Profile(Layer):
    """Settings that `--profile NAME` turns on. A release uses the profile `release`."""

    source: SourceTable | None = None
    version: VersionTable | None = None
    matrix: MatrixTable | None = None
    axis: dict[AxisName, AxisTable] = Field(default={})
    need: dict[Name, NeedTable] = Field(default={})
    override: Many[Override] = ()


class Defaults(Profile):
    """Settings for every recipe that does not set its own."""

    profile: dict[Name, Profile] = Field(default={})


class RecipeFile(Defaults):
    """A Nightwheel recipe."""

    model_config = ConfigDict(json_schema_extra={"required": ["source"]})

    needs: Many[str] = ()
    """Recipes that are built first for the same target, built against, and pinned."""
    pins: Many[str] = ()
    """Recipes to pin to this run's version, in extras too, without building against them."""
    checkout: dict[Name, CheckoutTable] = Field(default={})
