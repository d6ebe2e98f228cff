"""The tables of the site file that folders other than `config` act on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field

from orchestrator.errors import suggestion
from orchestrator.model.base import (
    Duration,
    Many,
    Size,
    Table,
    Variable,
    format_duration,
    parse_duration,
)
from orchestrator.model.selector import Selector, any_matches
from orchestrator.model.settings import Address, ProjectName, Text


@dataclass(frozen=True, kw_only=True)
class Abilities:
    """What the pools of one engine can do.

    A `remote` pool builds on other machines, which reach the store. One that `claims_own_work`
    is sent nothing, and is waited for. The builds of one that `detaches` go on without the
    coordinator. One that `uses_temporal` has workers, which join it, and one that `launches`
    starts a runner for each attempt.
    """

    remote: bool = False
    claims_own_work: bool = False
    detaches: bool = False
    uses_temporal: bool = False
    launches: bool = False


ENGINES = {
    "local": Abilities(),
    "command": Abilities(remote=True, detaches=True, launches=True),
    "temporal": Abilities(remote=True, detaches=True, uses_temporal=True),
    "external": Abilities(remote=True, claims_own_work=True),
}


LAUNCH_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z][\w-]*)\}")
_LAUNCH_NAMES = ("command", "job", "name", "cores", "memory_mb", "minutes")


def _launch(template: str) -> str:
    names = LAUNCH_PLACEHOLDER.findall(template)
    for name in (name for name in names if name not in _LAUNCH_NAMES):
        raise ValueError(f"{{{name}}} is not a placeholder{suggestion(name, _LAUNCH_NAMES)}")
    if "command" not in names:
        raise ValueError("it must hold {command}, as in 'ssh mac-mini {command}'")
    return template


class PoolSettings(Table):
    """A group of machines that build."""

    engine: Literal["local", "command", "temporal", "external"] = "local"
    """This machine (`local`), a launcher (`command`), `temporal`, or hosted CI (`external`)."""
    launch: Annotated[str, AfterValidator(_launch)] = ""
    """For `command`: a shell command that starts `{command}` on the build machine."""
    select: Many[Selector] = (Selector("*"),)
    """The pool's jobs. A job goes to the first pool that selects it."""
    slots: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The most jobs at once. Default: one per core up to 4; for `command` 4; for `temporal`
    as many as its workers take."""
    wait: Duration = 30 * 60
    """How long a job waits for a machine before it ends as `unroutable`."""
    heartbeat: Annotated[Duration, Field(ge=1)] = 120
    """How long a build machine may be silent before its job is retried."""
    task_queue: str | None = None
    """The Temporal task queue. Default: `nightwheel-<name>`."""
    runs_on: Many[str] = ()
    """Runner labels for `matrix --github`. Default: GitHub's runner for the platform."""
    env: dict[str, Variable] = Field(default={})
    """Variables set for every build."""
    pass_env: Many[str] = ()
    """Variables passed on to every build."""
    interpreters: Many[str] = ()
    """Pythons to try first, or folders or globs of them."""
    container_engine: Literal["docker", "podman"] | None = None
    """For cibuildwheel on Linux. Default: the first that answers."""
    container_args: Many[str] = ()
    """More arguments for creating the container."""
    cross_pythons: str | None = None
    """A folder with the targets' Pythons for `cross`, each named like `cp39-macosx_arm64`."""
    work_dir: str | None = None
    """Where builds get their folders. Default: the system's temporary folder."""
    cache_dir: str | None = None
    """Where the compiler cache and downloads are kept. Default: the user's cache folder."""
    compiler_cache: bool = True
    """Compile through ccache where the machine or the image has it."""
    sandbox: bool = True
    """Confine a project's code to its own files, unless `NIGHTWHEEL_SANDBOX=off`."""
    sandbox_read: Many[str] = ()
    """More paths that confined code may read."""
    sandbox_write: Many[str] = ()
    """More paths that confined code may write. A missing one is created as a folder."""
    delivery_wait: Duration = 3600
    """How long a finished build retries an unreachable store. Then it waits on disk."""
    min_free_disk: Size = 1_000_000_000
    """A worker takes no job with less free space than this in `work-dir`."""

    @property
    def can(self) -> Abilities:
        """What its engine can do. Callers ask this, and never test the engine's name."""
        return ENGINES[self.engine]

    def on_this_machine(self, slots: int | None) -> Self:
        """The same pool, built here."""
        return self.replace(engine="local", slots=slots or self.slots)


