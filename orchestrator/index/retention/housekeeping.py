"""Clear what old runs leave behind: plans, records, logs, snapshots and unfinished uploads."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate

from pydantic import Field

from orchestrator.index.draft import Draft
from orchestrator.index.retention.policy import Policy
from orchestrator.model.base import Document, now
from orchestrator.model.run_id import RunId, latest
from orchestrator.model.site import CompilerCacheSettings
from orchestrator.store import documents, layout, runs
from orchestrator.store.base import Entry, Store, Unfinished, in_parallel

# In the order of clearing. The plan goes last, so that a prune that was killed finds the rest.
_BY_RUN = (
    layout.STAGING,
    layout.RECORDS,
    layout.RECORD_PACKS,
    layout.COMMITS,
    layout.PLAN_COPIES,
    layout.COMMIT_PLANS,
    layout.PLANS,
)
# Anything younger may belong to a writer that has not yet stored what refers to it.
_SETTLED = timedelta(days=1)


@dataclass(frozen=True, kw_only=True)
class Expired:
    """The working files that a prune deletes. `groups` are deleted one after the other."""

    groups: list[list[Entry]]
    unfinished: list[Unfinished]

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
        """Delete the files, and abandon the unfinished writes."""
        for group in self.groups:
            in_parallel(store.delete, (entry.key for entry in group))
        for write in self.unfinished:
            store.abandon(write)


class SnapshotUses(Document):
    """The snapshots of each run, after the stamp that its plan had. It saves reading all plans."""

    DISPOSABLE = True

    runs: dict[RunId, tuple[str, tuple[str, ...]]] = Field(default={})


class WorkingFiles:
    """What a store holds besides the index.

    It is listed first, so that no file is judged by plans or catalogs that are older than it.
    """

    def __init__(self, store: Store) -> None:
        prefixes = (layout.SNAPSHOTS, layout.INTAKE, layout.REQUESTS, *_BY_RUN)
        self._store, self._entries = store, {each: list(store.list(each)) for each in prefixes}
        self._unfinished = list(store.unfinished())
        self._uses: SnapshotUses | None = None
        self._snapshots: dict[RunId, tuple[str, ...] | None] = {}

    def read_plans(self) -> None:
        """Learn which snapshots each run refers to. For a damaged plan that stays unknown."""
        store, uses = self._store, {}
        known = self._uses or documents.read(store, layout.SNAPSHOT_USES, SnapshotUses)
        for run_id, entry in runs.listed(store, layout.PLANS, layout.COMMIT_PLANS).items():
            if known and (use := known.runs.get(run_id)) and use[0] == entry.stamp:
                uses[run_id] = use
            elif plan := runs.unless_damaged(runs.read_plan, store, run_id):
                uses[run_id] = entry.stamp, tuple(sorted({each.snapshot for each in plan.sources}))
            self._snapshots[run_id] = uses[run_id][1] if run_id in uses else None
        self._uses = SnapshotUses(runs=uses)

    def note_plans(self) -> None:
        """Spare the next prune the plans that this one has read."""
        documents.update(self._store, layout.SNAPSHOT_USES, SnapshotUses, lambda _: self._uses)

    def expired(self, policy: Policy, draft: Draft, clock: datetime, *, thorough: bool) -> Expired:
        """Those of the working files that retention no longer keeps, beside that index."""
        planned = {run_id for each in _BY_RUN[-2:] for run_id, _ in self._dated(each)}
        newest = latest(run_id for run_id in planned if run_id.purpose.makes_history)
        catalogs = draft.catalogs().values()
        listed = [file for file in draft.all_files() if not file.unlisted]
        kept = {newest, *(run_id for file in listed for run_id in (file.night, file.used))}

        def is_over(run_id: RunId) -> bool:
            return run_id not in kept and policy.is_old(run_id)

        over = set(filter(is_over, planned))
        staged_wheels = [
            entry
            for run_id, entry in self._dated(layout.STAGING)
            if run_id in kept - {newest} and policy.is_old(run_id) and _is_settled(entry)
            if entry.key.endswith((".whl", ".whl.metadata", ".zip"))
        ]
        files = (file for c in catalogs for file in (*c.files, *c.withdrawn.values()))
        notes = [note for file in files for note in (file.yanked, file.restored, file.promoted)]
        notes += (hold for catalog in catalogs for hold in catalog.holds)
        requests = {layout.request(note.id) for note in notes if note}
        groups = [
            self._unused_snapshots(over) if over or thorough else [],
            staged_wheels,
            list(filter(_is_settled, self._entries[layout.INTAKE])),
            [e for e in self._entries[layout.REQUESTS] if e.key not in requests and _is_settled(e)],
            *([e for run_id, e in self._dated(prefix) if is_over(run_id)] for prefix in _BY_RUN),
        ]
        unfinished = [write for write in self._unfinished if clock - write.started > _SETTLED]
        return Expired(groups=groups, unfinished=unfinished)

    def _dated(self, prefix: str) -> Iterator[tuple[RunId, Entry]]:
        for entry in self._entries[prefix]:
            # These two have a folder for each commit or day, and then the run.
            depth = prefix in (layout.COMMITS, layout.COMMIT_PLANS)
            with suppress(ValueError, IndexError):
                name = entry.key.removeprefix(prefix).split("/")[depth]
                yield RunId.parse(name.removesuffix(".json")), entry

    def _unused_snapshots(self, over: set[RunId]) -> list[Entry]:
        self.read_plans()
        staying = [keys for run_id, keys in self._snapshots.items() if run_id not in over]
        if None in staying:
            return []
        needed = {key for keys in staying for key in keys or ()}
        released = {key for run_id in over for key in self._snapshots.get(run_id) or ()}
        return [
            entry
            for entry in self._entries[layout.SNAPSHOTS]
            if entry.key not in needed and (entry.key in released or _is_settled(entry))
        ]


def _is_settled(entry: Entry) -> bool:
    return now() - entry.modified > _SETTLED


def trim_compiler_cache(
    store: Store, settings: CompilerCacheSettings | None, *, dry_run: bool = False
) -> list[Entry]:
    """Delete the oldest archives until the rest fit `max-size`, and return the deleted ones.

    One that is too large by itself goes first, so that it does not cost all the others.
    """
    if settings is None:
        return []
    limit = settings.max_size
    archives = sorted(
        store.list(layout.COMPILER_CACHE), key=lambda e: (e.size <= limit, e.modified), reverse=True
    )
    totals = accumulate(archive.size for archive in archives)
    over = [archive for archive, total in zip(archives, totals, strict=True) if total > limit]
    if not dry_run:
        in_parallel(store.delete, (archive.key for archive in over))
    return over
