"""Each job's condition, from its record and the catalog. Every report and exit code goes by this.

A record says what a run did. Only the catalog knows whether an installer still gets that wheel.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, cached_property, partial
from typing import Literal

from packaging.version import Version

from orchestrator.index import tags
from orchestrator.index.catalog import Catalog, File, Yank
from orchestrator.index.coverage import Coverage
from orchestrator.index.draft import read_action
from orchestrator.index.journal import Index, read_index
from orchestrator.model.attempt import Outcome, Tested, Wheel
from orchestrator.model.channels import NIGHTLY
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan, Refusal, Run
from orchestrator.model.record import BROKEN, BUILT, LISTED, JobRecord, State
from orchestrator.store.base import Store
from orchestrator.text.words import utc

#: What never ran on a target: `anything` of the wheel, its test `command`, or its `device` tests.
Untested = Literal["anything", "command", "device"]
_UNTESTED: dict[Untested, str] = {
    "anything": "nothing ran on this target",
    "command": "its test.command did not run on this target",
    "device": "its device tests did not run",
}


@dataclass(frozen=True, kw_only=True)
class Condition:
    """One job as its users find it. `installable` says that pip gets its wheel from the index now.

    A yanked wheel makes its job `failed`, or `blocked` if it fell with a need. A pruned one leaves
    the state alone, because the run was good. `outcome` explains the state. `refusal` is why
    the last respin was refused, and `mended` says that a rebuild gave a broken job its wheel.
    Only a listed wheel is `untested`. `yank` is the one that holds the job's wheel back.
    """

    state: State
    reason: str = ""
    installable: bool = False
    wheel: Wheel | None = None
    outcome: Outcome | None = None
    tested: Tested | None = None
    untested: Untested | None = None
    withdrawn: Literal["yanked", "pruned"] | None = None
    yank: Yank | None = None
    refusal: Refusal | None = None
    mended: bool = False
    #: Whether its wheel is listed, and an upstream has deleted what it or a need pins.
    stranded: bool = False

    @property
    def is_good(self) -> bool:
        """Whether the job has done its part. An sdist then still waits for a complete version."""
        return self.installable or (self.state in LISTED and not self.withdrawn)

    @property
    def why_untested(self) -> str:
        """`untested` in words; empty for a tested wheel."""
        return _UNTESTED[self.untested] if self.untested else ""


class ProjectFiles:
    """A project's files, as the jobs of a run in one channel find them."""

    def __init__(
        self, store: Store, catalog: Catalog, channel: str = NIGHTLY, index: Index | None = None
    ) -> None:
        self._store, self._catalog, self.channel, self._index = store, catalog, channel, index
        #: Who asked for what a note records, and why.
        self.action = cache(partial(read_action, store))

    @cached_property
    def by_name(self) -> dict[str, File]:
        """Every file, unlisted ones too."""
        return self._catalog.by_name()

    @cached_property
    def _by_version(self) -> defaultdict[Version, list[File]]:
        return self._catalog.by_version()

    def awaits_complete(self, file: File) -> bool:
        """Whether it is a nightly sdist that no page shows yet."""
        return file.is_sdist and file.is_nightly and file.version not in self._catalog.complete

    def has_rebuilt(self, version: str) -> bool:
        """Whether a wheel of this public version is live that has a build number."""
        return any(file.name.build for file in self.live_files(version))

    def live(self, job: Job, version: str) -> File | None:
        """The file of that version which an installer takes on the job's target."""
        serving = (
            f for f in self.live_files(version) if f.version == version and _installs_on(f, job)
        )
        return max(serving, key=lambda file: file.name.build, default=None)

    def made_with(self, job: Job, file: File) -> dict[str, File]:
        """By project, the other wheels of the build that made this file."""
        index = self._index or read_index(self._store)
        others = ((n, ProjectFiles(self._store, index[n], self.channel)) for n in file.made_with)
        return {name: own for name, files in others if (own := files.live(job, file.version))}

    def told(self, yank: Yank) -> str:
        """A yank in words, with who asked for it and when."""
        by = f" by {self.action(yank).by}" if yank.id else ""
        return ": ".join(filter(None, [f"yanked{by} on {utc(yank.at)}", yank.sentence]))

    def without_yanks_after(self, moment: datetime) -> "ProjectFiles":
        """The files as they would be if nothing had been yanked since then."""
        files = tuple(
            file.replace(yanked=None) if file.yanked and file.yanked.at > moment else file
            for file in self._catalog.files
        )
        catalog = self._catalog.replace(files=files)
        return ProjectFiles(self._store, catalog, self.channel, self._index)

    def live_files(self, version: str) -> list[File]:
        """The channel's live files of a version, for every local part."""
        files = self._by_version[Version(version.partition("+")[0])]
        return [file for file in files if file.live and self.channel in file.channels]