def pool_name(pools: Mapping[str, PoolSettings], *job_ids: str) -> str | None:
    """The first pool that selects the job. An sdist also goes by the job that it is tried as."""
    return next((name for name, pool in pools.items() if any_matches(pool.select, *job_ids)), None)


class AlertSettings(Table):
    """Where alerts go. `$NAME` in a URL is read from the environment."""

    urls: Many[str] = ()
    """Apprise URLs for chat, mail and webhooks."""
    heartbeat: str | None = None
    """A monitor's URL, fetched after each run that publishes, so that silence is noticed."""
    stale_after: Duration = 2 * 86400
    """A required target without a good wheel for this long is stale."""


class ProvenanceSettings(Table):
    """With this table, each file that a run lists gets signed provenance beside it."""

    key: Text = Field(repr=False)
    """The private key: a PEM file or its text. `$NAME` is read from the environment."""
    public_keys: Many[Text] = ()
    """More keys whose signatures `fsck` accepts, such as retired ones."""


class CompilerCacheSettings(Table):
    """With this table, all runners share the compiler cache through the store."""

    max_size: Size = 50_000_000_000
    """`run` and `prune` cut the cache back to this size, oldest first."""
    lead: bool = True
    """Build one Python of a recipe first, to fill the cache for the others."""


class DashboardSettings(Table):
    """The public pages under `status/`."""

    title: str = "Nightly wheels"
    """The heading of the pages."""
    details: bool = False
    """Also show commit subjects, messages, log excerpts, and who asked for what and why."""
    public_logs: bool = False
    """Publish the full logs of failed jobs. It implies `details`."""


_DAY = 86400


def parse_age(value: object) -> float:
    """A duration of at least a day. `60` or `1m` is a slip that would prune nearly everything."""
    if 0 < (seconds := parse_duration(value)) < _DAY:
        raise ValueError(f"{format_duration(seconds)} is less than a day; write it like '60d'")
    return seconds


Age = Annotated[Duration, AfterValidator(parse_age)]


class RetentionSettings(Table):
    """What `prune` deletes. With this table, `run` prunes too."""

    max_age: Age = 60 * _DAY
    """A wheel expires this long after the last night that built or reused it."""
    max_nights: Annotated[int, Field(ge=1)] | None = None
    """Keep at most this many nights of each project."""
    commit_max_age: Age = 14 * _DAY
    """The wheels of `run --commit` expire at this age, and their index with them."""
    grace: Duration = _DAY
    """The time between unlisting a file and deleting it."""
    retire_after: Age = 30 * _DAY
    """After a target leaves its recipe, its last wheel is kept for this long."""
    max_deletions: Annotated[int, Field(ge=0)] = 5000
    """The most wheels that one prune unlists, and the most that it deletes. The rest wait."""


class RetrySettings(Table):
    """Retries of transient failures, such as a lost connection."""

    attempts: Annotated[int, Field(ge=1, le=20)] = 3
    """The most attempts for one job."""
    budget: Annotated[int, Field(ge=0)] = 20
    """The most retries in one night, over all jobs."""
    backoff: Duration = 5
    """The wait before the first retry. Each further wait is four times as long."""


class ThirdPartySettings(Table):
    """With this table, dependencies get pages that link upstream, so `--index-url` is enough."""

    index: Many[Address] = ()
    """The indexes to link to, in order. Default: the public one, whatever pip or uv uses here."""
    include: Many[ProjectName] = ()
    """Projects that get a page although no wheel requires them."""
    exclude: Many[ProjectName] = ()
    """Projects that never get a page."""
    extras: bool = False
    """Also follow the dependencies of the nightlies' own extras."""
