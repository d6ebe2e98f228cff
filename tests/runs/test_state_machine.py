"""A job's record under any order of events, and the step that follows from it."""

from datetime import date, timedelta

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from orchestrator.model.attempt import Outcome, Wheel
from orchestrator.model.base import now
from orchestrator.model.job import Job, Source
from orchestrator.model.plan import Plan, Refusal, Revision
from orchestrator.model.record import BROKEN, BUILT, LISTED, Action, Attempt, JobRecord, Rebuild
from orchestrator.model.run_id import RunId
from orchestrator.model.settings import Settings
from orchestrator.model.site import PoolSettings, RetrySettings
from orchestrator.model.target import Target
from orchestrator.runs.records import leases, transitions
from orchestrator.runs.scheduling.next_step import PoolState, SetAside, Situation, next_step
from orchestrator.store import documents

NIGHT = RunId(date(2026, 3, 1))
JOB = Job(
    recipe="core",
    target=Target.parse("cp313-win_amd64"),
    project="core",
    version="1.0",
    settings=Settings(),
)
SOURCE = Source(kind="git", origin="core", digest="1", snapshot="1.tar.gz", ref="fix")
LOCAL = PoolState(name="local", settings=PoolSettings())
HOSTED = PoolState(name="ci", settings=PoolSettings(engine="external", wait=60))


def outcome(state, name=None):
    wheel = Wheel(filename=name, sha256=name, size=1, key=name) if name else None
    return Outcome(state=state, reason="why", started=now(), finished=now(), wheel=wheel)


def step(record, needs=(), pool=LOCAL, job=JOB, **facts):
    situation = Situation(now=now(), started=now(), retries=RetrySettings(), **facts)
    return next_step(job, record, needs, pool, situation)


class OneJob(RuleBasedStateMachine):
    """`listed` is the wheel that the index has, and `judged` the attempts that may be listed."""

    def __init__(self):
        super().__init__()
        self.record = JobRecord(id=JOB.id, night=NIGHT)
        self.plan = Plan(night=NIGHT, frozen_at=now(), jobs=[JOB])
        self.listed, self.judged, self.respin, self.requests = None, [], None, 0

    def apply(self, transition, *arguments):
        """A write may be repeated on its own result, and must then change nothing more."""
        before, after = self.record, transition(self.record, *arguments)
        if after is None:
            return False
        assert transition(after, *arguments) in (None, after)
        for old, new in zip(before.attempts, after.attempts, strict=False):
            assert old.outcome is None or old == new
        assert len(after.attempts) >= len(before.attempts)
        self.record = after
        return True

    def action(self):
        self.requests += 1
        return Action(by=f"person {self.requests}", at=now())

    def revise(self, **fields):
        request = self.action()
        revision = Revision(id=request.by, request=request, **fields)
        self.plan = self.plan.revised(revision)
        assert self.apply(transitions.follow, self.plan)
        return revision

    @rule()
    def claim(self):
        number, may = len(self.record.attempts) + 1, step(self.record) in ("start", "unblock")
        attempt = Attempt(number=number, build_number=0, pool="local", staging="", claimed=now())
        assert self.apply(transitions.claim, attempt, leases.lease(60)) == may

    @precondition(lambda self: self.record.attempts)
    @rule(
        state=st.sampled_from(["staged", "staged", "failed", "rejected", "cancelled"]),
        retry=st.booleans(),
        late=st.sampled_from([0, 0, 0, 1]),
    )
    def finish(self, state, retry, late):
        number = len(self.record.attempts) - late
        made = outcome(state, f"{number}.whl" if state == "staged" else None)
        current = self.record.open_attempt and leases.is_mine(self.record) and not late
        assert self.apply(transitions.finish, number, made, retry) == bool(current)
        if current and made.wheel:
            self.judged.append(made.wheel)

    @precondition(lambda self: self.record.state == "running")
    @rule()
    def leave_and_take_over(self):
        theirs = leases.lease(60).replace(owner=leases.me().replace(machine="elsewhere"))
        assert transitions.take_over(self.record.replace(lease=theirs), leases.lease(60)) is None
        assert self.apply(transitions.renew, None)
        assert step(self.record) == "take over"
        assert self.apply(transitions.take_over, leases.lease(60))

    @precondition(lambda self: self.record.state == "staged" and not self.record.held_back)
    @rule(answer=st.sampled_from(["listed", "listed", "rejected", "pending"]))
    def publish(self, answer):
        wheel = self.record.wheel
        if answer == "listed":
            assert self.apply(transitions.publish, wheel, ())
            self.listed = wheel
        else:
            assert self.apply(transitions.refuse, wheel, answer, "why")

    @rule()
    def reuse(self):
        made = outcome("staged", "earlier.whl")
        if self.apply(transitions.reuse, made):
            assert self.listed is None
            self.listed = made.wheel
            self.judged.append(made.wheel)

    @rule(state=st.sampled_from(["blocked", "unroutable"]))
    def set_aside(self, state):
        self.apply(transitions.set_aside, state, "why")

    @rule()
    def unblock(self):
        self.apply(transitions.unblock)

    @rule()
    def cancel(self):
        self.apply(transitions.cancel, self.action())
        assert self.record.state not in ("pending", "running")

    @rule()
    def rebuild(self):
        self.revise(asks=[JOB.id])
        assert step(self.record) == "start"

    @precondition(lambda self: self.respin is None)
    @rule()
    def begin_respin(self):
        self.respin = self.revise(asks=[JOB.id], sources={"core": SOURCE})
        assert self.record.held_back

    @precondition(lambda self: self.respin)
    @rule(refusal=st.sampled_from([None, Refusal(kind="failed", detail="why")]))
    def decide_respin(self, refusal):
        self.revise(decides=self.respin.id, refusal=refusal)
        assert not self.record.held_back
        if refusal and self.listed:
            assert self.record.wheel == self.listed
        self.respin = None

    @invariant()
    def the_listed_wheel_is_never_forgotten(self):
        record = self.record
        assert (record.listed and record.listed.wheel) == self.listed
        if self.listed:
            assert (record.listed_state == "reused") == (self.listed.filename == "earlier.whl")
        if self.listed and record.state in BROKEN:
            assert record.held_back

    @invariant()
    def only_an_accepted_attempt_gives_a_wheel(self):
        assert (self.record.state in BUILT) == (self.record.wheel in self.judged)

    @invariant()
    def exactly_a_running_job_has_an_open_attempt(self):
        assert (self.record.state == "running") == bool(self.record.open_attempt)
        assert all(attempt.outcome for attempt in self.record.attempts[:-1])

    @invariant()
    def what_is_wrong_is_explained(self):
        record = self.record
        assert record.reason or record.state not in BROKEN
        assert not (record.reason if record.state in LISTED else record.failed_rebuild)

    @invariant()
    def it_is_stored_whole(self):
        stored = documents.encode(self.record)
        assert documents.decode("key", stored, JobRecord) == self.record


