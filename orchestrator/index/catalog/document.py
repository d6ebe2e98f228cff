"""The catalog: one document for each project, and the truth about what is published."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Self

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pydantic import Field

from orchestrator.index.catalog import tags
from orchestrator.model.base import Document, Value, now
from orchestrator.model.channels import NIGHTLY, RELEASE
from orchestrator.model.formats import Since, SinceEnding
from orchestrator.model.record import Action
from orchestrator.model.run_id import RunId
from orchestrator.model.tags import is_platform_wheel
from orchestrator.model.target import SDIST_SUFFIX
from orchestrator.store import documents, layout
from orchestrator.store.base import Store
from orchestrator.system.environment import who
from orchestrator.text.terminal import blanked

_version = lru_cache(maxsize=1 << 12)(Version)


class Note(Action):
    """Who did something to the index, when and why."""

    @classmethod
    def made(cls, reason: str, **more: Any) -> Self:
        """A note by this user, dated now.

        The reason becomes one printable line, since installers show it.
        """
        return cls(by=who(), at=now(), reason=" ".join(blanked(reason).split()), **more)


class Yank(Note):
    """The note that withdraws a file from installers' choice.

    `replaced_by` names the rebuild. `because_of` names the yanked file that this one pins.
    """

    replaced_by: str | None = None
    because_of: str | None = None

    @property
    def by_discard(self) -> bool:
        """Whether the file left with a run that was discarded."""
        return bool(re.match(r"the run \S+ was discarded", self.reason))


class File(Value):
    """A published wheel or sdist. Without `variants` it is listed under all of them.

    `night` built it, and `used` is the last night that reused it. `targets` is empty for a wheel
    that was built elsewhere. Retention sets `unlisted`, and `deleting` once there is no way back.

    `channel` is that of the run that built it. It is also `lent` to the channels of the commit
    runs that pin it, and is in `release` once it is `promoted`.
    """

    filename: Annotated[str, SinceEnding(2, SDIST_SUFFIX)]
    version: str
    sha256: str
    size: int
    metadata_sha256: str = ""
    requires_python: str | None = None
    uploaded: datetime
    night: RunId
    used: RunId
    variants: tuple[str, ...] | None = None
    targets: tuple[str, ...] = ()
    pins: dict[str, str] = Field(default={})
    yanked: Yank | None = None
    restored: Note | None = None
    unlisted: datetime | None = None
    times_unlisted: int = 0
    deleting: bool = False
    channel: Annotated[str, Since(2)] = NIGHTLY
    lent: Annotated[dict[str, RunId], Since(2)] = Field(default={})
    promoted: Annotated[Note | None, Since(2)] = None

    @property
    def channels(self) -> tuple[str, ...]:
        """The channels that list it, less `complete`, which goes by its version."""
        return (self.channel, *self.lent, *[RELEASE] * bool(self.promoted))

    @property
    def is_nightly(self) -> bool:
        """Whether a night built it, or `publish` brought it."""
        return self.channel == NIGHTLY

    @property
    def key(self) -> str:
        """Where the wheel lies in the store."""
        return layout.file(self.sha256, self.filename)

    @property
    def metadata_key(self) -> str:
        """Where the wheel's METADATA lies in the store."""
        return f"{self.key}.metadata"

    @property
    def name(self) -> tags.WheelName:
        """The parts of the file name: project, version, build number and tags."""
        return tags.parse(self.filename)

    @property
    def is_sdist(self) -> bool:
        """Whether it is a source distribution."""
        return self.filename.endswith(SDIST_SUFFIX)

    @property
    def public_version(self) -> str:
        """The version without its local part."""
        return self.version.partition("+")[0]

    @property
    def built_as(self) -> str | None:
        """The variant of the job that built it; None if it was built elsewhere."""
        return self.targets[0].rpartition("-")[2] if self.targets else None

    @property
    def live(self) -> bool:
        """Whether the file is listed and not yanked."""
        return not self.unlisted and not self.yanked

    @property
    def replaced(self) -> bool:
        """Whether the file was yanked because a rebuild took its place."""
        return bool(self.yanked and self.yanked.replaced_by)

    def unlist(self, at: datetime) -> Self:
        """This file, taken off the pages at that moment."""
        return self.replace(unlisted=at, times_unlisted=self.times_unlisted + 1)

    def is_anothers(self, targets: Sequence[str]) -> bool:
        """Whether a job built it whose wheel the job for these targets must never replace.

        That is one for another value of an axis, or one that gave a wheel for every Python.
        """
        if not self.targets or not targets or not set(self.targets).isdisjoint(targets):
            return False
        return not targets[0].endswith(f"-{self.built_as}") or is_platform_wheel(self.name.tags)

    def is_under(self, variant: str) -> bool:
        """Whether the file belongs in that variant's index."""
        return self.variants is None or variant in self.variants


