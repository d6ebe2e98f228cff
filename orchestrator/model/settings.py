"""The tables that say how a job is built, tested and verified."""

from typing import Annotated, Literal

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidName, canonicalize_name
from pydantic import AfterValidator, Field, StringConstraints

from orchestrator.model.accelerator import GpuArch
from orchestrator.model.base import Duration, Many, Size, Table, Value, Variable
from orchestrator.model.credentials import unambiguous
from orchestrator.model.finding import Rule

BuilderName = Literal["host", "cibuildwheel", "cross"]
Kind = Literal["native", "abi3", "pure", "platform"]
TestKind = Literal["own", "served", "device", "also"]


def _requirement(text: str) -> str:
    # One with a placeholder can only be read once the job is known.
    if "{" not in text:
        try:
            Requirement(text)
        except InvalidRequirement as error:
            why = str(error).splitlines()[0]
            raise ValueError(f"'{text}' is not a requirement: {why}") from None
    return text


def _project(name: str) -> str:
    try:
        return canonicalize_name(name, validate=True)
    except InvalidName:
        raise ValueError(f"'{name}' is not a project's name; write it without a version") from None


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
#: A URL, which may hold a password, or a path.
Address = Annotated[Text, AfterValidator(unambiguous)]
RequirementText = Annotated[str, AfterValidator(_requirement)]
ProjectName = Annotated[Text, AfterValidator(_project)]
OsVersion = Annotated[str, StringConstraints(pattern=r"^\d+(\.\d+)?$")]


class BuildSettings(Table):
    """How a wheel is built."""

    builder: BuilderName = "host"
    """`host` (uv, then repair), `cibuildwheel`, or `cross` (zig, for another platform)."""
    kind: Kind = "native"
    """Only a `native` wheel is built for each target; the others serve several."""
    timeout: Annotated[Duration, Field(gt=0)] = 2 * 3600
    """The limit for one attempt, tests included."""
    memory: Annotated[Size, Field(ge=1_000_000)] | None = None
    """The memory that one job needs. It limits parallel compilers, and jobs side by side."""
    cores: Annotated[int, Field(ge=1)] | None = None
    """The cores that one job needs. Default: its slot's share of the machine."""
    max_log: Annotated[Size, Field(ge=1000)] = 64_000_000
    """A job that prints more fails at once. Its log keeps the beginning and the end."""
    env: dict[str, Variable] = Field(default={})
    """Variables set for the build."""
    pass_env: Many[str] = ()
    """Variables passed on from the runner's environment. Logs mask the longer values."""
    secrets: Many[str] = ()
    """Like `pass-env`, but a wheel or sdist that holds one of the values is rejected."""
    volatile_env: Many[str] = ()
    """Variables that do not affect the wheel, so that a new value causes no rebuild."""
    before: Many[str] = ()
    """Shell commands run in the package's folder before the build."""
    image: str | None = None
    """The container image for cibuildwheel on Linux."""
    cibuildwheel_config: str | None = None
    """cibuildwheel's settings file in the package's folder. Default: `pyproject.toml`."""
    requires: Many[RequirementText] = ()
    """Build requirements beyond the project's own."""
    isolation: bool = True
    """If false, `build-system.requires` is not installed; only `requires`, needs and upstreams."""
    config_settings: dict[str, Variable | tuple[Variable, ...]] = Field(default={})
    """PEP 517 settings for the build backend."""
    repair: str | None = None
    """A command that repairs `{wheel}` into `{out}`, in place of the usual tool; empty for none."""
    command: str | None = None
    """A command that leaves a wheel in `{out}`, in place of the PEP 517 build."""
    also_makes: Many[ProjectName] = ()
    """Other projects whose wheels the build leaves in `{out}`."""
    check_toolkit: bool = True
    """Check first that the CUDA or ROCm toolkit has the variant's version."""
    sdist: bool = False
    """Also build an sdist, as the job `<recipe>/sdist`."""
    from_sdist: bool = False
    """Build an sdist, and the wheels from it."""