TestOneJob = OneJob.TestCase
TestOneJob.settings = settings(max_examples=150, stateful_step_count=30)


def record(state="pending", job_id=JOB.id, **more):
    return JobRecord(id=job_id, night=NIGHT, state=state, **more)


@pytest.mark.parametrize(
    ("own", "need", "unfinished", "expected"),
    [
        ("pending", "staged", False, "start"),
        ("pending", "running", True, "wait"),
        ("pending", "running", False, "leave"),
        ("pending", "failed", True, "wait"),
        ("pending", "failed", False, SetAside("blocked", "it needs base, which is failed")),
        ("blocked", "pending", True, "unblock"),
        ("rejected", "published", False, "leave"),
    ],
)
def test_the_needs_decide_first(own, need, unfinished, expected):
    in_hand = frozenset(["base"] * unfinished)
    assert step(record(own), [record(need, "base")], unfinished=in_hand) == expected


def test_hosted_jobs_are_awaited_for_the_pools_wait():
    assert step(record(), pool=HOSTED) == "await claim"
    late = PoolState(name="ci", settings=HOSTED.settings, waited_out=True)
    assert step(record(), pool=late).reason.endswith("built it within 1m")
    assert step(record(), pool=HOSTED, build=False).reason.endswith("built it")


def test_a_refused_rebuild_is_left_to_whoever_asked_for_it():
    refusing = PoolState(name="local", settings=PoolSettings(), refusal="no compiler")
    theirs = record(rebuilds=[Rebuild(by="them", at=now(), after=0, verdict="awaited")])
    assert step(theirs, pool=refusing) == "leave"
    assert step(theirs, pool=refusing, requested=True).state == "unroutable"


def test_two_machines_do_not_answer_each_others_reasons():
    theirs = record("unroutable", reason="theirs", updated=now() + timedelta(seconds=5))
    assert step(theirs, pool=None) == "leave"
    assert step(theirs.replace(updated=now() - timedelta(days=1)), pool=None).state == "unroutable"


@pytest.mark.parametrize(
    ("lease", "build", "expected"),
    [("held", True, "look again"), ("held", False, "leave"), ("doubtful", False, "look again")],
)
def test_a_run_that_builds_nothing_waits_only_for_a_lease_in_doubt(lease, build, expected):
    assert step(record("running"), lease=lease, build=build) == expected
