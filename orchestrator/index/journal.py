"""The journal: every change to the index, as numbered entries that are never altered.

An entry is appended by conditional create, so of two writers only one gets a number. The index is
the checkpoints in `state/` plus the entries that came after them. Each entry has a spare copy, and
any checkpoint can be given again, so one damaged or lost document costs nothing.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from packaging.utils import canonicalize_name
from packaging.version import Version
from pydantic import Field

from orchestrator.index import tags
from orchestrator.index.catalog import (
    Catalog,
    File,
    Head,
    Hold,
    NightVersions,
    PageMark,
    Project,
    Root,
)
from orchestrator.index.pins import Pins
from orchestrator.model.base import Document, Value, now
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout
from orchestrator.store.base import ABSENT, Store, in_parallel
from orchestrator.text.logs import log

K = TypeVar("K")
V = TypeVar("V")

#: A catalog's checkpoint may lag by one entry for each so many files, as it is written whole.
_FILES_PER_ENTRY_OF_LAG = 200
#: An entry that changes so many files costs a reader too much to be left to each.
_MANY_FILES = 1000
_MOST_READ_AHEAD = 64


class Edit(Value):
    """How an entry changes one catalog. The fields are the catalog's own.

    A table has only the keys that change, and None for a key that goes.
    """

    #: The last entry before this one that changed the catalog; 0 if this one states all of it.
    previous: int = 0
    #: The files that are new or have changed, and the SHA-256 of each deleted one by its name.
    files: tuple[File, ...] = ()
    deleted: dict[str, str] = Field(default={})
    holds: tuple[Hold, ...] = ()
    complete: tuple[str, ...] = ()
    planned: RunId | None = None
    pages: dict[str, PageMark | None] = Field(default={})
    required: dict[str, tuple[str, ...] | None] = Field(default={})
    dropped: dict[str, RunId | None] = Field(default={})
    withdrawn: dict[str, File | None] = Field(default={})
    removed: dict[str, tuple[int, ...] | None] = Field(default={})


class Entry(Document):
    """One change to the index: how it changes the catalogs, and the head's fields as in an edit."""

    at: datetime
    #: Whether it takes files away from installers, so that dependents' pages must change first.
    withdraws: bool = False
    catalogs: dict[str, Edit] = Field(default={})
    offset: int = 0
    variants: tuple[str, ...] = ("cpu",)
    projects: dict[str, Project | None] = Field(default={})
    roots: dict[str, Root | None] = Field(default={})
    nights: dict[RunId, NightVersions | None] = Field(default={})
    discarded: dict[RunId, tuple[datetime, ...] | None] = Field(default={})


#: The fields that are stored whole, and the tables.
_CATALOG_FIELDS = (
    ("holds", "complete", "planned"),
    ("pages", "required", "dropped", "withdrawn", "removed"),
)
_HEAD_FIELDS = ("offset", "variants"), ("projects", "roots", "nights", "discarded")


