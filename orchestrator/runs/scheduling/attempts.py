"""One attempt, from its claim to its recorded outcome."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial

from orchestrator.errors import UnreachableError
from orchestrator.model.attempt import Assignment, Outcome, SeparateTest
from orchestrator.model.base import format_duration
from orchestrator.model.record import JobRecord
from orchestrator.pools.base import Pool, Stop
from orchestrator.pools.external import unclaimed
from orchestrator.runs.coordinator import OpenRun
from orchestrator.runs.records import leases, transitions
from orchestrator.runs.scheduling import assignments
from orchestrator.runs.scheduling.routing import Router
from orchestrator.store import attempts, documents, layout
from orchestrator.store.base import MissingKeyError, StoreError
from orchestrator.text.logs import log
from orchestrator.text.words import size

#: Failures are recorded one at a time, so that they cannot overspend the retry budget together.
_SPENDING = threading.Lock()
#: Thousands of threads that ask the store at once starve each other, and the renewals too.
_CLAIMING = threading.Semaphore(24)


class Underway:
    """An attempt that a thread of this coordinator is carrying out.

    It holds a slot of the pool on which it is building or testing. If it is `patient`, it leaves
    the tests of an external pool to that pool's jobs. Otherwise they end as not run.
    """

    def __init__(
        self, run: OpenRun, router: Router, job_id: str, pool: Pool, *, patient: bool
    ) -> None:
        self.job_id, self.stop, self.started = job_id, Stop(self.renew), time.monotonic()
        self._run, self._router, self._pool, self._patient = run, router, pool, patient
        self._number: int | None = None  # set for as long as the claim is ours
        self._slot_of: Pool | None = pool

    def carry_out(self) -> None:
        """Claim the job and build it, or take up the attempt of a coordinator that is gone."""
        try:
            inherited = self._run.ledger[self.job_id].state == "running"
            if assignment := self._claim(inherited):
                with self._surviving_outage(self._pool):
                    built = self._take_over(assignment) if inherited else self._build(assignment)
                    self._conclude(assignment, built)
        finally:
            self._number = None
            self._free_slot()

    @property
    def has_claim(self) -> bool:
        """Whether the job is ours, so that its build may be under way."""
        return self._number is not None

    def renew(self) -> None:
        """Extend our lease on the job, and record whether it waits for its turn."""
        if self._number is not None:
            lease = leases.lease(self._run.site.lease)
            self._run.ledger.change(
                self.job_id,
                lambda record: transitions.renew(record, lease, queued_on=self.stop.queued_on),
                blindly=True,
            )

    def obey_record(self) -> None:
        """Stop if the record says that the attempt was cancelled, replaced or taken over."""
        if (number := self._number) is None:
            return
        record = self._run.ledger[self.job_id]
        if not record.open_attempt or record.open_attempt.number != number:
            self.stop.cancel()
        elif not leases.is_mine(record):
            self.stop.leave()

    def _claim(self, inherited: bool) -> Assignment | None:
        with _CLAIMING:
            if inherited:
                assignment = assignments.take_over(self._run, self.job_id)
            elif self.stop.event.is_set():
                return None
            else:
                assignment = assignments.claim(self._run, self.job_id, self._pool.name)
        if assignment:
            self.stop.queued_on = self._run.ledger[self.job_id].queued_on  # the last owner's
            self._number = assignment.attempt
            self.obey_record()  # the job may have been cancelled since the claim
        return assignment

    def _build(self, assignment: Assignment) -> Outcome:
        coordinator, pool = self._run.coordinator, self._pool
        log.info("building", job=self.job_id, attempt=self._number, pool=pool.name)
        if built := self._earlier_build(assignment):
            return built
        # A hosted job that names its pool builds for no other.
        if coordinator.as_pool and coordinator.leaves_to_ci(pool.name):
            return unclaimed(pool.name, assignment)
        return pool.run(assignment, self.stop)

    def _take_over(self, assignment: Assignment) -> Outcome:
        log.info("taking over", job=self.job_id, attempt=self._number)
        lost = Outcome.unbuilt("cancelled", "its coordinator stopped during the build")
        return self._existing(self._pool, assignment) or lost

    def _earlier_build(self, assignment: Assignment) -> Outcome | None:
        """The previous attempt's outcome, if its wheel can be used and need not be built again.

        That is so if the wheel came after the attempt was given up, or a separate test failed.
        """
        store = self._run.store
        for last in self._run.ledger[self.job_id].recent_attempts[-2:-1]:
            if last.outcome and last.outcome.state != "staged":
                built = attempts.outcome_of(store, assignment.replace(staging=last.staging))
                if built and built.state == "staged":
                    log.info("taking the wheel of an earlier attempt", job=self.job_id)
                    with suppress(MissingKeyError):
                        store.copy(last.staging + layout.LOG, assignment.staging + layout.LOG)
                    attempts.store_assignment(store, assignment)
                    documents.write(store, assignment.staging + layout.OUTCOME, built)
                    return built
        return None

    def _existing(self, pool: Pool, assignment: Assignment) -> Outcome | None:
        """The outcome of this same assignment from before, after waiting if it is still running."""
        store, staging = self._run.store, assignment.staging
        if not (given := attempts.read_assignment(store, staging)):
            return None
        if given.subject != assignment.subject:
            pool.abandon(staging)
            return None
        return (
            attempts.outcome_of(store, assignment)
            or pool.attach(staging, self.stop)
            or attempts.outcome_of(store, assignment)
        )

    def _conclude(self, build: Assignment, built: Outcome) -> None:
        """Have the separate tests of a staged wheel run, and record the outcome with theirs."""
        tests = assignments.tests_of(self._run, build.job) if built.state == "staged" else []
        outcome, awaited = built, []
        for test in tests:
            name = test.pool_among(self._run.coordinator.pools, build.job, self._pool.name)
            if self._patient and self._is_left(test, name, build, built):
                awaited.append(name)
                continue
            pool, tested = self._router.pool(name), None
            with self._surviving_outage(pool):
                tested = self._test(test, pool, build, built)
            if tested is None:
                return
            if tested.state == "cancelled" and self.stop.event.is_set():
                outcome = tested
                break
            outcome = test.concluded(outcome, tested, name)
        self._free_slot()
        if awaited and outcome.state == "staged":
            pools = tuple(dict.fromkeys(awaited))
            self._run.ledger.change(self.job_id, partial(transitions.await_tests, pools=pools))
            log.info("the wheel waits for tests", job=self.job_id, pools=", ".join(pools))
        else:
            self._record_or_leave(build, outcome, bool(tests) or self._pool.settings.can.detaches)

    def _is_left(self, test: SeparateTest, pool: str, build: Assignment, built: Outcome) -> bool:
        """Whether the test is for another job of hosted CI, which has not run it yet."""
        if not self._run.coordinator.leaves_to_ci(pool, self._pool.name):
            return False
        assignment = test.assignment(build, built)
        tested = assignment and attempts.outcome_of(self._run.store, assignment)
        return assignment is not None and (not tested or tested.state == "cancelled")

    def _test(self, test: SeparateTest, pool: Pool, build: Assignment, built: Outcome) -> Outcome:
        """Run a separate test. One that could not run gets a log that says why."""
        assignment = test.assignment(build, built)
        if assignment is None:
            tested = Outcome.unbuilt(
                "unroutable", f"the wheel was built without the needs of {test.job.id}"
            )
        elif not self._take_slot(pool):
            return Outcome.unbuilt("cancelled", "the run was interrupted")
        else:
            tested = self._test_on(pool, test, assignment)
        store, key = self._run.store, build.staging + test.folder + layout.LOG
        if tested.state == "unroutable" and not store.stat(key):
            store.put(key, f"{test.unrun.replace(reason=tested.reason).sentence}\n".encode())
        return tested

    def _test_on(self, pool: Pool, test: SeparateTest, assignment: Assignment) -> Outcome:
        log.info(assignment.doing, job=self.job_id, pool=pool.name)
        try:
            tested = self._existing(pool, assignment)
            if not tested or (tested.state == "cancelled" and not self.stop.event.is_set()):
                tested = pool.run(assignment, self.stop)
        except UnreachableError as error:
            if test.required or isinstance(error, StoreError):
                raise
            return Outcome.unbuilt("unroutable", str(error))
        return tested

    def _take_slot(self, pool: Pool) -> bool:
        """Wait for a slot of the pool, and return whether we have one.

        A slot that we hold there is kept, or the test would wait behind every other build.
        """
        if self._slot_of is not pool:
            self._free_slot()
            while not pool.take_slot(timeout=0.2):
                if self.stop.event.is_set():
                    return False
            self._slot_of = pool
        return True

    def _record_or_leave(self, assignment: Assignment, outcome: Outcome, lasts: bool) -> None:
        """Record the outcome, unless we were stopped and the next coordinator can go on.

        An attempt `lasts` if a worker has it, or if its wheel only awaits tests.
        """
        if outcome.state == "cancelled" and self.stop.event.is_set():
            if lasts or self.stop.cancelled:
                self._give_up_lease()
                return
            outcome = Outcome.unbuilt("cancelled", "the run was interrupted", outcome.started)
        self._record(assignment, outcome)

    def _record(self, assignment: Assignment, outcome: Outcome) -> None:
        ledger, settings = self._run.ledger, self._run.site.retries

        def finish(record: JobRecord) -> JobRecord | None:
            retry = transitions.deserves_retry(assignment.job, record, outcome, settings)
            if retry and ledger.only is not None:
                ledger.refresh_all()  # the budget is the whole night's
            if retry and transitions.retries_spent(ledger.records().values()) >= settings.budget:
                spent = f"{outcome.reason} (not retried: the night's retry budget is spent)"
                final = outcome.replace(reason=spent)
                return transitions.finish(record, assignment.attempt, final, False)
            return transitions.finish(record, assignment.attempt, outcome, retry)

        with _SPENDING if outcome.state == "failed" else nullcontext():
            record = ledger.change(self.job_id, finish)
        _report(record, outcome)

    @contextmanager
    def _surviving_outage(self, pool: Pool) -> Iterator[None]:
        """Mark the pool as down if Temporal does not answer, and let the other pools go on.

        The attempt stays open, since its build may still be running.
        """
        try:
            yield
        except UnreachableError as error:
            if isinstance(error, StoreError) or not pool.settings.can.uses_temporal:
                raise
            self._router.down[pool.name] = error
            log.error("pool out of reach", pool=pool.name, job=self.job_id, why=str(error))
            self._give_up_lease()

    def _give_up_lease(self) -> None:
        self._run.ledger.change(self.job_id, lambda record: transitions.renew(record, None))

    def _free_slot(self) -> None:
        if pool := self._slot_of:
            self._slot_of = None
            pool.free_slot()
            self._run.ledger.news.put(self.job_id)


def _report(record: JobRecord, outcome: Outcome) -> None:
    for warning in outcome.warnings:
        log.warning(warning, job=record.id)
    took = format_duration(outcome.seconds)
    if outcome.state == "staged" and outcome.wheel:
        accepted = record.wheel == outcome.wheel
        event = "staged" if accepted else "ignored a late result"
        memory = {"peak_memory": size(outcome.peak_memory)} if outcome.peak_memory else {}
        log.info(event, job=record.id, wheel=outcome.wheel.filename, took=took, **memory)
    elif record.state == "pending" or outcome.state == "cancelled":
        log.warning(record.reason or outcome.reason, job=record.id, took=took)
    else:
        log.error(outcome.state, job=record.id, why=record.reason or outcome.reason, took=took)