#: By project. One that is missing has never published, so its records are believed.
Listings = Mapping[str, ProjectFiles]


def read_listings(store: Store, run: Run) -> Listings:
    """The files of the run's projects. Read the records first, or a new wheel would seem gone."""
    index = read_index(store)
    projects = index.head.projects.keys() & {job.project for job in run.plan.jobs}
    return {name: ProjectFiles(store, index[name], run.plan.channel, index) for name in projects}


def conditions_of(run: Run, listings: Listings) -> dict[str, Condition]:
    """Each job's condition, by id."""
    found: dict[str, Condition] = {}
    pinned = cache(run.plan.pinned_jobs)
    for job, record in run:
        condition = _by_record(job, record, run.plan)
        if job.project in listings:
            condition = _by_catalog(job, record, condition, listings[job.project])
        if condition.state == "staged" and not condition.reason:
            condition = replace(condition, reason=_awaited(job, run, pinned(), found))
        if condition.installable and (why := _why_stranded(job, record, found)):
            condition = replace(condition, state="blocked", reason=why, stranded=True)
            condition = replace(condition, installable=False, mended=False, outcome=None)
        if job.served_by and condition.installable:
            condition = _as_served(job, condition, found)
        if condition.state in LISTED and condition.installable and not job.is_sdist:
            condition = replace(condition, untested=_untested(job, condition.outcome))
        found[job.id] = condition
    return found


def read_conditions(store: Store, run: Run) -> dict[str, Condition]:
    """The conditions as of the catalogs at this moment."""
    return conditions_of(run, read_listings(store, run))


def _untested(job: Job, made: Outcome | None) -> Untested | None:
    ran = {
        test.kind
        for test in (made.tests if made else ())
        if test.target == job.target and test.result == "passed" and test.tested != "inspected"
    }
    if not made or not ran:
        return "anything"
    # A shared wheel's command runs once, as the job that builds it.
    if job.settings.test.command and made.tested not in ("run", "emulated"):
        return "command"
    return "device" if job.is_for_device and made.device_tests == "not run" else None


def _awaited(
    job: Job, run: Run, pinned: Mapping[str, list[list[str]]], others: Mapping[str, Condition]
) -> str:
    """What keeps a staged wheel from being listed: its own extra's pin, or a need's."""
    for job_ids in pinned[job.serving_job]:
        records = [run.record(run.jobs[job_id]) for job_id in job_ids if job_id in run.jobs]
        if records and not any(record.state in BUILT or record.listed for record in records):
            return (
                f"it waits for {records[0].id}, which an extra pins and which is {records[0].state}"
            )
    exact = filter(job.requires_exactly, job.needs)
    needs = (need for need in exact if need in others and others[need].state == "staged")
    return next(
        (f"it waits for {need}, which is staged" for need in needs if others[need].reason), ""
    )


def _why_stranded(job: Job, record: JobRecord, others: Mapping[str, Condition]) -> str:
    if why := record.stranded.get(job.id):
        return f"its wheel {why}"
    pinned = filter(job.requires_exactly, job.needs)
    needs = (need for need in pinned if need in others and others[need].stranded)
    return next((f"it needs {need}, which no longer installs" for need in needs), "")


