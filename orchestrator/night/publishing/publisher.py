"""Hand staged wheels to the index, needs first, and record what it says."""

import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from orchestrator.errors import FormatError, UsageError
from orchestrator.index.catalog import lookup
from orchestrator.index.publishing import nightly
from orchestrator.index.publishing.publish import Candidate, Listing, publish
from orchestrator.model.attempt import Wheel
from orchestrator.model.record import BROKEN, LISTED, JobRecord, State
from orchestrator.night import respin
from orchestrator.night.coordinator import OpenNight, Scope
from orchestrator.night.publishing import provenance, releasing, site_keys
from orchestrator.night.records import transitions
from orchestrator.text.logs import log

#: Seconds that a staged wheel waits for others, for each file of the night's projects, and at most.
_PAUSE_PER_FILE, _LONGEST_PAUSE = 0.01, 300
_FEW_FILES = 1000


class SigningError(UsageError):
    """The site asks for provenance, and this process cannot sign."""


class Publisher:
    """Lists a night's staged wheels. Other coordinators may publish the same ones.

    It is called by one thread at a time.
    """

    def __init__(self, night: OpenNight, scope: Scope) -> None:
        self._night, self._plan, self._graph = night, night.plan, night.graph
        self._ledger, self._store = night.ledger, night.store
        self._folders = night.plan.index_folders()
        self._job_ids = set(scope.job_ids)
        self._judged: set[str] = set()
        self._unfinished = self._unfinished_recipes()
        self._cannot_sign = False
        self._next_round: float | None = None

    def publish(self, only: Collection[str] | None = None) -> None:
        """List each staged wheel whose needs are listed, or `only` those of some jobs."""
        damaged: dict[str, str] = {}
        while wave := [
            r for r in self._ready() if r.id not in damaged and (only is None or r.id in only)
        ]:
            # Of two jobs' wheels with one name, the second must get its own answer.
            by_name = {_wheel(record).filename: record for record in reversed(wave)}
            damaged |= self._publish(list(reversed(by_name.values())))
        if damaged:
            raise FormatError(next(iter(damaged.values())))

    def publish_meanwhile(self) -> None:
        """Publish while others build, so that a complete version need not wait for them.

        Each round writes whole catalogs and pages, so the larger those are, the more it gathers.
        """
        if self._next_round is None and self._ready():
            self._next_round = time.monotonic() + self._time_to_gather()
        if self._next_round is not None and time.monotonic() < self._next_round:
            return
        staged = {r.id for r in self._ledger.records().values() if r.state == "staged"}
        try:
            self.publish(staged if self._next_round is not None else ())
            self._next_round = None
        except SigningError as error:
            if not self._cannot_sign:
                log.warning("could not publish", why=str(error))
            self._cannot_sign = True
        unfinished = self._unfinished_recipes()
        if unfinished and self._unfinished - unfinished:
            nightly.settle(self._store, self._ledger.view(self._plan))
        self._unfinished = unfinished

    def _time_to_gather(self) -> float:
        listings = self._night.coordinator.catalogs.listings(self._ledger.view(self._plan))
        files = sum(len(project.by_name) for project in listings.values())
        return min(_LONGEST_PAUSE, files * _PAUSE_PER_FILE) if files > _FEW_FILES else 0

    def _unfinished_recipes(self) -> set[str]:
        night = self._ledger.view(self._plan)
        return {job.recipe for job, record in night if job.required and record.state not in LISTED}

    def _ready(self) -> list[JobRecord]:
        if self._plan.release and not self._may_release():
            return []
        ready = []
        for record in self._ledger.records().values():
            if record.state != "staged" or record.held_back or not self._is_ours(record):
                continue
            needs = [self._ledger[need] for need in self._graph.needs[record.id]]
            if any(need.damaged for need in needs):
                continue
            if broken := next((n for n in needs if n.state in BROKEN and not n.kept), None):
                self._refuse(record, "blocked", f"it needs {broken.id}, which is {broken.state}")
            elif all(n.state in LISTED or (n.kept and n.state != "staged") for n in needs):
                ready.append(record)
        return ready

    def _may_release(self) -> bool:
        """Each staged file is judged at once, so that a fault shows before the others are built."""
        for record in self._ledger.records().values():
            job = self._graph.jobs.get(record.id)
            if job and record.state == "staged" and _wheel(record).sha256 not in self._judged:
                if fault := releasing.fault(self._store, job, _wheel(record)):
                    self._refuse(record, "rejected", fault)
                else:
                    self._judged.add(_wheel(record).sha256)
        return releasing.has_passed(self._ledger.view(self._plan))

    def _is_ours(self, record: JobRecord) -> bool:
        respun = respin.was_respun(record) and record.id in self._graph.needs
        waited = self._plan.release is not None and record.id in self._graph.needs
        return record.id in self._job_ids or respun or waited

    def _publish(self, records: Sequence[JobRecord]) -> dict[str, str]:
        """Returns the jobs that stay staged, because their project's catalog is damaged."""
        listings = publish(self._store, list(map(self._candidate, records)))
        answers = [(record, listings[_wheel(record).filename]) for record in records]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda a: self._enter(*a), (a for a in answers if not a[1].damaged)))
        return {record.id: str(listing.refusal) for record, listing in answers if listing.damaged}

    def _candidate(self, record: JobRecord) -> Candidate:
        job, wheel = self._graph.jobs[record.id], _wheel(record)
        return Candidate(
            filename=wheel.filename,
            sha256=wheel.sha256,
            size=wheel.size,
            origin=wheel.key,
            night=self._plan.night,
            variants=self._folders[job.id] or None,
            targets=job.listed_for,
            pins=wheel.pins,
            channel=self._plan.channel,
            reason=record.rebuilds[-1].reason if record.rebuilds else "",
            provenance=self._signed_provenance(record),
        )

    def _signed_provenance(self, record: JobRecord) -> bytes | None:
        if not (settings := self._night.site.provenance):
            return None
        try:
            key = site_keys.signing_key(settings)
        except UsageError as error:
            raise SigningError(
                f"nothing can be signed, so nothing is listed: {error}. The files stay staged, and "
                f"`nightwheel run --date {self._plan.night}` lists them without building again"
            ) from None
        from orchestrator.verify.signing import sign

        wheel = _wheel(record)
        return sign(key, wheel.filename, wheel.sha256, provenance.predicate(self._night, record))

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
        self._store.delete(wheel.key)

    def _outlives_its_name(self, record: JobRecord) -> bool:
        """Whether it is an sdist of other source than the one that took its name for good.

        That one is withdrawn, and the version goes without. Wheels are still built from this one.
        """
        job, moved = self._graph.jobs[record.id], respin.was_respun(record) and record.source
        if not job.is_sdist or self._plan.release or (record.kept and not moved):
            return False
        night = None if moved else self._plan.night
        return nightly.supersede_sdist(self._store, job.project, _wheel(record), unless_of=night)

    def _was_overtaken(self, record: JobRecord) -> bool:
        """Two nights share a reused version, and the other one listed this file name first."""
        job, wheel = self._graph.jobs[record.id], _wheel(record)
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