@dataclass(frozen=True, eq=False)
class Index:
    """The index as of one entry. A catalog is read when it is first asked for.

    If a writer came in between, that catalog may be newer than the head. No entry can be appended
    to such an index, because its next number is taken.
    """

    store: Store
    head: Head
    loaded: dict[str, Catalog] = field(default_factory=dict)
    _entries: dict[int, Entry | None] = field(default_factory=dict)

    def __getitem__(self, project: str) -> Catalog:
        """The project's catalog; an empty one if it has none."""
        if project not in self.head.projects:
            return Catalog(project=project)
        if project not in self.loaded:
            was, catalog = _remembered.get(self.store, {}).get(project, (None, None))
            is_current = was == self.head.projects[project]
            self.keep(catalog if catalog and is_current else self._read_catalog(project))
        return self.loaded[project]

    def keep(self, catalog: Catalog) -> None:
        """Take the catalog for this index's, and remember it for the next index that has it."""
        self.loaded[catalog.project] = catalog
        state = self.head.projects[catalog.project], catalog
        _remembered.setdefault(self.store, {})[catalog.project] = state

    def catalogs(self) -> dict[str, Catalog]:
        """Every catalog, by project."""
        projects = sorted(self.head.projects)
        return dict(zip(projects, in_parallel(self.__getitem__, projects), strict=True))

    def pins(self) -> Pins:
        """What the files pin."""
        return Pins(self.__getitem__, self.head.variants)

    def deleted_names(self, project: str, version: Version) -> set[str] | None:
        """The names of a version's deleted files, for every local part. None if some are lost."""
        wanted = Version(version.public)
        names: set[str] = set()
        for text, numbers in self[project].removed.items():
            for number in numbers if Version(text) == wanted else ():
                entry = self._entries.get(number) or read_entry(self.store, number)
                self._entries[number] = entry
                if not entry or project not in entry.catalogs:
                    return None
                names.update(entry.catalogs[project].deleted)
        return {name for name in names if Version(tags.parse(name).version.public) == wanted}

    def has_deleted(self, name: tags.WheelName) -> bool:
        """Whether a file of this name, however it was spelled, was or may have been deleted."""
        deleted = self.deleted_names(name.project, name.version)
        return deleted is None or name in map(tags.parse, deleted)

    def after(self, entry: Entry) -> "Index":
        """The index once the next entry is in it."""
        number = self.head.entry + 1
        head = self.head.replace(entry=number, **_patched(self.head, entry, *_HEAD_FIELDS))
        index = Index(self.store, head)
        for project, catalog in dict(self.loaded).items():
            edit = entry.catalogs.get(project)
            index.keep(_edited(catalog, edit, number) if edit else catalog)
        return index

    def _read_catalog(self, project: str) -> Catalog:
        stored = documents.read(self.store, layout.catalog(project), Catalog)
        catalog = stored or Catalog(project=project)
        edits, number = [], self.head.projects[project].entry
        while number > catalog.entry:
            if edit := require_entry(self.store, number).catalogs.get(project):
                edits.append((edit, number))
            number = edit.previous if edit else number - 1
        for edit, number in reversed(edits):
            catalog = _edited(catalog, edit, number)
        return catalog


#: The catalogs that this process has worked out, each with what the head then said of it.
_remembered: WeakKeyDictionary[Store, dict[str, tuple[Project, Catalog]]] = WeakKeyDictionary()


