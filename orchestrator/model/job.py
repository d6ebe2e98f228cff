"""A job as planned: one recipe for one target, with no conditions left in it."""

from typing import Annotated, Literal

from packaging.version import Version
from pydantic import Field

from orchestrator.model.accelerator import CPU, Variant
from orchestrator.model.axes import AxisValue, label_of
from orchestrator.model.base import Value
from orchestrator.model.formats import Since
from orchestrator.model.settings import Settings
from orchestrator.model.target import SDIST, Target


class SecondSource(Value):
    """A `[checkout.NAME]` as frozen: a repository that a build finds in the folder `into`."""

    name: str
    into: str
    origin: str
    commit: str
    digest: str
    snapshot: str
    ref: str | None = None


class Source(Value):
    """A source as frozen. `snapshot` is the key of a tar.gz of its root folder.

    `digest` changes when the content does, that of `checkouts` included. `origin` holds no
    credentials. `submodules` are those that were fetched; None stands for all.
    """

    kind: Literal["git", "path", "sdist"]
    origin: str
    digest: str
    snapshot: str
    subdirectory: str = ""
    ref: str | None = None
    commit: str | None = None
    submodules: Annotated[tuple[str, ...] | None, Since(2)] = None
    checkouts: Annotated[tuple[SecondSource, ...], Since(2)] = ()

    @property
    def parts(self) -> list["Source"]:
        """This source and each of its checkouts, which have snapshots of their own."""
        return [
            self,
            *(
                Source(kind="git", origin=c.origin, digest=c.digest, snapshot=c.snapshot)
                for c in self.checkouts
            ),
        ]


class Upstream(Value):
    """Somebody else's wheel, resolved for one target. The URLs hold no credentials."""

    project: str
    version: str
    filename: str
    url: str
    index: str
    sha256: str | None = None
    pin: bool = True


class Job(Value):
    """One recipe for one target.

    `needs` are the ids of the jobs that it is built against. `pins` are the versions, by project,
    that its extras require of other recipes.

    A job with `served_by` is never built: it shares the outcome of that abi3 or pure job, which
    lists its target in `covers`. `blocked` is a reason known when planning, such as an upstream
    without a wheel. `accelerated` says that the recipe has an accelerator axis, and `axes`
    are the job's values on further ones. `names` has each `publish-as` among the job, its needs
    and its pins, by the project's own name.

    The job that `is_sdist` makes the recipe's source distribution, and tries it on `target`.
    """

    recipe: str
    target: Target
    project: str
    version: str
    settings: Settings
    accelerated: bool = False
    required: bool = True
    needs: tuple[str, ...] = ()
    upstreams: tuple[Upstream, ...] = ()
    served_by: str | None = None
    covers: tuple[Target, ...] = ()
    blocked: str | None = None
    axes: Annotated[tuple[AxisValue, ...], Since(2)] = ()
    pins: Annotated[dict[str, str], Since(2)] = Field(default={})
    names: Annotated[dict[str, str], Since(2)] = Field(default={})
    is_sdist: Annotated[bool, Since(2)] = False

    @property
    def id(self) -> str:
        """The recipe and the target, as in `core/cp313-win_amd64-cpu`."""
        return f"{self.recipe}/{self.target_name}"

    @property
    def target_name(self) -> str:
        """The second part of its id: its target, or `sdist`."""
        return SDIST if self.is_sdist else str(self.target)

    @property
    def target_id(self) -> str:
        """Its id; for an sdist, that of the job on whose target it is tried."""
        return f"{self.recipe}/{self.target}"

    @property
    def listed_for(self) -> tuple[str, ...]:
        """The targets that the catalog notes for its file."""
        return (SDIST,) if self.is_sdist else tuple(map(str, (self.target, *self.covers)))

    @property
    def sdist_job(self) -> str | None:
        """The id of the job from whose sdist it is built, if it is."""
        from_sdist = self.settings.build.from_sdist and not self.is_sdist
        return f"{self.recipe}/{SDIST}" if from_sdist else None

    @property
    def publish_as(self) -> str | None:
        """Its project's name, if the recipe gave that."""
        return self.project if self.project in self.names.values() else None

    @property
    def own_name(self) -> str:
        """What the source calls its project."""
        return next((own for own, name in self.names.items() if name == self.project), self.project)

    @property
    def serving_job(self) -> str:
        """The id of the job whose wheel and record this one has: its own, unless it is served."""
        return self.served_by or self.id

    @property
    def is_for_device(self) -> bool:
        """The `cpu` variant of an accelerated recipe has no device code to test."""
        return not self.accelerated or self.target.variant.accelerator != CPU

    @property
    def label(self) -> Variant | None:
        """The variant under which its wheel is listed; None if that is every variant."""
        return None if self.is_sdist else label_of(self.target, self.axes, self.accelerated)

    @property
    def index_target(self) -> Target:
        """Its target as an installer's user knows it: without the axes that have no label."""
        return Target(self.target.python, self.target.platform, self.label or CPU)

    @property
    def public_version(self) -> str:
        """The version without its local part, as dependents pin it."""
        return Version(self.version).public
