"""What the index knows: a catalog for each project, and a head for all that they share.

These values go into the journal, which some sites serve to everybody. They hold nothing private.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Literal

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pydantic import Field

from orchestrator.index import tags
from orchestrator.model.base import Document, Value
from orchestrator.model.channels import NIGHTLY, RELEASE
from orchestrator.model.run_id import RunId
from orchestrator.model.tags import is_platform_wheel
from orchestrator.store import layout

#: A project, and a version without its local part.
Release = tuple[str, Version]

_YANK_SENTENCES = {
    "asked": "",
    "replaced": "replaced by {yank.replaced_by}",
    "outdated": "it was built again from other source",
    "stranded": "needs {yank.because_of}, which is yanked",
    "unmet": "needs {yank.because_of}, which is not listed",
    "damaged": "it is damaged",
    "discarded": "its run was discarded",
    "recovered": "it is not known whether it was withdrawn",
}


class Note(Value):
    """When something was done to the index. Under `id`, `state/` has who asked for it, and why."""

    at: datetime
    id: str = ""


class Yank(Note):
    """Why installers should pass over a file.

    `reason` is what a person typed, and is only ever shown. `replaced_by` names the file that took
    this one's place. `because_of` names the need without which this file does not install.
    """

    kind: Literal[
        "asked", "replaced", "outdated", "stranded", "unmet", "damaged", "discarded", "recovered"
    ] = "asked"
    reason: str = ""
    replaced_by: str | None = None
    because_of: str | None = None

    @property
    def sentence(self) -> str:
        """The yank as pages and reports give it. It may be empty."""
        return ": ".join(filter(None, [_YANK_SENTENCES[self.kind].format(yank=self), self.reason]))


class File(Value):
    """A published wheel or sdist."""

    filename: str
    version: str
    sha256: str
    size: int
    metadata_sha256: str = ""
    requires_python: str | None = None
    uploaded: datetime
    #: Whether provenance lies beside it.
    signed: bool = False

    #: The run that built it, and the last night that reused it.
    night: RunId
    used: RunId
    #: The targets of the job that built it, and the digest of its inputs. An import has neither.
    targets: tuple[str, ...] = ()
    inputs: str = ""
    #: The versions of this site's projects that it requires, always or only in an extra.
    pins: dict[str, str] = Field(default={})
    extra_pins: dict[str, str] = Field(default={})
    #: The other projects of which its build made a wheel. Each counts as pinned at its version.
    made_with: tuple[str, ...] = ()
    #: For a file that another index listed first, what verification said. It is listed either way.
    taken_in: Literal["verified", "rejected", "unread"] | None = None

    #: The variants that list it. None stands for all, also those that come later.
    variants: tuple[str, ...] | None = None
    #: The channel of the run that built it.
    channel: str = NIGHTLY
    #: The commits' channels that list it as a need, each with the run that asked.
    lent: dict[str, RunId] = Field(default={})
    #: A promoted file is in `release` too.
    promoted: Note | None = None

    yanked: Yank | None = None
    restored: Note | None = None
    #: When it left the pages. Its bytes stay until retention deletes them.
    unlisted: datetime | None = None
    #: Whether it left the pages because its bytes were missing or wrong.
    damaged: bool = False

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
        """Where the file lies in the store."""
        return layout.file(self.sha256, self.filename)

    @property
    def metadata_key(self) -> str:
        """Where the file's METADATA lies in the store."""
        return keys_of(self.sha256, self.filename)[1]

    @property
    def has_metadata(self) -> bool:
        """Whether its METADATA is stored. That of a file that was taken in may be unreadable."""
        return bool(self.metadata_sha256 or not self.taken_in)

    @property
    def provenance_keys(self) -> tuple[str, str]:
        """Where its signed provenance lies, and the spare copy from which `fsck` restores that."""
        return keys_of(self.sha256, self.filename)[2:]

    @property
    def name(self) -> tags.WheelName:
        """The parts of the file name: project, version, build number and tags."""
        return tags.parse(self.filename)

    @property
    def is_sdist(self) -> bool:
        """Whether it is a source distribution."""
        return not self.filename.endswith(".whl")

    @property
    def public_version(self) -> str:
        """The version without its local part."""
        return self.version.partition("+")[0]

    @property
    def all_pins(self) -> dict[str, str]:
        """What it pins, extras included, and what it was made with."""
        return self.extra_pins | self.pins | dict.fromkeys(self.made_with, self.version)

    def is_bound_to(self, project: str) -> bool:
        """Whether it must have a wheel of that project wherever it installs itself."""
        return project in self.pins or project in self.made_with

    @property
    def release(self) -> Release:
        """Its project and public version."""
        return self.name.project, tags.version_of(self.public_version)

    @property
    def pinned_releases(self) -> set[Release]:
        """The project and public version of each pin, however the pin spells that version."""
        return {
            (name, tags.version_of(pin.partition("+")[0])) for name, pin in self.all_pins.items()
        }

    @property
    def built_as(self) -> str | None:
        """The variant of the job that built it; None if it was built elsewhere."""
        return self.targets[0].rpartition("-")[2] if self.targets else None

    @property
    def live(self) -> bool:
        """Whether the file is listed and not yanked."""
        return not self.unlisted and not self.yanked

    @property
    def yanked_by_hand(self) -> bool:
        """Whether a person yanked this very file."""
        return bool(self.yanked and self.yanked.kind == "asked")

    @property
    def replaced(self) -> bool:
        """Whether the file was yanked because a rebuild took its place."""
        return bool(self.yanked and self.yanked.replaced_by)

    def is_anothers(self, targets: Sequence[str]) -> bool:
        """Whether the job for these targets must never replace this file.

        That holds for a wheel of another value of an axis, and for one that serves every Python.
        """
        if not self.targets or not targets or not set(self.targets).isdisjoint(targets):
            return False
        return not targets[0].endswith(f"-{self.built_as}") or is_platform_wheel(self.name.tags)

    def is_under(self, variant: str) -> bool:
        """Whether the file belongs in that variant's index."""
        return self.variants is None or variant in self.variants