def read_index(store: Store, *, to_append: bool = False) -> Index:
    """The index as it is now. Raises DamagedError if both copies of a new entry are damaged.

    Only a writer spends a request on making sure that the next entry has no spare copy either.
    """
    index = Index(store, start := read_checkpoint(store))
    while True:
        # The further behind the checkpoint turns out to be, the more entries are read at once.
        first, ahead = index.head.entry + 1, min(index.head.entry - start.entry, _MOST_READ_AHEAD)
        read = partial(read_entry, store, may_be_lost=to_append or not start.entry)
        for entry in in_parallel(read, range(first, first + 1 + ahead // 2)):
            if not entry:
                return index
            index = index.after(entry)


def read_catalog(store: Store, project: str) -> Catalog:
    """A project's catalog as it is now; an empty one if it has none."""
    return read_index(store)[canonicalize_name(project)]


def read_checkpoint(store: Store) -> Head:
    """The head as of the last entry that the pages are known to show."""
    return documents.read(store, layout.INDEX_HEAD, Head) or Head()


def read_entry(store: Store, number: int, *, may_be_lost: bool = True) -> Entry | None:
    """An entry, from its spare copy if need be; None if there is none. Raises DamagedError."""
    key, spare = layout.journal_entry(number)
    try:
        entry = documents.read(store, key, Entry)
        return documents.read(store, spare, Entry) if may_be_lost and not entry else entry
    except documents.DamagedError as error:
        if not (entry := documents.read(store, spare, Entry)):
            raise
        log.warning("reading the spare copy", because=str(error))
        return entry


def require_entry(store: Store, number: int) -> Entry:
    """Like `read_entry`, for an entry that must exist."""
    if entry := read_entry(store, number):
        return entry
    raise documents.DamagedError(layout.journal_entry(number)[0], "it is missing")


def entry_between(
    before: Index, head: Head, catalogs: Iterable[Catalog], *, withdraws: bool, whole: bool
) -> Entry:
    """The entry that leads to this head and these catalogs. A `whole` one needs no earlier one."""
    edits = {}
    for new in catalogs:
        old = Catalog(project=new.project) if whole else before[new.project]
        had, has = old.by_name(), new.by_name()
        edits[new.project] = Edit(
            previous=old.entry,
            files=tuple(file for name, file in has.items() if _differs(file, had.get(name))),
            deleted={name: file.sha256 for name, file in had.items() if name not in has},
            **_differences(old, new, *_CATALOG_FIELDS),
        )
    shared = _differences(Head() if whole else before.head, head, *_HEAD_FIELDS)
    if head.variants != before.head.variants:
        shared["nights"] |= head.nights  # each has a constraints file for every variant
    return Entry(at=now(), withdraws=withdraws, catalogs=edits, **shared)


def append(index: Index, entry: Entry) -> Index:
    """Make the entry the one after the index's last. Raises ConflictError if there is one."""
    key, _ = layout.journal_entry(index.head.entry + 1)
    index.store.put(key, documents.encode(entry), expect=ABSENT)
    return index.after(entry)


def keep_spare(store: Store, number: int, entry: Entry) -> None:
    """Write an entry's spare copy."""
    store.put(layout.journal_entry(number)[1], documents.encode(entry))


def write_checkpoints(store: Store, index: Index, entries: Collection[Entry]) -> None:
    """Store the catalogs that these entries have made due, and then the head.

    A catalog is due at the latest when a night has settled its new version. A slow writer may put
    an older checkpoint back, which only costs the next reader more entries.
    """
    for project in sorted({project for entry in entries for project in entry.catalogs}):
        catalog = index[project]
        edits = [entry.catalogs[project] for entry in entries if project in entry.catalogs]
        if (
            catalog.changes % (1 + len(catalog.files) // _FILES_PER_ENTRY_OF_LAG) == 0
            or sum(len(edit.files) for edit in edits) >= _MANY_FILES
            or any(any(edit.required.values()) for edit in edits)
        ):
            documents.write(store, layout.catalog(project), catalog)
    documents.write(store, layout.INDEX_HEAD, index.head)


def _edited(catalog: Catalog, edit: Edit, number: int) -> Catalog:
    old = catalog if edit.previous else Catalog(project=catalog.project)
    files = (old.by_name() | {file.filename: file for file in edit.files}).values()
    return old.replace(
        entry=number,
        changes=old.changes + 1,
        files=tuple(file for file in files if file.filename not in edit.deleted),
        **_patched(old, edit, *_CATALOG_FIELDS),
    )


def _differences(
    old: Value, new: Value, whole: Sequence[str], tables: Sequence[str]
) -> dict[str, Any]:
    changed = {name: _changed_keys(getattr(old, name), getattr(new, name)) for name in tables}
    return {name: getattr(new, name) for name in whole} | changed


def _patched(
    old: Value, edit: Value, whole: Sequence[str], tables: Sequence[str]
) -> dict[str, Any]:
    fields = {name: getattr(edit, name) for name in whole}
    for name in tables:
        merged = getattr(old, name) | getattr(edit, name)
        fields[name] = {key: value for key, value in merged.items() if value is not None}
    return fields


def _changed_keys(old: Mapping[K, V], new: Mapping[K, V]) -> dict[K, V | None]:
    return {key: new.get(key) for key in {**old, **new} if _differs(old.get(key), new.get(key))}


def _differs(one: object, other: object) -> bool:
    """Most values are the very same objects, and comparing those field by field is slow."""
    return one is not other and one != other
