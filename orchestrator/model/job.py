"""Jobs as planned: their axes, sources and upstream wheels, and all that decides a wheel."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath
from typing import Literal, Self

from packaging.version import Version
from pydantic import Field

from orchestrator.model.accelerator import CPU, Variant
from orchestrator.model.base import Value
from orchestrator.model.settings import Settings
from orchestrator.model.target import SDIST, Target


class AxisValue(Value):
    """A job's value on one axis. Without `label` it shows in the job's id alone."""

    name: str
    value: str
    label: bool = True

    @property
    def part(self) -> str:
        """How a variant spells it: `accelerate`, `torch2.8`."""
        text = self.name * self.value[0].isdigit() + self.value
        # A local version would lose its zeros anyway, and must equal the index folder's name.
        return str(Version(f"0+{'.'.join(re.findall('[A-Za-z0-9]+', text))}").local)


def joined(accelerator: Variant, axes: Iterable[AxisValue]) -> Variant:
    """The variant of an accelerator and these values: `cu130.torch2.8`."""
    return Variant(".".join([accelerator.name, *(axis.part for axis in axes)]))


def without(target: Target, axes: Sequence[AxisValue]) -> Target:
    """The target without these axes at the end of its variant."""
    name = target.variant.name.removesuffix("".join(f".{axis.part}" for axis in axes))
    return Target(target.python, target.platform, Variant(name))


class SecondSource(Value):
    """A `[checkout.NAME]` as frozen: a repository that a build finds in the folder `into`."""

    name: str
    into: str
    origin: str
    commit: str
    digest: str
    snapshot: str
    ref: str | None = None

    @property
    def source(self) -> "Source":
        """The same repository as a source."""
        return Source(kind="git", **self.model_dump(exclude={"name", "into"}))


class Source(Value):
    """A source as frozen. `snapshot` is the key of a tar.gz of its root folder.

    `digest` changes when the content does, that of `checkouts` included. `origin` holds no
    credentials. `submodules` are those that were fetched; None stands for all. A folder has
    `uncommitted` changes if a file that git tracks there differs from its repository's HEAD.
    """

    kind: Literal["git", "path", "sdist"]
    origin: str
    digest: str
    snapshot: str
    subdirectory: str = ""
    ref: str | None = None
    commit: str | None = None
    uncommitted: bool = False
    submodules: tuple[str, ...] | None = None
    checkouts: tuple[SecondSource, ...] = ()

    @property
    def parts(self) -> list["Source"]:
        """This source and each of its checkouts, which have snapshots of their own."""
        return [self, *(each.source for each in self.checkouts)]

    @property
    def followed(self) -> "Source":
        """The part that holds the package: a checkout, if the source is only scripts around it."""
        package = PurePosixPath(self.subdirectory)
        return next((c.source for c in self.checkouts if package.is_relative_to(c.into)), self)


class Upstream(Value):
    """Somebody else's wheel, resolved for one target. The URLs hold no credentials.

    `late_days` is its age on the run's day, if that is above its `max-age`.
    """

    project: str
    version: str
    filename: str
    url: str
    index: str
    index_is_named: bool = True
    sha256: str | None = None
    pin: bool = True
    late_days: int = 0

    @property
    def public_version(self) -> str:
        """Its version without the local part, as it is pinned."""
        return Version(self.version).public

    @property
    def public_index(self) -> str:
        """Its index if the recipe names it. The planning machine's own may hold a token."""
        return self.index if self.index_is_named else ""


class Obstacle(Value):
    """Why a job cannot be built, as planning found it.

    Its recipe is `unplanned`, an `upstream` has no wheel for it, a recipe that it has a `pin` on
    is unplanned, or it is `borrowed` from another run. `name` is that upstream, recipe or run.
    """

    kind: Literal["unplanned", "upstream", "pin", "borrowed"]
    name: str = ""
    detail: str = ""

    def __str__(self) -> str:
        if self.kind == "pin":
            return f"it pins a recipe that could not be planned: {self.name}"
        if self.kind == "borrowed":
            return f"it is taken from the run {self.name}, which has no wheel for it; mend that run"
        if self.name:
            return f"upstream {self.name} has no wheel for it: {self.detail}"
        return self.detail


class Cell(Value):
    """One recipe for one target: all that the matrix knows of a job before its source is read.

    `needs` are the ids of the jobs that it is built against. `accelerated` says that the recipe
    has an accelerator axis, and `axes` are its values on further ones. `publish_as` is the name
    that the recipe gives the distribution, if any.

    The cell that `is_sdist` makes the recipe's source distribution, and tries it on `target`.
    """

    recipe: str
    target: Target
    settings: Settings
    accelerated: bool = False
    required: bool = True
    needs: tuple[str, ...] = ()
    axes: tuple[AxisValue, ...] = ()
    publish_as: str | None = None
    is_sdist: bool = False
    #: Whether its Python is in the matrix only as an `installed` one.
    python_was_found: bool = False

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
    def sdist_job(self) -> str | None:
        """The id of the job from whose sdist it is built, if it is."""
        from_sdist = self.settings.build.from_sdist and not self.is_sdist
        return f"{self.recipe}/{SDIST}" if from_sdist else None

    @property
    def built_from(self) -> tuple[str, ...]:
        """The ids of the jobs whose files it is built from: its needs, and its sdist."""
        return (*self.needs, sdist) if (sdist := self.sdist_job) else self.needs

    def as_job(self) -> "Job":
        """The cell as a job, with a made-up project and version unless it is one already."""
        return Job(**{"project": self.recipe, "version": "0"} | dict(self))

    def requires_exactly(self, job_id: str) -> bool:
        """Whether its wheel pins that need, and so is listed and withdrawn with it."""
        return job_id.partition("/")[0] not in self.settings.unpinned

    @property
    def is_for_device(self) -> bool:
        """Whether it may have device code; the `cpu` variant of an accelerated recipe has none."""
        return not self.accelerated or self.target.variant.accelerator != CPU

    @property
    def label(self) -> Variant | None:
        """The variant under which its wheel is listed; None if that is every variant."""
        shown = [axis for axis in self.axes if axis.label]
        if self.is_sdist or not (self.accelerated or shown):
            return None
        return joined(without(self.target, self.axes).variant, shown)

    @property
    def index_target(self) -> Target:
        """Its target as an installer's user knows it: without the axes that have no label."""
        return Target(self.target.python, self.target.platform, self.label or CPU)


