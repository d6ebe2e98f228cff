"""Claim a job, and put together all that its attempt needs."""

from collections.abc import Iterator
from typing import Literal

from orchestrator.index.catalog import lookup
from orchestrator.model.attempt import Assignment, Need, ServedJobs
from orchestrator.model.base import now
from orchestrator.model.job import Job, Upstream
from orchestrator.model.record import BUILT, Attempt, JobRecord
from orchestrator.night import respin
from orchestrator.night.coordinator import OpenNight
from orchestrator.night.records import leases, retries, transitions
from orchestrator.store import documents, layout


def claim(night: OpenNight, job_id: str, pool: str) -> Assignment | None:
    """Open the job's next attempt. None if somebody else has it, or a need is being rebuilt."""
    record = night.ledger.fetch(job_id)
    needs = _needs(night, job_id) if transitions.is_waiting(record) else None
    if needs is None:
        return None
    attempt, lease = _next_attempt(night, record, pool), leases.lease(night.site.lease)

    def change(stored: JobRecord) -> JobRecord | None:
        # After a new request for a rebuild, the needs and the build number may be others.
        same = stored.rebuilds == record.rebuilds
        return transitions.claim(stored, attempt, lease) if same else None

    record = night.ledger.change(job_id, change, blindly=True)
    claimed = record.open_attempt == attempt and leases.is_mine(record)
    if not claimed:
        return None
    assignment = _assignment(night, record, attempt, needs)
    if served := tuple(_served(night, assignment)):
        documents.write(
            night.store, attempt.staging + layout.SERVED, ServedJobs(assignments=served)
        )
    return assignment


def take_over(night: OpenNight, job_id: str) -> Assignment | None:
    """Make another coordinator's attempt ours. None if its lease holds, or it has ended."""
    lease = leases.lease(night.site.lease)
    record = night.ledger.change(job_id, lambda stored: transitions.take_over(stored, lease))
    if not record.open_attempt or not leases.is_mine(record):
        return None
    return _assignment(night, record, record.open_attempt, _needs(night, job_id) or ())


def _needs(night: OpenNight, job_id: str) -> tuple[Need, ...] | None:
    needs = []
    for need_id in night.graph.all_needs(job_id):
        record, job = night.ledger.fetch(need_id), night.job(need_id)
        if night.as_need(record).state not in BUILT or not record.wheel:
            return None
        needs.append(
            Need(
                recipe=job.recipe,
                project=job.project,
                version=job.version,
                wheel=record.wheel,
                direct=need_id in night.graph.direct_needs(job_id),
            )
        )
    return tuple(needs)


def _served(night: OpenNight, assignment: Assignment) -> Iterator[Assignment]:
    """Those of the served jobs whose needs have wheels."""
    for job in night.graph.tried_for.get(assignment.job.id, ()):
        if (needs := _needs(night, job.id)) is not None:
            # A rebuild changes only the serving job's settings.
            job = (
                job.replace(settings=assignment.job.settings)
                if night.ledger[assignment.job.id].job
                else job
            )
            yield assignment.replace(
                job=job, needs=needs, inherited_upstreams=_inherited(night, job), triage_rules=()
            )


def _inherited(night: OpenNight, job: Job) -> tuple[Upstream, ...]:
    found = {u.project: u for n in night.graph.all_needs(job.id) for u in night.job(n).upstreams}
    own = {upstream.project for upstream in job.upstreams}
    return tuple(upstream for project, upstream in found.items() if project not in own)


def _next_attempt(night: OpenNight, record: JobRecord, pool: str) -> Attempt:
    number = len(record.attempts) + 1
    name = f"{night.trial}-{number}" if night.trial else number
    return Attempt(
        number=number,
        build_number=_build_number(night, record),
        pool=pool,
        staging=layout.staging(night.plan.night, record.id, name),
        claimed=now(),
    )


def _build_number(night: OpenNight, record: JobRecord) -> int:
    """Above every file that the index has had for this job, or may be about to get."""
    job = night.job(record.id)
    staged = [a.build_number for a in record.attempts if a.outcome and a.outcome.wheel]
    is_first = not staged and not record.rebuilds
    if night.trial or job.is_sdist or (is_first and night.is_new_version(job)):
        return 0
    targets = (job.target, *job.covers)
    listed = lookup.next_build_number(night.store, job.project, job.version, targets)
    return max([listed, *(number + 1 for number in staged)])


def _assignment(
    night: OpenNight, record: JobRecord, attempt: Attempt, needs: tuple[Need, ...]
) -> Assignment:
    job = record.job or night.graph.jobs[record.id]
    last = night.last_good(job)
    sdist = night.ledger.fetch(job.sdist_job) if job.sdist_job else None
    return Assignment(
        night=night.plan.night,
        job=job,
        source=respin.source_of(night.store, night.plan, job, record),
        attempt=attempt.number,
        staging=attempt.staging,
        build_number=attempt.build_number,
        needs=needs,
        inherited_upstreams=_inherited(night, job),
        last_size=last.wheel.size if last and last.wheel and not job.is_sdist else None,
        sdist=sdist.wheel if sdist and sdist.state in BUILT else None,
        cores=retries.reduced_cores(record),
        profile=night.profile,
        triage_rules=night.site.triage_rules,
        declared=night.plan.recipes[job.recipe].declared if job.settings.version_files else "",
        compiler_cache=_cache_access(night),
    )


def _cache_access(night: OpenNight) -> Literal["read", "write"] | None:
    if night.site.compiler_cache is None or night.plan.release:
        return None
    return "read" if night.trial else "write"
