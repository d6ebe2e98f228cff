"""The site file's `[pools.<name>]` table."""

from collections.abc import Mapping
from typing import Annotated, Literal

from pydantic import Field

from orchestrator.model.base import Duration, Many, Size, Table, Variable
from orchestrator.model.selector import Selector, any_matches


class PoolSettings(Table):
    """A group of machines that build."""

    engine: Literal["local", "temporal", "external"] = "local"
    """`local` is this machine, `temporal` a task queue, `external` hosted CI."""
    select: Many[Selector] = (Selector("*"),)
    """The jobs that it takes. A job goes to the first pool that matches."""
    slots: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Jobs at once. Default: for `local`, one per core up to 4; for `temporal`, 64."""
    wait: Duration = 30 * 60
    """How long jobs wait for a worker, or for hosted CI, before they end as `unroutable`."""
    heartbeat: Annotated[Duration, Field(ge=1)] = 120
    """How long a Temporal worker may be silent before another takes its job."""
    task_queue: str | None = None
    """The Temporal task queue. Default: `nightwheel-<name>`."""
    runs_on: Many[str] = ()
    """Runner labels for `matrix --github`. Default: GitHub's own runner for the platform."""
    env: dict[str, Variable] = Field(default={})
    """Variables set for every build."""
    pass_env: Many[str] = ()
    """Variables passed on to every build."""
    interpreters: Many[str] = ()
    """Pythons, or folders or globs of them, to prefer over those that are found."""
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
    min_free_disk: Size = 1_000_000_000
    """A worker takes no job with less free space than this in `work-dir`."""


def pool_name(pools: Mapping[str, PoolSettings], job_id: str) -> str | None:
    """The first pool that selects the job."""
    return next((name for name, pool in pools.items() if any_matches(pool.select, job_id)), None)
