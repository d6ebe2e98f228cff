"""Claim a job, and put together its attempt's assignment and its wheel's separate tests."""

from collections.abc import Iterator
from typing import Literal

from packaging.version import Version

from orchestrator.index import lookup
from orchestrator.index.catalog import File
from orchestrator.index.coverage import Coverage
from orchestrator.model.attempt import (
    Assignment,
    LastGood,
    Need,
    Outcome,
    SeparateTest,
    Served,
    Wheel,
    separate_tests,
)
from orchestrator.model.base import now
from orchestrator.model.job import Job, Upstream
from orchestrator.model.record import BUILT, Attempt, JobRecord
from orchestrator.runs.coordinator import OpenRun
from orchestrator.runs.records import leases, transitions
from orchestrator.store import layout, runs
from orchestrator.store.attempts import read_assignment


def claim(run: OpenRun, job_id: str, pool: str) -> Assignment | None:
    """Open the job's next attempt. None if somebody else has it, or it must be considered anew.

    That is so if a need is being rebuilt, or if the plan has been revised.
    """
    record = run.ledger.fetch(job_id)
    if run.catch_up_with(record):
        return None
    needs = _needs(run, job_id) if transitions.is_waiting(record) else None
    if needs is None:
        return None
    attempt, lease = _next_attempt(run, record, pool), leases.lease(run.site.lease)

    def change(stored: JobRecord) -> JobRecord | None:
        # After a new request for a rebuild, the needs and the build number may be others.
        same = stored.rebuilds == record.rebuilds
        return transitions.claim(stored, attempt, lease) if same else None

    record = run.ledger.change(job_id, change, blindly=True)
    claimed = record.open_attempt == attempt and leases.is_mine(record)
    return _assignment(run, record, attempt, needs) if claimed else None


def take_over(run: OpenRun, job_id: str) -> Assignment | None:
    """Make another coordinator's attempt ours. None if its lease holds, or it has ended.

    The attempt keeps its stored assignment, unless the job, its source or its needs have changed.
    """
    lease = leases.lease(run.site.lease)
    record = run.ledger.change(job_id, lambda stored: transitions.take_over(stored, lease))
    if not record.open_attempt or not leases.is_mine(record):
        return None
    wanted = as_planned_now(run, record, record.open_attempt)
    given = read_assignment(run.store, wanted.staging)
    return given if given and _as_planned(given) == _as_planned(wanted) else wanted


def as_planned_now(run: OpenRun, record: JobRecord, attempt: Attempt) -> Assignment:
    """An attempt's assignment, by the run's plan and its needs' wheels as they are now."""
    return _assignment(run, record, attempt, _needs(run, record.id) or ())


def _as_planned(assignment: Assignment) -> object:
    """The part of an assignment that is the same whichever machine puts it together."""
    return assignment.job, assignment.source, assignment.needs, assignment.build_number


def _needs(run: OpenRun, job_id: str) -> tuple[Need, ...] | None:
    needs = []
    for need_id in run.graph.all_needs(job_id):
        record, job = run.ledger.fetch(need_id), run.job(need_id)
        if run.as_need(record).state not in BUILT or not record.wheel:
            return None
        needs.append(
            Need(
                recipe=job.recipe,
                project=job.project,
                version=job.version,
                wheel=record.wheel,
                direct=need_id in run.graph.direct_needs(job_id)
                and run.job(job_id).requires_exactly(need_id),
            )
        )
    return tuple(needs)


def _served(run: OpenRun, serving: Job) -> Iterator[Served]:
    """The served jobs of the same platform whose needs have wheels."""
    for job in run.graph.tried_for.get(serving.id, ()):
        if (needs := _needs(run, job.id)) is not None:
            yield Served(job=job, needs=needs, inherited_upstreams=_inherited(run, job))


def _inherited(run: OpenRun, job: Job) -> tuple[Upstream, ...]:
    found = {u.project: u for n in run.graph.all_needs(job.id) for u in run.job(n).upstreams}
    own = {upstream.project for upstream in job.upstreams}
    return tuple(upstream for project, upstream in found.items() if project not in own)


def _next_attempt(run: OpenRun, record: JobRecord, pool: str) -> Attempt:
    number = len(record.attempts) + 1
    name = f"{run.trial}-{number}" if run.trial else number
    return Attempt(
        number=number,
        build_number=_build_number(run, record),
        pool=pool,
        staging=layout.staging(run.plan.night, record.id, name),
        claimed=now(),
    )


