"""A night at one moment: its plan joined with its job records."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from orchestrator.model.job import Job
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord


@dataclass(frozen=True)
class Night:
    """A plan and the records of its jobs.

    `records` holds those that are stored, by job id.
    """

    plan: Plan
    records: Mapping[str, JobRecord]

    def record(self, job: Job) -> JobRecord:
        """The job's record, or that of the abi3 or pure job that serves it."""
        job_id = job.serving_job
        return self.records.get(job_id) or JobRecord(id=job_id, night=self.plan.night)

    def record_by_id(self, job_id: str) -> JobRecord | None:
        """Like `record`; None for a job that the plan lacks."""
        return self.record(self.jobs[job_id]) if job_id in self.jobs else None

    @cached_property
    def jobs(self) -> dict[str, Job]:
        """As planned, by id."""
        return {job.id: job for job in self.plan.jobs}

    def __iter__(self) -> Iterator[tuple[Job, JobRecord]]:
        """Each job, with the settings of its last rebuild, and its record."""
        for job in self.plan.jobs:
            record = self.record(job)
            yield (job if job.served_by else record.job or job), record
