"""Hand staged wheels to the index, needs first, and record what it says.

A release is listed whole or not at all, so its files are held back until all have passed.
"""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from orchestrator.errors import RefusedError
from orchestrator.index import lookup, nightly
from orchestrator.index.conditions import read_listings
from orchestrator.index.intake import Candidate, entry_for, verified
from orchestrator.index.publish import Listing, publish
from orchestrator.model.attempt import Wheel
from orchestrator.model.finding import Rule
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan
from orchestrator.model.record import BROKEN, LISTED, JobRecord, State
from orchestrator.model.settings import Waiver
from orchestrator.runs.coordinator import OpenRun, Scope
from orchestrator.runs.publishing import provenance, release_checks
from orchestrator.runs.records import transitions
from orchestrator.runs.scheduling.graph import Graph
from orchestrator.store.base import MissingKeyError, in_parallel
from orchestrator.text.logs import log
from orchestrator.verify.expectations import Expectations

#: Seconds that a staged wheel waits for others, for each file of the run's projects, and at most.
_PAUSE_PER_FILE, _LONGEST_PAUSE = 0.01, 300
_FEW_FILES = 1000
#: Seconds for which the dashboard still waits for a round that has begun.
_SHORT_ROUND = 60


class Publisher:
    """Lists a run's staged wheels. Other coordinators may publish the same ones.

    It is called by one thread at a time.
    """

    def __init__(self, run: OpenRun, scope: Scope) -> None:
        self._run, self._scope = run, scope
        self._ledger, self._store = run.ledger, run.store
        self._go_by(run.plan)
        self._judged: set[str] = set()
        #: The jobs that stay staged, for want of room or of what one of their extras pins.
        self._waiting: set[str] = set()
        self._unfinished = self._unfinished_recipes()
        self._cannot_sign = False
        self._next_round: float | None = None
        self._shown_by = 0.0

    def _go_by(self, plan: Plan) -> None:
        self._plan, self._graph, self._folders = plan, Graph(plan.jobs), plan.index_folders()
        self._job_ids = set(self._run.jobs_in(self._scope))
        self._pinned = plan.pinned_jobs()
        self._has_extra_pins = any(job.pins for job in plan.jobs)

    def publish(self, only: Collection[str] | None = None) -> None:
        """List each staged wheel together with what it pins, or `only` those of some jobs."""
        while wave := self._ready(only):
            self._run.catch_up()  # a revision that only drops a job changes no record
            if self._plan is not self._run.plan:
                continue
            # Of two jobs' wheels with one name, the second must get its own answer.
            first = {w.filename: r for r in reversed(wave) for w in _wheel(r).files}
            self._publish([r for r in wave if all(first[w.filename] is r for w in _wheel(r).files)])

    @property
    def is_gathering(self) -> bool:
        """Whether wheels wait for a round, after which the dashboard is written anyway."""
        return time.monotonic() < self._shown_by

    def publish_meanwhile(self, show: Callable[[], object]) -> None:
        """Publish while others build, so that a complete version need not wait for them.

        Each round writes whole pages, so the larger those are, the more it gathers. After a round
        that has gathered, it calls `show`.
        """
        if self._next_round is None and self._ready():
            pause = self._time_to_gather()
            self._next_round = time.monotonic() + pause
            if pause and not self._shown_by:  # or rounds that fail would put it off for ever
                self._shown_by = self._next_round + _SHORT_ROUND
        if self._next_round is not None and time.monotonic() < self._next_round:
            return
        staged = {r.id for r in self._ledger.records().values() if r.state == "staged"}
        try:
            self.publish(staged if self._next_round is not None else ())
            self._next_round = None
        except provenance.SigningError as error:
            if not self._cannot_sign:
                log.warning("could not publish", why=str(error))
            self._cannot_sign = True
        unfinished = self._unfinished_recipes()
        if unfinished and self._unfinished - unfinished:
            nightly.settle(self._store, self._ledger.view(self._plan))
        self._unfinished = unfinished
        if self._shown_by:
            self._shown_by = 0
            show()

    def _time_to_gather(self) -> float:
        listings = read_listings(self._run.store, self._ledger.view(self._plan))
        files = sum(len(project.by_name) for project in listings.values())
        return min(_LONGEST_PAUSE, files * _PAUSE_PER_FILE) if files > _FEW_FILES else 0

    def _unfinished_recipes(self) -> set[str]:
        run = self._ledger.view(self._plan)
        return {job.recipe for job, record in run if job.required and record.state not in LISTED}

    def _ready(self, only: Collection[str] | None = None) -> list[JobRecord]:
        records = self._ledger.records().values()
        staged = [record for record in records if record.state == "staged" and not record.held_back]
        for record in staged:
            self._run.catch_up_with(record)
        if self._plan is not self._run.plan:
            self._go_by(self._run.plan)
        if self._plan.night.purpose.lists_all_or_nothing and not self._may_release():
            return []
        ready = {}
        for record in filter(self._is_ours, staged):
            needs = [self._ledger[need] for need in self._graph.listed_after(record.id)]
            if self._ledger[record.id].state != "staged" or any(need.damaged for need in needs):
                continue
            if broken := next((n for n in needs if n.state in BROKEN and not n.replaces), None):
                self._refuse(record, "blocked", f"it needs {broken.id}, which is {broken.state}")
            elif (only is None or record.id in only) and record.id not in self._waiting:
                ready[record.id] = record
        # An extra may pin a dependent, so such wheels can be listed only together.
        while early := [job_id for job_id in ready if not self._has_its_pins(job_id, ready)]:
            ready = {job_id: record for job_id, record in ready.items() if job_id not in early}
        return list(ready.values())

    def _has_its_pins(self, job_id: str, ready: Collection[str]) -> bool:
        """Whether each need, and a wheel of all that its extras pin, is listed or about to be."""

        def is_there(other: str) -> bool:
            record = self._ledger[other]
            stays = record.replaces and record.state != "staged"
            return other in ready or record.state in LISTED or bool(stays)

        return all(map(is_there, self._graph.listed_after(job_id))) and all(
            any(map(is_there, job_ids)) for job_ids in self._pinned[job_id]
        )

    def _may_release(self) -> bool:
        """Each staged file is judged at once, so that a fault shows before the others are built."""
        for record in self._ledger.records().values():
            job = self._graph.jobs.get(record.id)
            if job and record.state == "staged" and _wheel(record).sha256 not in self._judged:
                if fault := self._release_fault(job, record):
                    self._refuse(record, "rejected", fault)
                else:
                    self._judged.add(_wheel(record).sha256)
        return release_checks.has_passed(self._ledger.view(self._plan))

    def _release_fault(self, job: Job, record: JobRecord) -> str | None:
        try:
            for staged in _wheel(record).files:
                entry, expected = entry_for(self._candidate(record, staged)), _expected(job, staged)
                metadata = verified(entry, self._store.stream(staged.key), expected)
                if fault := release_checks.fault(self._run, job, staged, metadata):
                    return fault
        except RefusedError as error:
            return str(error)
        except MissingKeyError:  # another coordinator may have listed it; `publish` will tell
            pass
        return None

    def _is_ours(self, record: JobRecord) -> bool:
        """Whoever decides a respin, ends a release or builds what an extra pins lists the rest."""
        together = self._plan.night.purpose.lists_all_or_nothing or any(
            rebuild.verdict for rebuild in record.rebuilds
        )
        return record.id in self._graph.needs and (
            together or self._has_extra_pins or record.id in self._job_ids
        )

    def _publish(self, records: Sequence[JobRecord]) -> None:
        signed = [
            replace(self._candidate(r, wheel), provenance=provenance.signed(self._run, r, wheel))
            for r in records
            for wheel in _wheel(r).files
        ]
        listings = publish(self._store, signed, self._plan)
        answers = [(record, _answer(_wheel(record), listings)) for record in records]
        refused = {self._graph.jobs[r.id].project for r, listing in answers if listing.refusal}
        final = []
        for record, listing in answers:
            if listing.postponed or (listing.unmet and listing.unmet.in_extra):
                log.warning("not published yet", job=record.id, why=listing.refusal)
                self._waiting.add(record.id)
            # What becomes of a wheel whose need was refused just now depends on that need's state.
            elif not listing.unmet or listing.unmet.project not in refused:
                final.append((record, listing))
        in_parallel(lambda answer: self._enter(*answer), final, most=4)

    def _candidate(self, record: JobRecord, wheel: Wheel) -> Candidate:
        job = self._graph.jobs[record.id]
        others = (name for name in job.projects if name != wheel.project)
        revisions = (self._plan.revision(rebuild.revision) for rebuild in record.rebuilds)
        return Candidate(
            filename=wheel.filename,
            sha256=wheel.sha256,
            size=wheel.size,
            origin=wheel.key,
            night=self._plan.night,
            variants=self._folders[job.id] or None,
            targets=job.listed_for,
            pins=wheel.pins,
            extra_pins=job.pins,
            lifts_yank=any(revision and revision.lifts_yanks for revision in revisions),
            inputs=record.made.inputs.digest if record.made and record.made.inputs else "",
            channel=self._plan.channel,
            expected=_expected(job, wheel),
            made_with=tuple(others) if job.further_projects else (),
        )

    def _enter(self, record: JobRecord, listing: Listing) -> None:
        wheel = _wheel(record)
        if listing.refusal and self._outlives_its_name(record):
            self._ledger.change(record.id, partial(transitions.publish, wheel=wheel, findings=()))
            return
        if listing.refusal:
            self._refuse(
                record, "pending" if self._was_overtaken(record) else "rejected", listing.refusal
            )
            return
        change = partial(transitions.publish, wheel=wheel, findings=listing.findings)
        self._ledger.change(record.id, change)
        log.info("published", job=record.id, wheel=wheel.filename)
        for staged in wheel.files:
            self._store.delete(staged.key)

    def _outlives_its_name(self, record: JobRecord) -> bool:
        """Whether the file is an sdist whose name the index already has for other source.

        An sdist has no build number, so the listed one is withdrawn and the version has none. The
        job still counts as done, because its wheels are built from the staged sdist.
        """
        job, last = self._graph.jobs[record.id], record.rebuilds[-1] if record.rebuilds else None
        respin = self._plan.revision(last.revision) if last and last.verdict == "switched" else None
        moved = respin and job.recipe in respin.sources
        if not job.is_sdist or self._plan.night.purpose.is_final or (record.replaces and not moved):
            return False
        own = None if moved else self._plan.night
        return nightly.supersede_sdist(self._store, job.project, _wheel(record), unless_of=own)

    def _was_overtaken(self, record: JobRecord) -> bool:
        """Whether another run that shares this reused version has listed the file name first."""
        job, wheel = self._graph.jobs[record.id], _wheel(record)
        # Not by a further wheel: another job's, with other bytes, must not be replaced.
        targets = (job.target, *job.covers)
        free = lookup.next_build_number(self._store, job.project, job.version, targets)
        return free > wheel.build_number and not job.is_sdist

    def _refuse(self, record: JobRecord, state: State, reason: str) -> None:
        change = partial(transitions.refuse, wheel=_wheel(record), state=state, reason=reason)
        self._ledger.change(record.id, change)
        log.error("not published", job=record.id, why=reason)


def _wheel(record: JobRecord) -> Wheel:
    assert record.wheel
    return record.wheel


def _answer(wheel: Wheel, listings: Mapping[str, Listing]) -> Listing:
    """The one answer for a build's wheels. If one is refused, the others are for want of it."""
    own = {each.project: listings[each.filename] for each in wheel.files}
    refused = [name for name, listing in own.items() if listing.refusal]
    if not refused:
        return Listing(findings=tuple(f for listing in own.values() for f in listing.findings))
    name = min(refused, key=lambda n: bool((unmet := own[n].unmet) and unmet.project in own))
    return replace(
        own[name], refusal=f"{name}: " * (name != wheel.project) + f"{own[name].refusal}"
    )


def _expected(job: Job, wheel: Wheel) -> Expectations:
    """Only the runner had the wheels that this one may link to, so it judges those links."""
    expected = Expectations.of(job, wheel.project)
    own = expected.settings or job.settings.verify
    has_others = job.needs or job.upstreams or job.further_projects
    rules: list[Rule] = ["libraries", "symbols"] if has_others else []
    waivers = (Waiver(rule=rule, reason="the runner judged it") for rule in rules)
    return replace(expected, settings=own.replace(waive=(*own.waive, *waivers)))