class TestStep(Value):
    """One test of a wheel: install it in a clean environment, import modules and run a command.

    The kinds differ in where they come from:

    - `own`: the recipe's `test.import` and `test.command`;
    - `served`: the same imports, on another Python that an abi3 or pure wheel serves;
    - `device`: `test.device-command`, which runs only where `device_check` finds a device;
    - `also`: a `[[test.also]]`, whose keys the other fields are.

    `imports` of None are the wheel's top-level modules, and `requires` of None is `test.requires`.
    """

    __test__ = False

    kind: TestKind = "also"
    name: str = ""
    imports: tuple[str, ...] | None = ()
    command: str | None = None
    requires: tuple[str, ...] | None = None
    required: bool = True
    pool: str | None = None
    image: str | None = None
    before: tuple[str, ...] = ()
    env: dict[str, str] = Field(default={})
    timeout: float | None = None
    device_check: str | None = None

    @property
    def is_separate(self) -> bool:
        """Whether it gets an assignment of its own, once the wheel is staged.

        Such a test does not pass where it cannot run. Any other is skipped there.
        """
        return self.kind == "also" or self.pool is not None


class OwnTests(Table):
    """The keys of `[test]` that a job keeps as they were written."""

    imports: Many[str] | None = Field(default=None, alias="import")
    """Modules to import first; `[]` to load nothing. Default: the top-level packages."""
    skip_import: Many[str] = ()
    """Globs of modules that need not compile or load, such as `kernels._vendored.*`."""
    command: str | None = None
    """A shell command that must succeed."""
    requires: Many[RequirementText] = ()
    """What the commands need, beyond the wheel's dependencies."""
    retries: Annotated[int, Field(ge=0, le=10)] = 0
    """How many times a job is retried after its tests fail."""


class TestSettings(OwnTests):
    """A job's tests. `also` has the `[[test.also]]` that select it, and then its device tests."""

    __test__ = False

    also: tuple[TestStep, ...] = ()


class Waiver(Table):
    """Turns one rule's errors into warnings."""

    rule: Rule
    """The rule to waive."""
    path: str = "*"
    """The files of the wheel that it applies to."""
    reason: Text
    """The reason, which is recorded with the finding."""


class VerifySettings(Table):
    """Additions and exceptions to the verification rules."""

    glibc: OsVersion | None = None
    """The newest glibc that a wheel may need. Default: for `host`, the runner's."""
    macos: OsVersion | None = None
    """The newest macOS that a wheel may need. Default: the job's MACOSX_DEPLOYMENT_TARGET."""
    allow_libraries: Many[str] = ()
    """Globs of libraries that users provide. Repair does not bundle them."""
    contents: Many[str] = ()
    """Globs that must each match a file in the wheel."""
    wheel_archs: dict[ProjectName, Many[GpuArch]] = Field(default={})
    """GPU architectures for each project of `also-makes`. Default: those in its name."""
    library_archs: dict[str, Many[GpuArch]] = Field(default={})
    """GPU architectures for each glob of libraries, where they differ from the wheel's."""
    max_size: Size | None = None
    """The largest wheel allowed."""
    errors: Many[Rule] = ()
    """Rules whose warnings count as errors."""
    waive: Many[Waiver] = ()
    """Exceptions, each with a reason."""


class Settings(Value):
    """A job's settings, with defaults, profile and overrides already applied.

    `version_files` and `tell_version` are the recipe's `version.write` and `version.tell`.
    `unpinned` are the recipes whose `[need.NAME]` has `pin = false`.
    """

    build: BuildSettings = Field(default_factory=BuildSettings)
    test: TestSettings = Field(default_factory=TestSettings)
    verify: VerifySettings = Field(default_factory=VerifySettings)
    archs: tuple[GpuArch, ...] = ()
    version_files: tuple[str, ...] = ()
    tell_version: bool = True
    unpinned: tuple[str, ...] = ()