class Pin(Value):
    """A publisher's notice, in the need's catalog, that it is about to list `dependent`.

    It is spent once the dependent has been unlisted more than `times_unlisted` times.
    """

    version: str
    dependent: str
    times_unlisted: int
    at: datetime

    @property
    def lapsed(self) -> bool:
        """Whether the notice is too old to count.

        By now the dependent's own catalog tells of it, or its publisher is dead.
        """
        return now() - self.at > timedelta(days=1)


class Hold(Note):
    """A note that keeps the versions that match `specifier` from being pruned."""

    specifier: str

    def matches(self, file: File) -> bool:
        """Whether the hold covers the file's version."""
        return SpecifierSet(self.specifier).contains(_version(file.version), prereleases=True)


class PageMark(Value):
    """The catalog revision at which a page last changed."""

    revision: int
    digest: str


class Catalog(Document):
    """Everything that is published of one project, from which its pages are derived.

    Versions in `required` and `complete` have no local part. `required` holds the targets that made
    a version complete. `dropped` says since which night a target has been out of the recipe, as of
    the night `planned`.
    """

    project: str
    revision: int = 0
    variants: tuple[str, ...] = ("cpu",)
    pages: dict[str, PageMark] = Field(default={})
    files: tuple[File, ...] = ()
    pins: tuple[Pin, ...] = ()
    holds: tuple[Hold, ...] = ()
    required: dict[str, tuple[str, ...]] = Field(default={})
    complete: tuple[str, ...] = ()
    planned: RunId | None = None
    dropped: dict[str, RunId] = Field(default={})

    def by_name(self) -> dict[str, File]:
        """Every file, unlisted ones too, by file name."""
        return {file.filename: file for file in self.files}

    def by_version(self, *, all_files: bool = False) -> defaultdict[Version, list[File]]:
        """The nightly wheels, or all files, that are not unlisted, by version less local part."""
        found = defaultdict(list)
        for file in self.files:
            if not file.unlisted and (all_files or (file.is_nightly and not file.is_sdist)):
                found[_version(file.public_version)].append(file)
        return found

    def with_files(self, files: Iterable[File]) -> Self:
        """The catalog with these files added, or in place of those of the same name."""
        return self.replace(files=tuple((self.by_name() | {f.filename: f for f in files}).values()))

    def is_held(self, file: File) -> bool:
        """Whether a hold keeps the file from being pruned."""
        return any(hold.matches(file) for hold in self.holds)

    def with_variants(self, variants: Iterable[str]) -> Self:
        """The catalog with pages under these variants too."""
        return self.replace(variants=tuple(sorted({*self.variants, *variants})))


def catalog_key(project: str) -> str:
    """Where a project's catalog lies in the store."""
    return f"{layout.CATALOG}{project}.json"


def read_catalog(store: Store, project: str) -> Catalog:
    """A project's catalog; an empty one if it has none."""
    return documents.read(store, catalog_key(project), Catalog) or Catalog(project=project)


def projects_below(store: Store, prefix: str = layout.CATALOG) -> list[str]:
    """The projects that have a document below the prefix."""
    names = (entry.key.removeprefix(prefix) for entry in store.list(prefix))
    return [name.removesuffix(".json") for name in names if name.endswith(".json")]
