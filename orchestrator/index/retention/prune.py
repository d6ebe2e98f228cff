"""Unlist the files that have expired, and delete them after the grace period."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from functools import partial

from packaging.version import Version

from orchestrator.index.apply import apply
from orchestrator.index.catalog import File
from orchestrator.index.changes import end_loans
from orchestrator.index.draft import Draft
from orchestrator.index.invariants import protected
from orchestrator.index.pins import needs_first
from orchestrator.index.retention.housekeeping import WorkingFiles
from orchestrator.index.retention.policy import Policy
from orchestrator.model.base import now
from orchestrator.model.graph import reachable
from orchestrator.model.site import RetentionSettings
from orchestrator.store.base import Store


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
    store: Store,
    settings: RetentionSettings,
    *,
    today: date,
    dry_run: bool = False,
    thorough: bool = True,
    taken_in: bool = False,
    withdraw: Callable[[list[str]], None] | None = None,
) -> Pruned:
    """Unlist and delete the published and working files that retention no longer keeps.

    Unless it is `thorough`, it looks for unused snapshots only when it clears a run. Without a
    grace, `withdraw` gets the files before they are deleted: afterwards no prune would name them.
    """
    policy, clock = Policy(settings, today, taken_in), datetime.combine(today, now().timetz())
    working = WorkingFiles(store)
    if thorough:
        working.read_plans()  # one that cannot be read stops the prune before any change
    waits = withdraw and not (settings.grace or dry_run)
    report, draft = apply(store, partial(_expire, policy, clock, not waits), dry_run=dry_run)
    if withdraw and waits and report.waiting:
        withdraw(report.waiting)
        report, draft = apply(store, partial(_delete, settings, clock, report, True))
    expired = working.expired(policy, draft, clock, thorough=thorough)
    if not dry_run:
        expired.clear(store)
        working.note_plans()
    report.cleared = expired.keys
    report.freed_bytes += expired.size
    return report


def _expire(policy: Policy, clock: datetime, deletes: bool, draft: Draft) -> Pruned:
    report = Pruned()
    _end_old_loans(policy, draft)
    _unlist(policy, clock, draft, report)
    report = _delete(policy.settings, clock, report, deletes, draft)
    wheels = {project: catalog.nightly_wheels() for project, catalog in draft.catalogs().items()}
    nights = {
        run_id: night
        for run_id, night in draft.head.nights.items()
        if all(wheels[project][Version(version)] for project, version in night.versions.items())
    }
    draft.edit_head(nights=nights)
    return report


def _dependents_first(draft: Draft) -> list[str]:
    return needs_first(draft.head.projects)[::-1]


def _end_old_loans(policy: Policy, draft: Draft) -> None:
    loans = {loan for file in draft.all_files() for loan in file.lent.items()}
    recent = {channel for channel, run_id in loans if not policy.is_old(run_id)}
    end_loans(draft, {channel for channel, _ in loans} - recent)


def _unlist(policy: Policy, clock: datetime, draft: Draft, report: Pruned) -> None:
    """Unlist what has expired. It takes two rounds: a commit's needs go after its own wheels."""
    # An earlier --date must not shorten the grace that installers really get.
    at = max(clock, now()) if policy.settings.grace else clock
    for _ in range(2):
        files = (file for name in _dependents_first(draft) for file in policy.expired(draft[name]))
        expired = {file.filename: file for file in files}
        report.kept = policy.kept(draft, expired) if expired else {}
        doomed = [file for name, file in expired.items() if name not in report.kept]
        leaving = _within(policy.settings.max_deletions - len(report.unlisted), doomed)
        draft.put(file.replace(unlisted=at) for file in leaving.values())
        report.unlisted += leaving
        report.postponed = len(doomed) - len(leaving)
        touched = len(draft.files)
        _end_old_loans(policy, draft)
        if len(draft.files) == touched:
            return


def _within(room: int, doomed: Sequence[File]) -> dict[str, File]:
    """The first of the files for which there is room, each with all those that pin it.

    Wheels whose extras pin in a circle can only go together, so the first such group always fits.
    """
    by_name = {file.filename: file for file in doomed}
    if len(doomed) <= room:
        return by_name
    pinning = defaultdict(list)
    for file in doomed:
        for release in file.pinned_releases:
            pinning[release].append(file.filename)
    leaving: set[str] = set()
    for name in by_name:
        if len(leaving) >= room:
            break
        group = reachable([name], lambda each: pinning[by_name[each].release]) - leaving
        if leaving and len(leaving) + len(group) > room:
            break
        leaving |= group
    return {name: file for name, file in by_name.items() if name in leaving}


def _delete(
    settings: RetentionSettings, clock: datetime, so_far: Pruned, deletes: bool, draft: Draft
) -> Pruned:
    files = (file for name in _dependents_first(draft) for file in draft[name].files)
    unlisted = {file.filename: (file, file.unlisted) for file in files if file.unlisted}
    for_good = protected(draft.before) if unlisted else {}
    kept = so_far.kept | {name: for_good[name] for name in unlisted if name in for_good}
    report = replace(so_far, kept=kept, waiting=[])
    due: list[File] = []
    for name, (file, since) in unlisted.items():
        if deletes and name not in for_good and (clock - since).total_seconds() >= settings.grace:
            due.append(file)
        elif name not in for_good:
            report.waiting.append(name)
    draft.delete(deleted := due[: settings.max_deletions])
    report.deleted = [file.filename for file in deleted]
    report.freed_bytes = sum(file.size for file in deleted)
    report.postponed += len(due) - len(deleted)
    return report