def _build_number(run: OpenRun, record: JobRecord) -> int:
    """A build number above that of every wheel of the job's version, listed or only staged."""
    job = run.job(record.id)
    staged = [a.build_number for a in record.attempts if a.outcome and a.outcome.wheel]
    is_first = not staged and not record.rebuilds
    if run.trial or job.is_sdist or (is_first and run.is_new_version(job)):
        return 0
    listed = lookup.free_build_number(run.store, job)
    return max([listed, *(number + 1 for number in staged)])


def _assignment(
    run: OpenRun, record: JobRecord, attempt: Attempt, needs: tuple[Need, ...]
) -> Assignment:
    job = run.job(record.id)
    sdist = run.ledger.fetch(job.sdist_job) if job.sdist_job else None
    return Assignment(
        store=run.store.url,
        night=run.plan.night,
        job=job,
        source=run.plan.source_of(job),
        inputs=run.inputs(job.id),
        attempt=attempt.number,
        staging=attempt.staging,
        build_number=attempt.build_number,
        needs=needs,
        inherited_upstreams=_inherited(run, job),
        served=tuple(_served(run, job)),
        last_good=last_good_wheel(run, job),
        further_last_good={
            name: last for name in job.further_projects if (last := last_good_wheel(run, job, name))
        },
        sdist=sdist.wheel if sdist and sdist.state in BUILT else None,
        cores=transitions.reduced_cores(record),
        profile=run.profile,
        triage_rules=run.site.triage_rules,
        declared=run.plan.recipes[job.recipe].declared if job.settings.version_files else "",
        compiler_cache=_cache_access(run),
        is_trial=bool(run.trial),
    )


def _cache_access(run: OpenRun) -> Literal["read", "write", "own"] | None:
    if not run.plan.night.purpose.uses_caches:
        return None if run.trial else "own"
    if run.site.compiler_cache is None:
        return None
    return "read" if run.trial else "write"


def tests_of(run: OpenRun, job: Job) -> list[SeparateTest]:
    """The separate tests of the job's wheel.

    Device tests whose pool has left the site file are not run.
    """
    shared = job.settings.build.kind != "native"
    served = [j for j in run.graph.jobs.values() if j.served_by == job.id] if shared else []
    pools = run.coordinator.pools
    return [t for t in separate_tests(job, served) if t.step.kind != "device" or t.pool in pools]


def last_good_wheel(run: OpenRun, job: Job, project: str | None = None) -> LastGood | None:
    """The live wheel of the job's target whose version is nearest below the job's, or equal to it.

    If all are above it, as when the project has lowered its version, it is the lowest of them.
    A release may come from an older branch, so it prefers its series' releases, and takes no later.
    The index decides, since it knows of yanks, imports and wheels that outlive their runs.
    """
    if job.is_sdist:
        return None
    target, own = str(job.target), Version(job.public_version)
    files = [
        file
        for file in run.catalog(project or job.project).files
        if (target in file.targets if file.targets else Coverage([file]).serves(target))
        and file.live
        and (file.is_nightly or file.promoted or file.channel == run.plan.channel)
    ]
    files.sort(key=lambda file: (file.release, file.name.build))
    if run.plan.night.purpose.is_final:
        past = [f for f in files if f.release[1] <= own]
        series = (f for f in past if f.release[1].release[:2] == own.release[:2])
        earlier = [f for f in series if not f.release[1].is_prerelease] or past
    else:
        past = [f for f in files if f.release[1] <= own or f.night.day <= run.plan.night.day]
        # Without `.dev`, since a commit run's version lies below those of the nights before it.
        earlier = [f for f in past if f.release[1].release <= own.release]
    if not (file := earlier[-1] if earlier else next(iter(past), None)):
        return None
    made = (m for m in _outcomes(run, job, file) if m and m.wheel and m.wheel.sha256 == file.sha256)
    return LastGood(
        wheel=Wheel(filename=file.filename, sha256=file.sha256, size=file.size, key=file.key),
        outline=next((each.outline for each in made), None),
    )


def _outcomes(run: OpenRun, job: Job, file: File) -> Iterator[Outcome | None]:
    """The outcomes that may have made the file, those that cost no request first."""
    yield run.ledger[job.id].listed
    yield run.last_good(job)
    if file.targets:
        record = runs.read_records(run.store, [layout.record(file.used, job.id)]).get(job.id)
        yield record.listed if record else None
