"""Unlist what has expired, dependents first, and delete it after the grace period."""

from dataclasses import dataclass, field
from datetime import date, datetime, timedelta

from orchestrator.index.catalog.commit import Edit, commit, read_all
from orchestrator.index.catalog.complete import only_whole
from orchestrator.index.catalog.document import Catalog, File
from orchestrator.index.catalog.lookup import record_removal
from orchestrator.index.catalog.pins import needs_first
from orchestrator.index.pages import constraints
from orchestrator.index.retention import housekeeping
from orchestrator.index.retention.commits import close_empty_commits
from orchestrator.index.retention.protection import RetentionPolicy
from orchestrator.model.base import now
from orchestrator.model.site import RetentionSettings
from orchestrator.store.base import Store, in_parallel
from orchestrator.store.probe import require_conditional_writes


@dataclass
class Pruned:
    """What a prune did, or would do.

    `kept` says why each expired wheel stays. `postponed` counts those over the cap. `waiting` are
    unlisted and within their grace. `cleared` are the keys of working files.
    """

    unlisted: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    postponed: int = 0
    cleared: list[str] = field(default_factory=list)
    freed_bytes: int = 0

    @property
    def gone(self) -> list[str]:
        """The wheels that no page may offer any more, also those of a prune that was killed."""
        return [*self.unlisted, *self.waiting, *self.deleted]


def prune(
    store: Store, settings: RetentionSettings, *, today: date, dry_run: bool = False
) -> Pruned:
    """Unlist and delete the wheels and working files that retention no longer keeps.

    Reads everything before it changes anything, so a read error leaves the store as it was.
    """
    clock = datetime.combine(today, now().timetz())
    # In this order, so that no night names a version that the catalogs do not know yet.
    nights, catalogs = constraints.read_nights(store), read_all(store)
    working = housekeeping.working_files(store)
    last = constraints.latest_complete(nights, catalogs)
    policy = RetentionPolicy(
        settings=settings,
        today=today,
        catalogs=catalogs,
        last_complete=nights[last].versions if last else {},
    )
    if catalogs and not dry_run:
        require_conditional_writes(store)
    pruner = _Pruner(store, policy, catalogs, clock, dry_run)
    for step in (pruner.unlist, pruner.delete):
        for project in reversed(needs_first(catalogs)):
            step(project)
    if not dry_run:
        close_empty_commits(store, catalogs)
    expired = working.expired(policy, nights, clock)
    if not dry_run:
        expired.clear(store)
    pruner.report.cleared = expired.keys
    pruner.report.freed_bytes += expired.size
    return pruner.report


class _Pruner:
    """Decides inside each catalog's compare-and-swap, so a new pin, hold or reuse is seen."""

    def __init__(
        self,
        store: Store,
        policy: RetentionPolicy,
        catalogs: dict[str, Catalog],
        clock: datetime,
        dry_run: bool,
    ) -> None:
        self.report = Pruned()
        self._store, self._policy, self._catalogs = store, policy, catalogs
        self._clock, self._dry_run = clock, dry_run
        self._settings = policy.settings

    def unlist(self, project: str) -> None:
        room = self._settings.max_deletions - len(self.report.unlisted)
        kept: dict[str, str] = {}
        doomed: list[File] = []

        def edit(catalog: Catalog) -> Catalog:
            nonlocal kept, doomed
            catalog = self._policy.without_old_loans(catalog)
            expired = self._policy.expired(catalog)
            kept = self._policy.protected(catalog, expired)
            doomed = [file for file in expired if file.filename not in kept]
            # An earlier --date must not shorten the grace that installers really get.
            at = max(self._clock, now()) if self._settings.grace else self._clock
            catalog = catalog.with_files(file.unlist(at) for file in doomed[:room])
            return only_whole(catalog).replace(pins=self._policy.open_pins(catalog))

        self._change(project, edit)
        self.report.kept |= kept
        self.report.unlisted += _names(doomed[:room])
        self.report.postponed += len(doomed[room:])

    def delete(self, project: str) -> None:
        room = self._settings.max_deletions - len(self.report.deleted)

        def mark(catalog: Catalog) -> Catalog:
            due = sorted(self._due(catalog), key=lambda file: not file.deleting)
            return catalog.with_files(file.replace(deleting=True) for file in due[:room])

        if self._due(self._catalogs[project]):
            catalog = self._change(project, mark)
            self._erase(project, [file for file in catalog.files if file.deleting][:room])
        catalog = self._catalogs[project]
        overdue = set(_names(self._due(catalog)))
        self.report.postponed += len(overdue)
        self.report.waiting += (
            file.filename
            for file in catalog.files
            if file.unlisted and file.filename not in overdue
        )

    def _due(self, catalog: Catalog) -> list[File]:
        before = self._clock - timedelta(seconds=self._settings.grace)
        return [
            file
            for file in catalog.files
            if file.deleting
            or (file.unlisted and file.unlisted <= before and not catalog.is_held(file))
        ]

    def _erase(self, project: str, files: list[File]) -> None:
        if not self._dry_run:
            record_removal(self._store, files)
            in_parallel(self._store.delete, (k for f in files for k in (f.key, f.metadata_key)))
        self._change(project, _without(set(_names(files))))
        self.report.deleted += _names(files)
        self.report.freed_bytes += sum(file.size for file in files)

    def _change(self, project: str, edit: Edit) -> Catalog:
        if self._dry_run:
            self._catalogs[project] = edit(self._catalogs[project])
        else:
            self._catalogs[project] = commit(self._store, project, edit)
        return self._catalogs[project]


def _names(files: list[File]) -> list[str]:
    return [file.filename for file in files]


def _without(names: set[str]) -> Edit:
    def edit(catalog: Catalog) -> Catalog:
        files = tuple(file for file in catalog.files if file.filename not in names)
        versions = {file.public_version for file in files}
        required = {v: targets for v, targets in catalog.required.items() if v in versions}
        return catalog.replace(files=files, required=required)

    return edit
