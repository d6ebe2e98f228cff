"""The tables that say how a job is built, tested and verified."""

import re
from typing import Annotated, Literal

from packaging.requirements import InvalidRequirement, Requirement
from pydantic import AfterValidator, ConfigDict, Field, StringConstraints

from orchestrator.model.accelerator import GpuArch
from orchestrator.model.base import Duration, Many, Size, Table, Value, Variable
from orchestrator.model.credentials import unambiguous
from orchestrator.model.finding import FIRST_RULES, Rule
from orchestrator.model.formats import Since

BuilderName = Literal["host", "cibuildwheel", "cross"]
Kind = Literal["native", "abi3", "pure", "platform"]


def _requirement(text: str) -> str:
    # One with a placeholder can only be read once the job is known.
    if "{" not in text:
        try:
            Requirement(text)
        except InvalidRequirement as error:
            raise ValueError(
                f"'{text}' is not a requirement: {str(error).splitlines()[0]}"
            ) from None
    return text


def _test_name(text: str) -> str:
    # It becomes a folder in the store.
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9._-]{0,62}[A-Za-z0-9])?", text):
        raise ValueError(f"'{text}' is not a name of up to 64 letters, digits, '.', '_' and '-'")
    return text


Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
#: A URL, which may hold a password, or a path.
Address = Annotated[Text, AfterValidator(unambiguous)]
RequirementText = Annotated[str, AfterValidator(_requirement)]
RuleSetting = Annotated[Rule, Since(2, unless=FIRST_RULES)]
OsVersion = Annotated[str, StringConstraints(pattern=r"^\d+(\.\d+)?$")]


class BuildSettings(Table):
    """How a wheel is built."""

    builder: BuilderName = "host"
    """`host` is PEP 517 through uv, then repair; `cross` builds for another platform with zig."""
    kind: Annotated[Kind, Since(2, unless=("native", "abi3", "pure"))] = "native"
    """A wheel of any kind but `native` is built once and serves every target that it covers."""
    timeout: Annotated[Duration, Field(gt=0)] = 2 * 3600
    """The limit for one attempt, tests included."""
    max_log: Annotated[Size, Field(ge=1000), Since(2)] = 64_000_000
    """A job that prints more than this fails at once. Its log keeps the beginning and the end."""
    env: dict[str, Variable] = Field(default={})
    """Variables set for the build."""
    pass_env: Many[str] = ()
    """Variables passed on from the runner's environment."""
    secrets: Many[str] = ()
    """Like `pass-env`, and the values are masked in logs."""
    before: Many[str] = ()
    """Shell commands run in the package's folder before the build."""
    image: str | None = None
    """The container image for cibuildwheel on Linux."""
    cibuildwheel_config: Annotated[str | None, Since(2)] = None
    """The file in the package's folder that has cibuildwheel's settings, if not pyproject.toml."""
    requires: Many[RequirementText] = ()
    """Build requirements beyond the project's own."""
    isolation: bool = True
    """If false, the build gets `requires`, needs and upstreams, not `build-system.requires`."""
    config_settings: dict[str, Variable | tuple[Variable, ...]] = Field(default={})
    """PEP 517 settings for the build backend."""
    repair: str | None = None
    """A command that repairs `{wheel}` into `{out}`, in place of the usual tool; empty for none."""
    command: str | None = None
    """A command that leaves a wheel in `{out}`, in place of the PEP 517 build."""
    check_toolkit: bool = True
    """Confirm before the build that the CUDA or ROCm toolkit has the variant's version."""
    sdist: Annotated[bool, Since(2)] = False
    """Also make the job `<recipe>/sdist`."""
    from_sdist: Annotated[bool, Since(2)] = False
    """Make the sdist, and build the wheels from it and not from the source."""


class FurtherTest(Table):
    """A further test of the staged wheel, which is never built again for it."""

    name: Annotated[str, AfterValidator(_test_name)]
    """What logs and reports call it."""
    command: Text
    """A shell command that must succeed, with the wheel installed in a new environment."""
    image: Text | None = None
    """A container image to run it in. Default: where the wheel was built."""
    pool: Text | None = None
    """A pool to run it on, if it has no `image`. Default: the one that built the wheel."""
    required: bool = True
    """Whether the wheel is listed only if it passes. If false, a failure is a warning."""
    requires: Many[RequirementText] | None = None
    """What the command needs, beyond the wheel's dependencies. Default: `test.requires`."""
    before: Many[Text] = ()
    """Shell commands run in its `image` first, such as one that installs Python."""
    env: dict[str, Variable] = Field(default={})
    """Variables set for it, besides those of the build."""
    timeout: Annotated[Duration, Field(gt=0)] | None = None
    """Its own limit. Default: as long again as `build.timeout`."""


class TestSettings(Table):
    """How a wheel is tried in a clean environment."""

    __test__ = False

    imports: Many[str] | None = Field(default=None, alias="import")
    """Modules to import; `[]` for none. Default: the wheel's own top-level packages."""
    command: str | None = None
    """A shell command that must succeed."""
    requires: Many[RequirementText] = ()
    """What the commands need, beyond the wheel's dependencies."""
    device_command: str | None = None
    """Tests that need the variant's GPU. Where there is none they are recorded as not run."""
    device_check: str | None = None
    """A command that succeeds where there is a device. Default: ask the variant's driver."""
    device_pool: str | None = None
    """The pool that runs `device-command`. Default: the one that built the wheel."""
    retries: Annotated[int, Field(ge=0, le=10)] = 0
    """How often a job is tried again after its tests fail."""
    also: Annotated[Many[FurtherTest], Since(2)] = ()
    """Further tests of the staged wheel."""


class Waiver(Table):
    """Turns one rule's errors for some members into warnings."""

    rule: RuleSetting
    """The rule to waive."""
    path: str = "*"
    """A glob over the wheel's members."""
    reason: Text
    """Why; it is recorded with the finding."""


class VerifySettings(Table):
    """What a wheel must satisfy, beyond the rules that hold for any wheel."""

    glibc: OsVersion | None = None
    """The newest glibc that a wheel may need. Default: for `host`, the runner's."""
    macos: OsVersion | None = None
    """The newest macOS that a wheel may need. Default: the job's MACOSX_DEPLOYMENT_TARGET."""
    allow_libraries: Many[str] = ()
    """Globs of libraries that users provide; they are also left out of repair."""
    contents: Many[str] = ()
    """Globs that must each match a member."""
    max_size: Size | None = None
    """The largest wheel allowed."""
    errors: Many[RuleSetting] = ()
    """Rules whose warnings count as errors."""
    waive: Many[Waiver] = ()
    """Exceptions, each with a reason."""


class Settings(Value):
    """A job's settings, with defaults, profile and overrides already applied.

    `version_files` and `tell_version` are the recipe's `version.write` and `version.tell`.
    """

    model_config = ConfigDict(extra="forbid")

    build: BuildSettings = Field(default_factory=BuildSettings)
    test: TestSettings = Field(default_factory=TestSettings)
    verify: VerifySettings = Field(default_factory=VerifySettings)
    archs: tuple[GpuArch, ...] = ()
    version_files: Annotated[tuple[str, ...], Since(2)] = ()
    tell_version: Annotated[bool, Since(2)] = True
