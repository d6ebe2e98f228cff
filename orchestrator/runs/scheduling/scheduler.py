"""Start each job when its needs are staged and its pool has a slot, until all have ended."""

import math
import queue
import time
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Literal

from orchestrator.errors import DiscardedError, FormatError, NightwheelError
from orchestrator.model.base import now
from orchestrator.model.record import BUILT, JobRecord
from orchestrator.model.site import pool_name
from orchestrator.runs import revisions
from orchestrator.runs.coordinator import OpenRun, Scope
from orchestrator.runs.records import leases, transitions
from orchestrator.runs.scheduling.assignments import tests_of
from orchestrator.runs.scheduling.attempts import Underway
from orchestrator.runs.scheduling.backlog import Backlog, Precedence
from orchestrator.runs.scheduling.next_step import (
    LeaseState,
    PoolState,
    SetAside,
    Situation,
    Step,
    next_step,
)
from orchestrator.runs.scheduling.repeating import LONGEST_TRY, PAUSE, Periodic
from orchestrator.runs.scheduling.routing import Router
from orchestrator.store.base import StoreError, in_parallel
from orchestrator.system.threads import in_background
from orchestrator.text.logs import log

_TICK = 0.25
#: Seconds. Records are polled after a tenth of the time since another process last wrote one.
_SHORTEST_POLL, _LONGEST_POLL = 1.0, 5.0
#: Seconds between readings of the plan, unless a record shows that it has changed.
_PLAN_POLL = 20
#: Each reading lists every record, so a large run is read less often, but as often as its plan.
_LISTED_PER_SECOND = 25
_TIME_TO_STOP = 90
#: Enough to renew 2,000 leases in a tenth of their time, at 100 ms a request.
_RENEWALS_AT_ONCE = 48


def schedule(run: OpenRun, scope: Scope) -> None:
    """Return once each of the jobs is staged or has ended otherwise."""
    unbuilt = [job_id for job_id in run.jobs_in(scope) if run.ledger[job_id].state not in BUILT]
    if unbuilt:
        router = Router(run.coordinator.pools, run.store, unbuilt)
        with run.coordinator.progress(run.view), closing(router):
            _Scheduler(run, scope, router).run()


