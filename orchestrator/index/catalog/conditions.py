"""Each job's condition, from its record and the catalog. Every report and exit code goes by this.

A record says what a run did. Only the catalog knows whether an installer still gets that wheel.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from packaging.version import Version

from orchestrator.index.catalog.commit import read_intact
from orchestrator.index.catalog.coverage import Coverage
from orchestrator.index.catalog.document import Catalog, File, catalog_key
from orchestrator.index.catalog.registry import despite_damage
from orchestrator.index.catalog.shown import catalog_shown
from orchestrator.model.attempt import Outcome, Tested, Wheel
from orchestrator.model.channels import NIGHTLY
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.record import BROKEN, BUILT, LISTED, JobRecord, State
from orchestrator.store import layout
from orchestrator.store.base import Store


@dataclass(frozen=True, kw_only=True)
class Condition:
    """One job as its users find it. `installable` says that pip gets its wheel from the index now.

    A yanked wheel makes its job `failed`, or `blocked` if it fell with a need. A pruned one leaves
    the state alone, because the night was good. `outcome` explains the state. `refusal` is why
    the last respin was refused, and `mended` says that a rebuild gave a broken job its wheel.
    """

    state: State
    reason: str = ""
    installable: bool = False
    wheel: Wheel | None = None
    outcome: Outcome | None = None
    tested: Tested | None = None
    withdrawn: Literal["yanked", "pruned"] | None = None
    refusal: str = ""
    mended: bool = False

    @property
    def is_good(self) -> bool:
        """Whether the job has done its part. An sdist then still waits for a complete version."""
        return self.installable or (self.state in LISTED and not self.withdrawn)


class ProjectFiles:
    """A project's files by name, and by version those that are live in a channel."""

    def __init__(self, catalog: Catalog, channel: str = NIGHTLY) -> None:
        self.by_name, self.channel = catalog.by_name(), channel
        self._complete = set(catalog.complete)
        self._live: dict[str, list[File]] = {}
        for file in sorted(
            catalog.files, key=lambda f: (f.name.version, f.name.build), reverse=True
        ):
            if file.live and channel in file.channels:
                self._live.setdefault(file.version, []).append(file)

    def awaits_complete(self, file: File) -> bool:
        """Whether it is a nightly sdist that no page shows yet."""
        return file.is_sdist and file.is_nightly and file.version not in self._complete

    def has_rebuilt(self, version: str) -> bool:
        """Whether a wheel of this public version is live that has a build number."""
        live = (files for full, files in self._live.items() if full.partition("+")[0] == version)
        return any(file.name.build for files in live for file in files)

    def live(self, job: Job, version: str) -> File | None:
        """The file of that version which an installer takes on the job's target."""
        serving = (f for f in self._live.get(version, ()) if _installs_on(f, job))
        return next(serving, None)


#: By project. One that is missing has no catalog or page to go by, so its records are believed.
Listings = Mapping[str, ProjectFiles]


class CatalogReader:
    """Reads the catalogs of a night's projects, each again only when it has changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: dict[tuple[str, str], tuple[str | None, ProjectFiles | None]] = {}

    def listings(self, night: Night) -> Listings:
        """Call it after the records were read, or a wheel that is new would seem to be gone."""
        stamps = {entry.key: entry.stamp for entry in self._store.list(layout.CATALOG)}
        listed = {job.project for job, record in night if record.state in LISTED}
        found = {}
        for project in {job.project for job in night.plan.jobs}:
            stamp = stamps.get(catalog_key(project))
            if (stamp or project in listed) and (files := self._files(night, project, stamp)):
                found[project] = files
        return found

    def _files(self, night: Night, project: str, stamp: str | None) -> ProjectFiles | None:
        """The pages stand in for a catalog that is damaged, lost, or older than they are."""
        key = project, (channel := night.plan.channel)
        if key not in self._read or self._read[key][0] != stamp:
            catalog = None
            with despite_damage(f"the catalog of {project}"):
                catalog = read_intact(self._store, project)
            if catalog is None:
                variants = (str(j.target.variant) for j in night.plan.jobs if j.project == project)
                catalog = catalog_shown(self._store, project, variants, channel)
                return ProjectFiles(catalog, channel) if catalog.files else None
            self._read[key] = (stamp, ProjectFiles(catalog, channel) if stamp else None)
        return self._read[key][1]


def conditions_of(night: Night, listings: Listings) -> dict[str, Condition]:
    """Each job's condition, by id."""
    refusals = {r.id: r.reason for r in night.plan.respins if r.state == "abandoned"}
    found: dict[str, Condition] = {}
    for job, record in night:
        condition = _by_record(job, record, refusals)
        if job.project in listings:
            condition = _by_catalog(job, record, condition, listings[job.project])
        if job.served_by and condition.installable:
            condition = _as_served(job, condition, found)
        found[job.id] = condition
    return found