def _installs_on(file: File, job: Job) -> bool:
    if job.is_sdist or file.is_sdist:
        return job.is_sdist == file.is_sdist
    if job.axes and file.built_as not in (None, str(job.target.variant)):
        return False
    target = job.index_target
    return file.is_under(str(target.variant)) and Coverage([file]).reaches(str(target))


def _by_record(job: Job, record: JobRecord, plan: Plan) -> Condition:
    outcome = record.made if record.state in BUILT else record.last_outcome
    reason, refusal = record.explanation, None
    # A refused respin leaves a broken job as it was, so what it tried does not explain the state.
    for rebuild in reversed(record.rebuilds if record.state in BROKEN else ()):
        if rebuild.verdict != "refused":
            break
        refusal = refusal or plan.refusal_of(rebuild.revision)
        outcome, reason = record.attempts[rebuild.after - 1].outcome if rebuild.after else None, ""
    if record.state in ("pending", "blocked"):
        outcome = None
    tested = outcome.tested if outcome else None
    planned = str(job.blocked or "") if record.state in ("pending", "blocked") else None
    return Condition(
        state=record.state,
        reason=reason or planned or (outcome and outcome.reason) or str(refusal or ""),
        installable=record.state in LISTED or record.replaces is not None,
        wheel=record.wheel,
        outcome=outcome,
        tested=outcome.tested_on(job.target) if outcome and job.served_by else tested,
        refusal=refusal,
        mended=record.state in LISTED and any(each.was in BROKEN for each in record.rebuilds),
    )


def _by_catalog(
    job: Job, record: JobRecord, condition: Condition, files: ProjectFiles
) -> Condition:
    wheel = record.listed and record.listed.wheel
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
        said = files.told(own.yanked)
        kind = "sdist" if job.is_sdist else "wheel"
        state: State = "blocked" if own.yanked.because_of else "failed"
        reason = "; ".join(filter(None, [f"its {kind} was {said}", record.failed_rebuild]))
        return replace(gone, state=state, reason=reason, withdrawn="yanked", yank=own.yanked)
    # Retention may have removed the yanked wheel, of another version, that the job stands for.
    if (own and own.live) or (
        not own and tags.parse(wheel.filename).version != Version(job.version)
    ):
        reason = "it was not built, because its last wheel was yanked when the night began"
        return replace(gone, state="failed", reason=reason, withdrawn="yanked")
    return replace(gone, reason="its wheel has been pruned", withdrawn="pruned")


def _lost_its_name(job: Job, sdist: Wheel, files: ProjectFiles) -> bool:
    """Whether other bytes had the sdist's name. If those are pruned, a rebuilt wheel shows it."""
    if not (own := files.by_name.get(sdist.filename)):
        return files.has_rebuilt(job.public_version)
    return own.sha256 != sdist.sha256 or own.replaced or own.channel != files.channel


def _as_served(job: Job, condition: Condition, others: Mapping[str, Condition]) -> Condition:
    """The condition of a served job: the shared wheel installs only where its needs do."""
    unlisted = replace(condition, installable=False, mended=False, wheel=None, tested=None)
    needs = [need for need in job.needs if need in others and job.requires_exactly(need)]
    for need in needs:
        if others[need].state in BROKEN:
            return replace(
                unlisted,
                state="blocked",
                outcome=None,
                reason=f"it needs {need}, which is {others[need].state}",
            )
    if waiting := [need for need in needs if not others[need].installable]:
        return replace(unlisted, state="pending", outcome=None, reason=f"it waits for {waiting[0]}")
    if condition.outcome and (failure := condition.outcome.failure_on(job.target)):
        return replace(unlisted, state="failed", reason=failure)
    mended = any(others[need].mended for need in job.needs if need in others)
    return replace(condition, mended=True) if mended else condition