def keys_of(sha256: str, filename: str) -> tuple[str, str, str, str]:
    """The keys of a file, its METADATA, its provenance and the spare copy of that."""
    key = layout.file(sha256, filename)
    provenance = key + layout.PROVENANCE_SUFFIX
    spare = layout.PROVENANCE_COPIES + provenance.removeprefix(layout.FILES)
    return key, f"{key}.metadata", provenance, spare


class Hold(Note):
    """A request to keep the versions that match `specifier`."""

    specifier: str

    def matches(self, file: File) -> bool:
        """Whether the hold covers the file's version."""
        return SpecifierSet(self.specifier).contains(
            tags.version_of(file.version), prereleases=True
        )


class PageMark(Value):
    """The revision at which a page last changed, and a digest of what it has listed since."""

    revision: int
    digest: str


class Catalog(Document):
    """Everything that is published of one project. Versions as keys have no local part.

    The stored document is a checkpoint, and the journal can always give it again.
    """

    DISPOSABLE = True

    project: str
    #: The number of the last journal entry that changed it, and how many have.
    entry: int = 0
    changes: int = 0
    files: tuple[File, ...] = ()
    holds: tuple[Hold, ...] = ()
    #: By `<channel>/<variant>`.
    pages: dict[str, PageMark] = Field(default={})
    #: The targets that each version must have to be in `complete`, and the versions that are.
    required: dict[str, tuple[str, ...]] = Field(default={})
    complete: tuple[str, ...] = ()
    #: Since which night each target has been out of the recipe, as of the night `planned`.
    dropped: dict[str, RunId] = Field(default={})
    planned: RunId | None = None
    #: The yanked nightlies, by the digest of their inputs. They stay here after their deletion.
    withdrawn: dict[str, File] = Field(default={})
    #: By version, the journal entries that name its deleted files. The names would be too many.
    removed: dict[str, tuple[int, ...]] = Field(default={})

    @property
    def versions(self) -> set[Version]:
        """The versions of which it has a file, or has deleted one."""
        return set(map(tags.version_of, {*(file.version for file in self.files), *self.removed}))

    def by_name(self) -> dict[str, File]:
        """Every file, unlisted ones too, by file name."""
        return {file.filename: file for file in self.files}

    def listed(self) -> dict[str, File]:
        """The files that are on the pages, yanked ones too, by file name."""
        return {file.filename: file for file in self.files if not file.unlisted}

    def by_version(self) -> defaultdict[Version, list[File]]:
        """Every file, unlisted ones too, by its version without the local part."""
        return _by_version(self.files)

    def nightly_wheels(self) -> defaultdict[Version, list[File]]:
        """The wheels on the pages of `nightly`, by their version without the local part."""
        return _by_version(f for f in self.files if f.is_nightly and not (f.unlisted or f.is_sdist))

    def is_held(self, file: File) -> bool:
        """Whether a hold covers the file."""
        return any(hold.matches(file) for hold in self.holds)


def _by_version(files: Iterable[File]) -> defaultdict[Version, list[File]]:
    found = defaultdict(list)
    for file in files:
        found[tags.version_of(file.public_version)].append(file)
    return found


class Project(Value):
    """What the head knows of a project, so that a change reads only the catalogs that it affects.

    The entry `entry` last changed its catalog, `at` that time. Its files pin the projects `needs`,
    and have `extras` only in an extra or as another wheel of one build.
    """

    entry: int
    at: datetime | None = None
    needs: tuple[str, ...] = ()
    extras: tuple[str, ...] = ()


class Root(Value):
    """The page that lists the projects of one index, and the revision at which it last changed."""

    revision: int
    projects: tuple[str, ...]


class NightVersions(Value):
    """The version of each project that a night listed, from which its constraints files come."""

    versions: dict[str, str] = Field(default={})
    #: Whether every required target of the night had its wheel.
    complete: bool = False
    #: By project, the variants under which that version has a live wheel now.
    live_under: dict[str, tuple[str, ...]] = Field(default={})
    #: The projects whose version is in the channel `complete` now.
    in_complete: tuple[str, ...] = ()


class Head(Document):
    """What the projects share, as of the journal entry `entry`.

    The stored document is a checkpoint. It is written once the pages show that entry.
    """

    DISPOSABLE = True

    entry: int = 0
    #: Added to an entry's number, it gives the revision of the pages that the entry changes.
    offset: int = 0
    variants: tuple[str, ...] = ("cpu",)
    projects: dict[str, Project] = Field(default={})
    #: By `<channel>/<variant>`.
    roots: dict[str, Root] = Field(default={})
    nights: dict[RunId, NightVersions] = Field(default={})
    #: When the discarded plans of each run had been frozen. A night's id can be used again.
    discarded: dict[RunId, tuple[datetime, ...]] = Field(default={})

    @property
    def revision(self) -> int:
        """The highest revision that a page can have."""
        return self.entry + self.offset

    def dependents(self, projects: Iterable[str]) -> set[str]:
        """The projects that have a file which pins one of these."""
        pinned = set(projects)
        return {
            name
            for name, project in self.projects.items()
            if not pinned.isdisjoint((*project.needs, *project.extras))
        }