class Job(Cell):
    """A cell of the matrix with its project and version, and no conditions left in it.

    `pins` are the versions, by project, that its extras require of other recipes. `names` has
    each `publish-as` among the job, its needs and its pins, by the project's own name.

    A job with `served_by` is never built: it shares the outcome of that abi3 or pure job, which
    lists its target in `covers`. `blocked` is a reason known when planning, such as an upstream
    without a wheel.
    """

    project: str
    version: str
    upstreams: tuple[Upstream, ...] = ()
    served_by: str | None = None
    covers: tuple[Target, ...] = ()
    blocked: Obstacle | None = None
    pins: dict[str, str] = Field(default={})
    names: dict[str, str] = Field(default={})

    @property
    def listed_for(self) -> tuple[str, ...]:
        """The targets that the catalog notes for its file."""
        return (self.target_name, *map(str, self.covers))

    @property
    def further_projects(self) -> tuple[str, ...]:
        """The other projects of which it makes a wheel, of the same version and build number."""
        named = () if self.is_sdist else self.settings.build.also_makes
        return tuple(name for name in dict.fromkeys(named) if name != self.project)

    @property
    def projects(self) -> tuple[str, ...]:
        """Its own project, and the further ones."""
        return self.project, *self.further_projects

    @property
    def own_name(self) -> str:
        """What the source calls its project."""
        return next((own for own, name in self.names.items() if name == self.project), self.project)

    @property
    def serving_job(self) -> str:
        """The id of the job whose wheel and record this one has: its own, unless it is served."""
        return self.served_by or self.id

    @property
    def public_version(self) -> str:
        """The version without its local part, as dependents pin it."""
        return Version(self.version).public


#: The parts in which two jobs' inputs can differ.
Part = Literal["source", "settings", "variables", "upstreams", "needs"]


class Inputs(Value):
    """All that decides a job's wheel, apart from its version and build number.

    Equal inputs mean the same build, under whatever recipe name and in whichever run. Larger parts
    are digests here; an attempt's assignment has them in full.

    `target` names only what the wheel depends on, so a pure wheel's has no Python. `variables` has
    a digest of each value that the pool sets. `passed` has a salted one of each secret, and of each
    value that comes from the runner's environment; those are private. On a remote pool the latter
    are `presumed` to be this process's, which decides reuse and nothing else. `upstreams` has the
    versions and `needs` each one's `portable_digest`, by project. None stands for what is unknown,
    because an upstream could not be resolved.
    """

    project: str
    target: str
    variant: str = ""
    source: str
    subdirectory: str = ""
    settings: str
    variables: dict[str, str] = Field(default={})
    passed: dict[str, str] = Field(default={})
    presumed: dict[str, str] = Field(default={})
    upstreams: dict[str, str] | None = Field(default={})
    upstream_files: dict[str, str] = Field(default={})
    needs: dict[str, str | None] = Field(default={})

    @property
    def digest(self) -> str:
        """What the catalog calls these inputs. A yank is kept by it, so it must never change.

        It leaves out upstreams' files, which depend on the target that builds a shared wheel. It
        leaves out passed values, since a new one must not lift a yank, and they are private.
        """
        unlisted = {"upstream_files", "passed", "presumed"}
        return digest_of(self.model_dump(exclude=unlisted, exclude_defaults=True))

    @property
    def portable_digest(self) -> str:
        """The digest for any Python and platform, since a shared dependent may be built on any."""
        return self.replace(target="").digest

    @property
    def is_resolved(self) -> bool:
        """Whether every part is known, as it is for any job that can be built."""
        return self.upstreams is not None and None not in self.needs.values()

    def change_from(self, old: Self) -> Part | None:
        """The first part that differs from `old`. What either leaves unknown is not compared."""
        known = [name for name, need in self.needs.items() if need and old.needs.get(name)]
        differs: dict[Part, bool] = {
            "source": (self.source, self.subdirectory) != (old.source, old.subdirectory),
            "settings": (self.project, self.target, self.settings)
            != (old.project, old.target, old.settings),
            "variables": (self.variables, self.passed, self.presumed)
            != (old.variables, old.passed, old.presumed),
            "upstreams": None not in (self.upstreams, old.upstreams)
            and (self.upstreams, self.upstream_files) != (old.upstreams, old.upstream_files),
            "needs": self.needs.keys() != old.needs.keys()
            or any(self.needs[name] != old.needs[name] for name in known),
        }
        return next((part for part, changed in differs.items() if changed), None)


def digest_of(value: object) -> str:
    """A digest of plain JSON data, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
