"""Which builder takes a job, and whether this machine can run it."""

from importlib import import_module
from typing import TYPE_CHECKING

from orchestrator.model.job import Job
from orchestrator.model.site import PoolSettings

if TYPE_CHECKING:
    from orchestrator.runner.builder import Builder

#: Each is in the module of its name, which is imported only for a job that uses it.
_CLASSES = {"host": "HostBuilder", "cibuildwheel": "CibuildwheelBuilder", "cross": "CrossBuilder"}


def builder_for(job: Job) -> "type[Builder]":
    """The class of the builder that the job's recipe names."""
    name = job.settings.build.builder
    builder: type[Builder] = getattr(import_module(f"{__package__}.{name}"), _CLASSES[name])
    return builder


def refusal(job: Job, pool: PoolSettings) -> str | None:
    """Why this machine cannot build the job, or None if it can."""
    return builder_for(job).refusal(job, pool)
