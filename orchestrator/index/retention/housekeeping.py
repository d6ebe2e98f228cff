"""What old nights leave behind: plans, records, staging, logs, snapshots, unfinished uploads."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from packaging.version import Version

from orchestrator.index.catalog.document import Catalog
from orchestrator.index.pages import constraints
from orchestrator.index.retention.protection import RetentionPolicy
from orchestrator.model.base import now
from orchestrator.model.run_id import RunId, latest
from orchestrator.store import layout, nights
from orchestrator.store.base import Entry, Store, Unfinished, in_parallel

# In the order of clearing. The plan goes last, so that a prune that was killed finds the rest.
_BY_NIGHT = (
    layout.STAGING,
    layout.RECORDS,
    layout.RECORD_PACKS,
    layout.COMMITS,
    layout.PLAN_COPIES,
    layout.PLANS,
)
# Anything younger may belong to a run that has not yet stored what refers to it.
_SETTLED = timedelta(days=1)


@dataclass(frozen=True, kw_only=True)
class Expired:
    """The working files that a prune deletes.

    `groups` are deleted one after the other. `ended` are nights that lose their constraints.
    """

    groups: list[list[Entry]]
    unfinished: list[Unfinished]
    ended: set[RunId]

    @property
    def keys(self) -> list[str]:
        """The keys of all that is to be deleted or abandoned."""
        entries = [entry.key for group in self.groups for entry in group]
        return entries + [write.key for write in self.unfinished]

    @property
    def size(self) -> int:
        """The bytes of the files that are to be deleted."""
        return sum(entry.size for group in self.groups for entry in group)

    def clear(self, store: Store) -> None:
        """Delete the files, abandon the unfinished writes, and bring the constraints up to date."""
        for group in self.groups:
            in_parallel(store.delete, (entry.key for entry in group))
        for write in self.unfinished:
            store.abandon(write)
        constraints.change_nights(
            store, lambda known: {day: known[day] for day in known if day not in self.ended}
        )
        constraints.write_constraints(store)


@dataclass(frozen=True, kw_only=True)
class WorkingFiles:
    """What a store holds besides the index: plans, records, logs, snapshots and the like.

    `entries` are by prefix. `snapshots` are those that each night with a plan refers to,
    or None if that plan is damaged.
    """

    entries: dict[str, list[Entry]]
    snapshots: dict[RunId, set[str] | None]
    unfinished: list[Unfinished]

    def expired(
        self, policy: RetentionPolicy, named: constraints.Nights, clock: datetime
    ) -> Expired:
        """Those of the working files that retention no longer keeps."""
        ended = _ended(named, policy.catalogs)
        newest = latest(night for night in self.snapshots if night.is_nightly)
        listed = (
            f for catalog in policy.catalogs.values() for f in catalog.files if not f.unlisted
        )
        kept = {newest, *(day for file in listed for day in (file.night, file.used))}

        def is_over(night: RunId) -> bool:
            return night not in kept and policy.is_old(night)

        forgotten = [
            entry
            for night, entry in self._dated(layout.STAGING)
            if night in kept - {newest} and policy.is_old(night) and _is_stale_wheel(entry)
        ]
        groups = [
            [entry for night, entry in self._dated(layout.CONSTRAINTS) if night in ended],
            self._unused_snapshots({night for night in self.snapshots if is_over(night)}),
            forgotten,
            [e for e in self.entries[layout.INTAKE] if now() - e.modified > _SETTLED],
            *([e for night, e in self._dated(prefix) if is_over(night)] for prefix in _BY_NIGHT),
        ]
        unfinished = [write for write in self.unfinished if clock - write.started > _SETTLED]
        return Expired(groups=groups, unfinished=unfinished, ended=ended)

    def _dated(self, prefix: str) -> Iterator[tuple[RunId, Entry]]:
        for entry in self.entries[prefix]:
            name = entry.key.removeprefix(prefix)
            try:
                yield RunId.parse(name.partition("/")[0].removesuffix(".json")), entry
            except ValueError:
                continue

    def _unused_snapshots(self, over: set[RunId]) -> list[Entry]:
        staying = [keys for night, keys in self.snapshots.items() if night not in over]
        if None in staying:
            return []
        needed = {key for keys in staying for key in keys or ()}
        released = {key for night in over for key in self.snapshots[night] or ()}
        return [
            entry
            for entry in self.entries[layout.SNAPSHOTS]
            if entry.key not in needed
            if entry.key in released or now() - entry.modified > _SETTLED
        ]


def working_files(store: Store) -> WorkingFiles:
    """List the store's working files."""
    # Listed before the plans are read, so that nothing newer than they are is judged by them.
    prefixes = (layout.CONSTRAINTS, layout.SNAPSHOTS, layout.INTAKE, *_BY_NIGHT)
    entries = {prefix: list(store.list(prefix)) for prefix in prefixes}
    snapshots = {night: _snapshots_of(store, night) for night in nights.run_ids(store, None)}
    return WorkingFiles(entries=entries, snapshots=snapshots, unfinished=list(store.unfinished()))


def _snapshots_of(store: Store, night: RunId) -> set[str] | None:
    plan = nights.unless_damaged(nights.read_plan, store, night)
    return {source.snapshot for source in plan.sources} if plan else None


def _is_stale_wheel(entry: Entry) -> bool:
    return entry.key.endswith((".whl", ".whl.metadata")) and now() - entry.modified > _SETTLED


def _ended(named: constraints.Nights, catalogs: Mapping[str, Catalog]) -> set[RunId]:
    """The nights that name a version of which nothing is listed any more."""
    files = {project: catalog.by_version() for project, catalog in catalogs.items()}
    return {
        night
        for night, listed in named.items()
        for project, version in listed.versions.items()
        if project not in files or not files[project][Version(version)]
    }
