"""One attempt, from its claim to its recorded outcome."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from orchestrator.errors import UnreachableError
from orchestrator.model.attempt import Assignment, Outcome
from orchestrator.model.base import format_duration, now
from orchestrator.model.record import JobRecord
from orchestrator.night.records import leases, retries, transitions
from orchestrator.night.records.build_logs import DEVICE_TESTS
from orchestrator.night.scheduling.assignments import Assigner
from orchestrator.night.scheduling.routing import Router
from orchestrator.pools.base import Pool, Stop
from orchestrator.store import documents, layout
from orchestrator.text.logs import log


@dataclass
class Underway:
    """An attempt in one of our threads. `number` is set once the claim is ours."""

    job_id: str
    pool: Pool
    stop: Stop
    free_slot: Callable[[], None]
    number: int | None = None


class Attempts:
    def __init__(self, assigner: Assigner, router: Router) -> None:
        self._assigner, self._router = assigner, router
        self._ledger, self._site = assigner.ledger, assigner.site
        self._spending = threading.Lock()

    def begin(self, work: Underway) -> None:
        assignment = self._assigner.claim(work.job_id, work.pool.name)
        if assignment:
            work.number = assignment.attempt
            log.info("building", job=work.job_id, attempt=work.number, pool=work.pool.name)
            with self._outlasting(work.pool, work):
                self._conclude(work, assignment, work.pool.run(assignment, work.stop))

    def adopt(self, work: Underway) -> None:
        """Take up an attempt whose coordinator is gone: its outcome, or its live build."""
        lease = leases.lease(self._site.lease)
        record = self._ledger.change(work.job_id, lambda r: transitions.take_over(r, lease))
        if not record.open_attempt or not leases.is_mine(record):
            return
        assignment = self._assigner.resume(record)
        work.number = assignment.attempt
        log.info("taking over", job=work.job_id, attempt=work.number)
        with self._outlasting(work.pool, work):
            outcome = self._existing(work.pool, assignment, work.stop)
            lost = _cancelled("its coordinator stopped during the build")
            self._conclude(work, assignment, outcome or lost)

    def renew(self, job_id: str) -> None:
        lease = leases.lease(self._site.lease)
        self._ledger.change(job_id, lambda record: transitions.renew(record, lease))

    @contextmanager
    def _outlasting(self, pool: Pool, work: Underway) -> Iterator[None]:
        """An engine that does not answer costs only its own pool. Its build may yet be running."""
        try:
            yield
        except UnreachableError as error:
            if not pool.detaches:
                raise
            self._router.down[pool.name] = error
            log.error("pool out of reach", pool=pool.name, job=work.job_id, why=str(error))
            self._ledger.change(work.job_id, lambda record: transitions.renew(record, None))

    def _existing(self, pool: Pool, assignment: Assignment, stop: Stop) -> Outcome | None:
        key = assignment.staging + layout.OUTCOME
        return (
            documents.read(self._assigner.store, key, Outcome)
            or pool.attach(assignment.staging, stop)
            or documents.read(self._assigner.store, key, Outcome)
        )

    def _conclude(self, work: Underway, assignment: Assignment, outcome: Outcome) -> None:
        work.free_slot()
        if outcome.state == "staged" and (pool := self._device_pool(assignment)):
            with self._outlasting(pool, work):
                self._record_or_leave(
                    work, assignment, self._test_on_device(pool, work, assignment, outcome), True
                )
        else:
            self._record_or_leave(work, assignment, outcome, work.pool.detaches)

    def _record_or_leave(
        self, work: Underway, assignment: Assignment, outcome: Outcome, lasts: bool
    ) -> None:
        """If we were told to stop, what `lasts` is left for the next owner to take up."""
        if outcome.state != "cancelled" or not work.stop.event.is_set():
            self._record(assignment, outcome)
        elif lasts or work.stop.cancelled:
            self._ledger.change(work.job_id, lambda record: transitions.renew(record, None))
        else:
            self._record(assignment, _cancelled("the run was interrupted", outcome.started))

    def _device_pool(self, assignment: Assignment) -> Pool | None:
        test = assignment.job.settings.test
        wanted = test.device_command and assignment.job.is_for_device
        return self._router.named(test.device_pool) if wanted else None

    def _test_on_device(
        self, pool: Pool, work: Underway, build: Assignment, built: Outcome
    ) -> Outcome:
        changes = {"staging": build.staging + DEVICE_TESTS, "device_test": built.wheel}
        assignment, slots = build.replace(**changes), self._router.slots(pool)
        while not slots.acquire(timeout=0.2):
            if work.stop.event.is_set():
                return _cancelled("the run was interrupted")
        try:
            log.info("testing on a device", job=work.job_id, pool=pool.name)
            tested = self._existing(pool, assignment, work.stop)
            if not tested or (tested.state == "cancelled" and not work.stop.event.is_set()):
                tested = pool.run(assignment, work.stop)
        finally:
            slots.release()
            self._ledger.news.put(work.job_id)
        return _with_device_tests(built, tested)

    def _record(self, assignment: Assignment, outcome: Outcome) -> None:
        job, settings = assignment.job, self._site.retries

        def finish(record: JobRecord) -> JobRecord | None:
            retry = retries.deserves_retry(job, record, outcome, settings)
            if retry and retries.spent(self._ledger.records().values()) >= settings.budget:
                spent = f"{outcome.reason} (not retried: the night's retry budget is spent)"
                return transitions.finish(
                    record, assignment.attempt, outcome.replace(reason=spent), False
                )
            return transitions.finish(record, assignment.attempt, outcome, retry)

        if outcome.state == "failed":
            with self._spending:
                record = self._ledger.change(job.id, finish)
        else:
            record = self._ledger.change(job.id, finish)
        _report(record, outcome)


def _with_device_tests(built: Outcome, tested: Outcome) -> Outcome:
    changes: dict[str, object] = {
        "device_tests": tested.device_tests or "not run",
        "steps": built.steps | {"device-test": tested.seconds},
    }
    if tested.state != "staged":
        reason = f"device tests: {tested.reason}"
        changes |= {"state": tested.state, "reason": reason, "diagnosis": tested.diagnosis}
        changes["wheel"] = None
    return built.replace(**changes)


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
