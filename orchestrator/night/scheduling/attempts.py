"""One attempt, from its claim to its recorded outcome."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from datetime import datetime
from functools import partial

from orchestrator.errors import UnreachableError
from orchestrator.model.attempt import Assignment, Outcome
from orchestrator.model.base import format_duration, now
from orchestrator.model.further_tests import StagedTest, concluded
from orchestrator.model.record import JobRecord
from orchestrator.night.coordinator import OpenNight
from orchestrator.night.records import leases, retries, transitions
from orchestrator.night.scheduling import assignments, staged_tests
from orchestrator.night.scheduling.routing import Router
from orchestrator.pools.base import Pool, Stop
from orchestrator.store import documents, layout
from orchestrator.store.base import MissingKeyError, StoreError
from orchestrator.text.logs import log

#: Failures are recorded one at a time, so that they cannot overspend the retry budget together.
_SPENDING = threading.Lock()
#: Thousands of threads that ask the store at once starve each other, and the renewals too.
_CLAIMING = threading.Semaphore(24)


class Underway:
    """An attempt in one of our threads. It holds a slot of the pool on which it builds or tests."""

    def __init__(self, night: OpenNight, router: Router, job_id: str, pool: Pool) -> None:
        self.job_id, self.stop, self.started = job_id, Stop(), time.monotonic()
        self._night, self._router, self._pool = night, router, pool
        self._number: int | None = None  # set for as long as the claim is ours
        self._slot_of: Pool | None = pool

    def carry_out(self) -> None:
        """Claim the job and build it, or take up the attempt of a coordinator that is gone."""
        try:
            if self._night.ledger[self.job_id].state == "running":
                self._take_over()
            else:
                self._begin()
        finally:
            self._number = None
            self._free_slot()

    @property
    def has_claim(self) -> bool:
        """Whether the job is ours, so that its build may be under way."""
        return self._number is not None

    def renew(self) -> None:
        """Extend our lease on the job."""
        if self._number is not None:
            lease = leases.lease(self._night.site.lease)
            self._night.ledger.change(
                self.job_id, partial(transitions.renew, lease=lease), blindly=True
            )

    def obey_record(self) -> None:
        """Stop if the record says that the attempt was cancelled, replaced or taken over."""
        if (number := self._number) is None:
            return
        record = self._night.ledger[self.job_id]
        if not record.open_attempt or record.open_attempt.number != number:
            self.stop.cancel()
        elif not leases.is_mine(record):
            self.stop.leave()

    def _begin(self) -> None:
        with _CLAIMING:
            if self.stop.event.is_set():
                return
            assignment = assignments.claim(self._night, self.job_id, self._pool.name)
        if assignment:
            self._hold(assignment)
            log.info("building", job=self.job_id, attempt=self._number, pool=self._pool.name)
            with self._outlasting(self._pool):
                outcome = self._earlier_build(assignment) or self._pool.run(assignment, self.stop)
                self._conclude(assignment, outcome)

    def _take_over(self) -> None:
        with _CLAIMING:
            assignment = assignments.take_over(self._night, self.job_id)
        if assignment:
            self._hold(assignment)
            log.info("taking over", job=self.job_id, attempt=self._number)
            with self._outlasting(self._pool):
                lost = _cancelled("its coordinator stopped during the build")
                self._conclude(assignment, self._existing(self._pool, assignment) or lost)

    def _hold(self, assignment: Assignment) -> None:
        self._number = assignment.attempt
        self.obey_record()  # the news of a cancel may have come since the claim

    def _earlier_build(self, assignment: Assignment) -> Outcome | None:
        """The wheel of the attempt before, if that came late or only its further tests failed."""
        store = self._night.store
        for last in self._night.ledger[self.job_id].recent_attempts[-2:-1]:
            if last.outcome and last.outcome.state != "staged":
                built = documents.read(store, last.staging + layout.OUTCOME, Outcome)
                if built and built.state == "staged":
                    log.info("taking the wheel of an earlier attempt", job=self.job_id)
                    with suppress(MissingKeyError):
                        store.copy(last.staging + layout.LOG, assignment.staging + layout.LOG)
                    documents.write(store, assignment.staging + layout.OUTCOME, built)
                    return built
        return None

    def _existing(self, pool: Pool, assignment: Assignment) -> Outcome | None:
        store, key = self._night.store, assignment.staging + layout.OUTCOME
        return (
            documents.read(store, key, Outcome)
            or pool.attach(assignment.staging, self.stop)
            or documents.read(store, key, Outcome)
        )

    def _conclude(self, build: Assignment, outcome: Outcome) -> None:
        tests = staged_tests.tests_of(self._night, build.job) if outcome.state == "staged" else []
        tried: list[tuple[StagedTest, str, Outcome]] = []
        for test in tests:
            name = staged_tests.pool_for(self._night, test, build.job, self._pool.name)
            pool, tested = self._router.pool(name), None
            with self._outlasting(pool):
                tested = self._try(test, pool, build, outcome)
            if tested is None:
                return
            if tested.state == "cancelled" and self.stop.event.is_set():
                outcome, tried = tested, []
                break
            tried.append((test, name, tested))
        self._free_slot()
        lasts = bool(tests) or self._pool.settings.can.has_workers
        self._record_or_leave(build, concluded(outcome, tried), lasts)

    def _try(self, test: StagedTest, pool: Pool, build: Assignment, built: Outcome) -> Outcome:
        assignment = staged_tests.assignment_for(self._night, test, build, built)
        if assignment is None:
            tested = _unroutable(f"the wheel was built without the needs of {test.job.id}")
        elif not self._take_slot(pool):
            return _cancelled("the run was interrupted")
        else:
            tested = self._test_on(pool, test, assignment)
        store, key = self._night.store, build.staging + test.folder + layout.LOG
        if tested.state == "unroutable" and not store.stat(key):
            store.put(key, f"{test.title} could not run: {tested.reason}\n".encode())
        return tested

    def _test_on(self, pool: Pool, test: StagedTest, assignment: Assignment) -> Outcome:
        doing = f"running the {test.title}" if test.also else "testing on a device"
        log.info(doing, job=self.job_id, pool=pool.name)
        try:
            tested = self._existing(pool, assignment)
            if not tested or (tested.state == "cancelled" and not self.stop.event.is_set()):
                tested = pool.run(assignment, self.stop)
        except UnreachableError as error:
            if test.required or isinstance(error, StoreError):
                raise
            return _unroutable(str(error))
        return tested

    def _take_slot(self, pool: Pool) -> bool:
        """One that we hold is kept, or the test would wait behind every build of the night."""
        if self._slot_of is not pool:
            self._free_slot()
            while not self._router.slots(pool).acquire(timeout=0.2):
                if self.stop.event.is_set():
                    return False
            self._slot_of = pool
        return True

    def _record_or_leave(self, assignment: Assignment, outcome: Outcome, lasts: bool) -> None:
        """If we were told to stop, what `lasts` is left for the next owner to take up."""
        if outcome.state != "cancelled" or not self.stop.event.is_set():
            self._record(assignment, outcome)
        elif lasts or self.stop.cancelled:
            self._give_up_lease()
        else:
            self._record(assignment, _cancelled("the run was interrupted", outcome.started))

    def _record(self, assignment: Assignment, outcome: Outcome) -> None:
        ledger, settings = self._night.ledger, self._night.site.retries

        def finish(record: JobRecord) -> JobRecord | None:
            retry = retries.deserves_retry(assignment.job, record, outcome, settings)
            if retry and ledger.only is not None:
                ledger.refresh_all()  # the budget is the whole night's
            if retry and retries.spent(ledger.records().values()) >= settings.budget:
                spent = f"{outcome.reason} (not retried: the night's retry budget is spent)"
                final = outcome.replace(reason=spent)
                return transitions.finish(record, assignment.attempt, final, False)
            return transitions.finish(record, assignment.attempt, outcome, retry)

        with _SPENDING if outcome.state == "failed" else nullcontext():
            record = ledger.change(self.job_id, finish)
        _report(record, outcome)

    @contextmanager
    def _outlasting(self, pool: Pool) -> Iterator[None]:
        """An engine that does not answer costs only its own pool. Its build may yet be running."""
        try:
            yield
        except UnreachableError as error:
            if isinstance(error, StoreError) or not pool.settings.can.has_workers:
                raise
            self._router.down[pool.name] = error
            log.error("pool out of reach", pool=pool.name, job=self.job_id, why=str(error))
            self._give_up_lease()

    def _give_up_lease(self) -> None:
        self._night.ledger.change(self.job_id, lambda record: transitions.renew(record, None))

    def _free_slot(self) -> None:
        if pool := self._slot_of:
            self._slot_of = None
            self._router.slots(pool).release()
            self._night.ledger.news.put(self.job_id)


def _unroutable(reason: str) -> Outcome:
    return Outcome(state="unroutable", reason=reason, started=now(), finished=now())


def _cancelled(reason: str, started: datetime | None = None) -> Outcome:
    return Outcome(state="cancelled", reason=reason, started=started or now(), finished=now())


def _report(record: JobRecord, outcome: Outcome) -> None:
    for warning in outcome.warnings:
        log.warning(warning, job=record.id)
    took = format_duration(outcome.seconds)
    if outcome.state == "staged" and outcome.wheel:
        accepted = record.wheel == outcome.wheel
        event = "staged" if accepted else "ignored a late result"
        log.info(event, job=record.id, wheel=outcome.wheel.filename, took=took)
    elif record.state == "pending" or outcome.state == "cancelled":
        log.warning(record.reason or outcome.reason, job=record.id, took=took)
    else:
        log.error(outcome.state, job=record.id, why=record.reason or outcome.reason, took=took)
