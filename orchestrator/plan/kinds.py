"""An abi3, platform or pure wheel is built once: choose the job that builds it."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Protocol

from orchestrator.model.accelerator import CPU
from orchestrator.model.axes import AxisValue
from orchestrator.model.implementations import CPYTHON
from orchestrator.model.settings import Settings
from orchestrator.model.target import Platform, Target
from orchestrator.plan import versions
from orchestrator.system.interpreters import find_interpreters


class JobLike(Protocol):
    """What a job and a cell of the matrix have in common."""

    @property
    def id(self) -> str:
        """The recipe and the target, with a slash between."""

    @property
    def recipe(self) -> str:
        """The recipe's name."""

    @property
    def target(self) -> Target:
        """What the wheel is for."""

    @property
    def settings(self) -> Settings:
        """The recipe's settings for this target."""

    @property
    def required(self) -> bool:
        """Whether a failure counts; an experimental target's does not."""

    @property
    def accelerated(self) -> bool:
        """Whether the recipe has an accelerator axis."""

    @property
    def axes(self) -> Sequence[AxisValue]:
        """Its values on further axes."""

    @property
    def publish_as(self) -> str | None:
        """The name that the recipe gives its distribution, if any."""

    @property
    def is_sdist(self) -> bool:
        """Whether it makes the source distribution, and is only tried on its target."""


def full_version(version: str, member: JobLike) -> str:
    """A public version with the job's label, unless the name carries the variant."""
    if member.publish_as or member.is_sdist:
        return version
    return versions.for_job(version, member.target, member.accelerated, member.axes)


def for_target(settings: Settings, target: Target) -> Settings:
    """The settings with the kind of wheel that the target can have.

    An abi3 recipe builds natively for PyPy, GraalPy and free-threaded Pythons, which lack that ABI.
    """
    if settings.build.kind == "abi3" and not target.python.has_stable_abi:
        return settings.replace(build=settings.build.replace(kind="native"))
    return settings


def serving_jobs(members: Sequence[JobLike], frozen: Collection[str] = ()) -> dict[str, str]:
    """For each job that another's wheel serves, that other's id. `frozen` jobs are not served."""
    groups: dict[object, list[JobLike]] = defaultdict(list)
    for member in members:
        if not member.is_sdist and (key := _group(member)):
            groups[key].append(member)
    served: dict[str, str] = {}
    for group in groups.values():
        chosen: list[JobLike] = []
        for member in sorted(group, key=lambda m: (m.id not in frozen, _preference(m))):
            serving = next((other for other in chosen if _covers(other, member)), None)
            if serving and member.id not in frozen:
                served[member.id] = serving.id
            else:
                chosen.append(member)
    return served


def for_sdist(member: JobLike) -> tuple[object, ...]:
    """The key that sorts first the target on which an sdist is best tried."""
    python, variant = member.target.python, member.target.variant
    unusual = python.row is not CPYTHON or python.free_threaded
    return not member.required, variant.accelerator != CPU, unusual, _preference(member)


def _group(member: JobLike) -> object:
    kind, target = member.settings.build.kind, member.target
    if kind in ("abi3", "platform"):
        return member.recipe, target.variant, target.platform
    if kind == "pure":
        # With an accelerator axis, macOS gets another file name: one without the label.
        return (
            member.recipe,
            target.variant,
            full_version("0", member),
            member.publish_as,
        )
    return None


def _preference(member: JobLike) -> tuple[bool, bool, bool, Target]:
    """The oldest Python builds an abi3 wheel; any other is built where a machine is likeliest."""
    target = member.target
    if member.settings.build.kind == "abi3":
        return False, False, False, target
    missing = member.settings.build.builder == "host" and target.python not in find_interpreters()
    return target.platform != Platform.host(), missing, not member.required, target


def _covers(serving: JobLike, member: JobLike) -> bool:
    kind = serving.settings.build.kind
    if kind != "pure" and member.target.platform.row.tags_by_python:
        return False  # each Python of Pyodide has a platform tag of its own
    return kind != "abi3" or serving.target.python <= member.target.python
