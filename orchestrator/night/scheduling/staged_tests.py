"""Which tests a night has for a staged wheel, and where and with what each is run."""

from orchestrator.model.attempt import Assignment, Outcome, ServedJobs
from orchestrator.model.further_tests import StagedTest, staged_tests
from orchestrator.model.job import Job
from orchestrator.model.site import pool_name
from orchestrator.night.coordinator import OpenNight
from orchestrator.store import documents, layout


def tests_of(night: OpenNight, job: Job) -> list[StagedTest]:
    """The tests of the job's wheel. Device tests whose pool has left the site file are not run."""
    shared = job.settings.build.kind != "native"
    served = [j for j in night.graph.jobs.values() if j.served_by == job.id] if shared else []
    return [t for t in staged_tests(job, served) if t.also or t.pool in night.coordinator.pools]


def pool_for(night: OpenNight, test: StagedTest, built_as: Job, built_on: str) -> str:
    """The test's own pool, else the build's, unless it is run as a job of another platform."""
    elsewhere = test.job.target.platform != built_as.target.platform
    selecting = pool_name(night.coordinator.pools, test.job.id) if elsewhere else None
    return test.pool or selecting or built_on


def assignment_for(
    night: OpenNight, test: StagedTest, build: Assignment, built: Outcome
) -> Assignment | None:
    """None if the test is run as a served job whose own needs were not there for the build."""
    if not test.job.served_by or not test.job.needs:
        return test.assignment(build, built)
    served = documents.read(night.store, build.staging + layout.SERVED, ServedJobs) or ServedJobs()
    own = next((each for each in served.assignments if each.job.id == test.job.id), None)
    return own and test.assignment(own.replace(triage_rules=build.triage_rules), built)