class _Scheduler:
    """Carries out each job's `next_step` as records and plan change. Only attempts get threads.

    A job whose step meets a failing store rests and is tried again. Its attempt is then taken
    over like anybody's, so whatever it had finished is found in the store or on this machine.
    """

    def __init__(self, run: OpenRun, scope: Scope, router: Router) -> None:
        self._run, self._scope, self._router, self._ledger = run, scope, router, run.ledger
        self._plan, self._plan_read = run.plan, time.monotonic()
        self._backlog = Backlog(run, run.jobs_in(scope))
        self._underway: dict[str, tuple[Underway, Future[None]]] = {}
        self._ended: queue.SimpleQueue[tuple[str, BaseException | None]] = queue.SimpleQueue()
        #: Jobs that met a failing store, and until when each rests before its next try.
        self._troubled: set[str] = set()
        self._resting: dict[str, float] = {}
        #: Jobs that met a damaged document, and are left alone.
        self._given_up: set[str] = set()
        self._error: BaseException | None = None
        self._started, self._next_tick = now(), 0.0
        self._claim_deadlines: dict[object, float] = {}
        self._first_expiry: dict[str, datetime] = {}
        gives_way = run.plan.night.purpose.gives_way
        self._precedence = Precedence(run.store, run.coordinator.pools) if gives_way else None

    def run(self) -> None:
        with (
            Periodic("renew the claims", self._renew, self._run.site.lease / 4, punctual=True),
            Periodic("read the job records", self._watch, self._poll),
        ):
            try:
                self._loop()
            finally:
                self._stop_all()
        for error in filter(None, (self._error, *self._router.down.values())):
            raise error

    def _loop(self) -> None:
        outage, changed = self._run.outage, list(self._backlog.unfinished)
        while True:
            self._advance(changed)
            if isinstance(self._error, DiscardedError):
                return
            unfinished = self._backlog.unfinished or self._plan is not self._run.plan
            if not self._underway and (self._error or not (unfinished or self._resting)):
                if self._error or self._ledger.news.empty():
                    return
            elif outage.is_too_long and not any(map(self._is_at_work, self._underway)):
                self._error = self._error or outage.error
            changed = self._news()

    def _poll(self) -> float:
        if self._run.outage.is_on:
            return _SHORTEST_POLL
        quiet = time.monotonic() - self._ledger.disturbed
        listing = min(_PLAN_POLL, len(self._ledger.records()) / _LISTED_PER_SECOND)
        return max(_SHORTEST_POLL, min(_LONGEST_POLL, quiet / 10), listing)

    def _watch(self) -> None:
        try:
            self._ledger.refresh(among={*self._backlog.unfinished, *self._underway})
            # A revision that only drops jobs changes no record, and nor does a discard.
            if time.monotonic() - self._plan_read >= _PLAN_POLL:
                self._plan_read = time.monotonic()
                self._run.catch_up()
        except DiscardedError as error:
            self._error = error
            return
        except StoreError as error:
            self._run.outage.note(error)
            return
        if not any(job_id in self._backlog.unfinished for job_id in list(self._troubled)):
            self._run.outage.end()

    def _is_at_work(self, job_id: str) -> bool:
        """Whether the attempt may be building, and is not merely one more try at the store."""
        attempt = self._underway[job_id][0]
        lasting = time.monotonic() - attempt.started > LONGEST_TRY
        return job_id not in self._troubled or (attempt.has_claim and lasting)

    def _news(self) -> list[str]:
        """Wait up to a tick, and return the jobs whose record has changed or whose time is up."""
        changed = []
        with suppress(queue.Empty):
            changed.append(self._ledger.news.get(timeout=_TICK))
            while True:
                changed.append(self._ledger.news.get_nowait())
        if time.monotonic() >= self._next_tick:
            self._next_tick = time.monotonic() + _TICK
            changed += self._backlog.timed
            changed += (job for job, until in self._resting.items() if until <= time.monotonic())
        return changed

    def _take_up_revisions(self) -> list[str]:
        """Go by the plan that was last read. Returns the jobs to consider again."""
        self._plan = self._run.plan
        job_ids = self._run.jobs_in(self._scope)
        if self._ledger.only is not None:
            self._ledger.only = {*self._ledger.only, *job_ids}
        self._backlog = Backlog(self._run, job_ids)
        for job_id in self._given_up:
            self._backlog.enter(job_id, "leave", None)
        for job_id in self._underway.keys() - self._run.graph.jobs.keys():
            self._underway[job_id][0].stop.cancel()
        return job_ids

    def _advance(self, changed: list[str]) -> None:
        if self._plan is not self._run.plan:
            changed += self._take_up_revisions()
        while not self._ended.empty():
            job_id, error = self._ended.get()
            del self._underway[job_id]
            changed += self._after_error(job_id, error) if error else [job_id]
        for job_id in self._underway.keys() & changed:
            self._underway[job_id][0].obey_record()
        # A job that ends may decide its dependents even though no record changes.
        waiting = list(reversed(dict.fromkeys(changed)))
        while waiting and not self._error:
            job_id = waiting.pop()
            try:
                waiting += self._consider(job_id)
            except StoreError as error:
                # Each of the others would fail as slowly.
                for each in (*waiting, job_id):
                    self._after_error(each, error)
                break
            except Exception as error:
                waiting += self._after_error(job_id, error)
        for name in list(self._backlog.queues) if not self._error else ():
            self._fill(name)

    def _consider(self, job_id: str) -> list[str]:
        """Take the job's next step. Returns the jobs that this may affect."""
        if self._resting.get(job_id, 0) > time.monotonic():
            return []
        record = self._ledger[job_id]
        if self._scope.publish and record.held_back and record.state not in ("pending", "running"):
            revisions.decide(self._run)
        self._run.catch_up_with(record)
        if self._plan is not self._run.plan:
            return [*reversed(self._take_up_revisions()), job_id]
        followers = []
        if (
            job_id in self._backlog
            and job_id not in self._underway
            and job_id not in self._given_up
        ):
            self._take_step(self._ledger[job_id])
            followers = self._followers(job_id)
        self._resting.pop(job_id, None)
        return followers

    def _followers(self, job_id: str) -> list[str]:
        graph = self._run.graph
        awaiting = () if job_id in self._backlog.unfinished else graph.awaited_by[job_id]
        return [*dict.fromkeys([*graph.dependents[job_id], *awaiting])]

    def _after_error(self, job_id: str, error: BaseException) -> list[str]:
        """Rest the job, give it up, or end the run. Returns the jobs that this may affect."""
        if isinstance(error, Exception) and job_id not in self._run.graph.jobs:
            return []  # a revision has dropped it meanwhile
        if isinstance(error, StoreError) and error.passing:
            self._run.outage.note(error)
            self._troubled.add(job_id)
            self._resting[job_id] = time.monotonic() + PAUSE
        elif isinstance(error, FormatError):
            self._run.note(error)
            self._given_up.add(job_id)
            self._backlog.enter(job_id, "leave", None)
            self._resting.pop(job_id, None)
            return self._followers(job_id)
        else:
            self._error = self._error or error
        return []

    def _take_step(self, record: JobRecord) -> None:
        pool = self._pool_of(record)
        step = self._step(record, pool)
        if isinstance(step, SetAside):
            self._ledger.change(
                record.id, lambda r: transitions.set_aside(r, step.state, step.reason)
            )
            log.error(step.state, job=record.id, why=step.reason)
        elif step == "unblock":
            self._ledger.change(record.id, transitions.unblock)
        elif step == "await claim" and pool:
            self._claim_deadlines.setdefault(_turn(record), time.monotonic() + pool.settings.wait)
        self._backlog.enter(record.id, step, pool.name if pool else None)

    def _step(self, record: JobRecord, pool: PoolState | None) -> Step:
        run, job = self._run, self._run.job(record.id)
        needs = [run.as_need(self._ledger[need]) for need in run.graph.inputs(record.id)]
        situation = Situation(
            now=now(),
            started=self._started,
            retries=run.site.retries,
            build=self._scope.build,
            unfinished=frozenset(n.id for n in needs if n.id in self._backlog.unfinished),
            awaiting=any(need in self._backlog.unfinished for need in run.graph.awaits(record.id)),
            requested=record.id in self._scope.requested,
            lease=self._lease_of(record),
            testers=self._testers_of(record),
        )
        step = next_step(job, record, needs, pool, situation)
        # Asking a pool may mean connecting to it, so only a job that would start asks.
        if step == "start" and pool and (refusal := self._router.refusal(pool.name, job)):
            return next_step(job, record, needs, replace(pool, refusal=refusal), situation)
        return step

    def _testers_of(self, record: JobRecord) -> Literal["look again", "leave"] | None:
        coordinator = self._run.coordinator
        if not record.awaits or not all(map(coordinator.leaves_to_ci, record.awaits)):
            return None
        if coordinator.stands_in:
            return "leave"
        return "look again" if self._is_patient(record) else None

    def _is_patient(self, record: JobRecord) -> bool:
        """Whether there is time for the tests of external pools, within the longest `wait`."""
        if not self._scope.build or self._run.trial:
            return False
        if not record.awaits or self._run.coordinator.stands_in:
            return True
        longest = max(self._router.settings(name).wait for name in record.awaits)
        moment = time.monotonic()
        return moment < self._claim_deadlines.setdefault(_turn(record), moment + longest)

    def _pool_of(self, record: JobRecord) -> PoolState | None:
        router = self._router
        if attempt := record.open_attempt:
            tests = tests_of(self._run, self._run.job(record.id)) if router.down else []
            involved = (attempt.pool, *(test.pool for test in tests if test.required))
            fault = next((str(router.down[name]) for name in involved if name in router.down), None)
            return PoolState(
                name=attempt.pool, settings=router.settings(attempt.pool), refusal=fault
            )
        job = self._run.job(record.id)
        if name := pool_name(self._run.coordinator.pools, job.id, job.target_id):
            late = time.monotonic() >= self._claim_deadlines.get(_turn(record), math.inf)
            return PoolState(name=name, settings=router.settings(name), waited_out=late)
        return None

    def _lease_of(self, record: JobRecord) -> LeaseState:
        # A job of ours that has no thread was interrupted by the store.
        if record.state != "running" or not record.lease or leases.is_mine(record):
            return "lapsed"
        lease, alive = record.lease, leases.is_alive(record.lease.owner)
        if not leases.is_held(record):
            # While the store was away its owner could not renew it, and it gets the time to.
            lately = time.monotonic() - self._run.outage.last < self._run.site.lease
            return "doubtful" if lately and alive is not False else "lapsed"
        renewed = self._first_expiry.setdefault(record.id, lease.expires) != lease.expires
        return "held" if renewed or alive else "doubtful"

    def _fill(self, name: str) -> None:
        """Start the pool's queued jobs, for as long as it has slots."""
        pool, gives_way = self._router.pool(name), self._backlog.queues[name] and self._precedence
        sparing = gives_way.claimed(name) if gives_way else 0
        while pool.take_slot(sparing=sparing):
            if not (job_id := self._backlog.take(name)):
                pool.free_slot()
                return
            if name in self._router.down:
                pool.free_slot()
                self._ledger.news.put(job_id)
                continue
            patient = self._is_patient(self._ledger[job_id])
            attempt = Underway(self._run, self._router, job_id, pool, patient=patient)
            self._underway[job_id] = attempt, in_background(partial(self._carry_out, attempt))

    def _carry_out(self, attempt: Underway) -> None:
        try:
            attempt.carry_out()
            if self._ledger[attempt.job_id].state not in ("pending", "running"):
                self._run.outage.end()
            self._ended.put((attempt.job_id, None))
        except BaseException as error:
            self._ended.put((attempt.job_id, error))
        self._ledger.news.put(attempt.job_id)

    def _renew(self) -> None:
        def renew(attempt: Underway) -> NightwheelError | None:
            try:
                attempt.renew()
            except NightwheelError as error:
                return error
            return None

        attempts = [attempt for attempt, _ in list(self._underway.values())]
        for error in filter(None, in_parallel(renew, attempts, _RENEWALS_AT_ONCE)):
            raise error

    def _stop_all(self) -> None:
        is_discarded = isinstance(self._error, DiscardedError)
        for attempt, _ in self._underway.values():
            (attempt.stop.cancel if is_discarded else attempt.stop.leave)()
        wait([ended for _, ended in self._underway.values()], _TIME_TO_STOP)


def _turn(record: JobRecord) -> object:
    """The key of a claim's deadline. Each attempt and each rebuild gets the whole wait again."""
    return record.id, len(record.attempts), len(record.rebuilds), record.awaits