def read_conditions(store: Store, night: Night) -> dict[str, Condition]:
    """The conditions as of the catalogs at this moment."""
    return conditions_of(night, CatalogReader(store).listings(night))


def _installs_on(file: File, job: Job) -> bool:
    if job.is_sdist or file.is_sdist:
        return job.is_sdist == file.is_sdist
    if job.axes and file.built_as not in (None, str(job.target.variant)):
        return False
    target = job.index_target
    return file.is_under(str(target.variant)) and Coverage([file]).reaches(str(target))


def _by_record(job: Job, record: JobRecord, refusals: Mapping[str, str]) -> Condition:
    outcome = record.made if record.state in BUILT else record.last_outcome
    reason, refusal = record.explanation, ""
    # A refused respin leaves a broken job as it was, so what it tried does not explain the state.
    for rebuild in reversed(record.rebuilds if record.state in BROKEN else ()):
        if not rebuild.respin or rebuild.respin not in refusals:
            break
        refusal = refusal or refusals[rebuild.respin]
        outcome, reason = record.attempts[rebuild.after - 1].outcome if rebuild.after else None, ""
    if record.state in ("pending", "blocked"):
        outcome = None
    tested = outcome.tested if outcome else None
    planned = job.blocked if record.state in ("pending", "blocked") else None
    return Condition(
        state=record.state,
        reason=reason or planned or (outcome and outcome.reason) or refusal,
        installable=record.state in LISTED or record.kept is not None,
        wheel=record.wheel,
        outcome=outcome,
        tested=outcome.tested_on(job.target) if outcome and job.served_by else tested,
        refusal=refusal,
        mended=record.state in LISTED and any(each.was in BROKEN for each in record.rebuilds),
    )


def _by_catalog(
    job: Job, record: JobRecord, condition: Condition, files: ProjectFiles
) -> Condition:
    wheel = record.kept.made.wheel if record.kept else record.wheel
    if not condition.installable or not wheel:
        return condition
    own = files.by_name.get(wheel.filename)
    if job.is_sdist and record.state in LISTED and _lost_its_name(job, wheel, files):
        reason = "this version has no sdist: other source had its name, and no name is used twice"
        return replace(condition, installable=False, wheel=None, reason=reason)
    if own and files.channel not in own.channels:
        own = None  # it was only lent, and the loan has ended
    if own and own.live and own.name.version == Version(job.version):
        if files.awaits_complete(own):
            reason = condition.reason or "an sdist is listed once its version is complete"
            return replace(condition, installable=False, reason=reason)
        return condition
    other = files.live(job, job.version)
    if record.state not in LISTED:
        return replace(condition, installable=other is not None)
    if other:
        facts = {"filename": other.filename, "sha256": other.sha256, "size": other.size}
        build_number = other.name.build[0] if other.name.build else 0
        return replace(condition, wheel=wheel.replace(**facts, build_number=build_number))
    gone = replace(condition, installable=False, mended=False)
    if own and own.yanked and not own.replaced:
        said = ": ".join(filter(None, [f"yanked by {own.yanked.by}", own.yanked.reason]))
        kind = "sdist" if job.is_sdist else "wheel"
        state: State = "blocked" if own.yanked.because_of else "failed"
        reason = "; ".join(filter(None, [f"its {kind} was {said}", record.failed_rebuild]))
        return replace(gone, state=state, reason=reason, withdrawn="yanked")
    if own and own.live:
        reason = "it was not built, because its last wheel was yanked when the night began"
        return replace(gone, state="failed", reason=reason, withdrawn="yanked")
    return replace(gone, reason="its wheel has been pruned", withdrawn="pruned")


def _lost_its_name(job: Job, sdist: Wheel, files: ProjectFiles) -> bool:
    """The file that took the name is yanked, so it may be pruned while the wheels are in use."""
    if not (own := files.by_name.get(sdist.filename)):
        return files.has_rebuilt(job.public_version)
    return own.sha256 != sdist.sha256 or own.replaced or own.channel != files.channel


def _as_served(job: Job, condition: Condition, others: Mapping[str, Condition]) -> Condition:
    """One wheel serves several targets, and installs only on those that have its needs."""
    unlisted = replace(condition, installable=False, mended=False, wheel=None, tested=None)
    for need in (need for need in job.needs if need in others):
        if others[need].state in BROKEN:
            return replace(
                unlisted,
                state="blocked",
                outcome=None,
                reason=f"it needs {need}, which is {others[need].state}",
            )
    if waiting := [need for need in job.needs if need in others and not others[need].installable]:
        return replace(unlisted, state="pending", outcome=None, reason=f"it waits for {waiting[0]}")
    if condition.outcome and (failure := condition.outcome.failure_on(job.target)):
        return replace(unlisted, state="failed", reason=failure)
    return condition
