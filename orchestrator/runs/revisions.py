"""Carry a plan's revisions out: the job records follow them, and each respin gets its verdict.

The plan is written first and the records after it, so any coordinator can finish the work.
"""

import uuid
from collections.abc import Callable, Iterator
from functools import partial

from orchestrator.model.base import now
from orchestrator.model.job import Job, Obstacle
from orchestrator.model.plan import Plan, Refusal, Revision
from orchestrator.model.record import BROKEN, Action
from orchestrator.runs.coordinator import OpenRun
from orchestrator.runs.records import transitions
from orchestrator.store import layout, runs
from orchestrator.system.environment import who
from orchestrator.text.logs import log


def new(reason: str) -> Revision:
    """An empty revision that this user asks for now."""
    return Revision(id=uuid.uuid4().hex[:12], request=Action(by=who(), at=now(), reason=reason))


def add(run: OpenRun, work_out: Callable[[], Revision]) -> None:
    """Add a revision to the stored plan, and let the records follow.

    `work_out` goes by `run.plan`, and is called again if another writer comes first.
    """
    tried: list[Revision] = []

    def revised(stored: Plan | None) -> Plan | None:
        if not stored or any(stored.revision(each.id) for each in tried):
            return None
        run.plan = stored
        tried.append(work_out())
        return None if tried[-1].is_empty else with_revision(stored, tried[-1])

    runs.update_plan(run.store, run.plan.night, revised)
    run.catch_up()
    follow(run)


def with_revision(plan: Plan, revision: Revision) -> Plan:
    """The plan with a revision. A respin replaces any open one of some of the same jobs."""
    for other in plan.open_respins if revision.sources else ():
        if not set(other.asks).isdisjoint(revision.asks):
            plan = plan.revised(_verdict(other, revision.request, Refusal(kind="replaced")))
    return plan.revised(revision)


def follow(run: OpenRun) -> None:
    """Bring the records in line with the plan's revisions.

    Needs come first, so that a run under way cannot build a dependent against an old wheel.
    """
    plan, ledger = run.plan, run.ledger
    asked = {job_id for revision in plan.revisions for job_id in revision.asks}
    for job in run.view().plan.jobs:
        record = ledger[job.id]
        if job.id in asked and not record.damaged and transitions.follow(record, plan):
            ledger.change(job.id, partial(transitions.follow, plan=plan))


def decide(run: OpenRun) -> None:
    """Switch to each open respin or refuse it, if its jobs have got far enough."""
    if not any(record.held_back for record in run.ledger.records().values()):
        return
    run.catch_up()
    for respin in run.plan.open_respins:
        _judge(run, respin)
    follow(run)


def _judge(run: OpenRun, respin: Revision) -> None:
    """Store a respin's verdict, once it is clear from its required jobs, or all if none is."""
    jobs = [run.job(job_id) for job_id in respin.asks if job_id in run.graph.jobs]
    records = [run.ledger[job.id] for job in jobs]
    was = {record.id: asked.was for record in records if (asked := record.rebuild_for(respin.id))}
    if len(was) < len(records):
        return  # some records have yet to follow the respin
    required = {job.serving_job for job in run.plan.jobs if job.required}
    records = [record for record in records if record.id in required] or records
    broken = [record for record in records if record.state in BROKEN]
    # A target that had no wheel before loses nothing by failing again.
    worse = [record for record in broken if was[record.id] not in BROKEN]
    if not worse and not all(record.state in BROKEN | {"staged"} for record in records):
        return

    (recipe, source), *_ = respin.sources.items()
    ref, commit = source.followed.ref, source.followed.commit
    named = f"'{ref}'" if ref else (commit or "the fresh source")[:16]
    refusal = None
    if failed := worse or (broken if broken == records else []):
        detail = f"{failed[0].id} got no wheel: {failed[0].reason or failed[0].state}"
        refusal = Refusal(kind="failed", source=named, detail=detail)
    elif change := next(_metadata_changes(run, [job for job in jobs if not job.is_sdist]), None):
        refusal = Refusal(kind="metadata", source=named, detail=change.rstrip("."))
    runs.update_plan(run.store, run.plan.night, partial(_decided, respin, refusal))
    if refusal:
        log.error("respin refused", recipe=recipe, why=str(refusal))
    else:
        log.info("respin accepted", recipe=recipe, source=named)
    run.catch_up()


def _metadata_changes(run: OpenRun, jobs: list[Job]) -> Iterator[str]:
    """How the new wheels' dependencies differ from the listed ones', which lock files rely on."""
    from orchestrator.verify.consistency import compare_metadata

    for job in jobs:
        # The job's own earlier wheel, or else another of the same version.
        alike = (j for j in jobs if (j.recipe, j.version) == (job.recipe, job.version))
        earlier = (run.ledger[other.id].listed for other in (job, *alike))
        old, new = next((made.wheel for made in earlier if made), None), run.ledger[job.id].wheel
        if not new or not old:
            continue
        staged = run.store.get(f"{new.key}.metadata")
        listed = run.store.get(f"{layout.file(old.sha256, old.filename)}.metadata")
        if staged and listed:
            for finding in compare_metadata(staged.data, {old.filename: listed.data}):
                yield f"the dependency metadata of {job.id} changes: {finding.message}"


def _verdict(respin: Revision, request: Action, refusal: Refusal | None) -> Revision:
    return Revision(id=f"{respin.id}-verdict", request=request, decides=respin.id, refusal=refusal)


def _decided(respin: Revision, refusal: Refusal | None, plan: Plan | None) -> Plan | None:
    if not plan or plan.verdict_on(respin.id):
        return None
    verdict = _verdict(respin, Action(by=who(), at=now()), refusal)
    if refusal:
        return plan.revised(_unplanning(plan, respin, verdict))
    switched = {
        name: plan.recipes[name].replace(source=source, commits=(), asked=False)
        for name, source in respin.sources.items()
    }
    return plan.revised(verdict.replace(recipes=switched))


def _unplanning(plan: Plan, respin: Revision, verdict: Revision) -> Revision:
    """The verdict, which also unplans each recipe that was planned only from a refused commit.

    The other recipes of its repository stay at the run's commit, and all must share one.
    """
    refused = [each for each in plan.revisions if each == respin or plan.refusal_of(each.id)]
    commits = {source.followed.commit for each in refused for source in each.sources.values()}
    planned = {name: plan.recipes[name] for name in respin.sources if not plan.recipes[name].error}
    strays = {name for name, recipe in planned.items() if recipe.source.followed.commit in commits}
    if strays == planned.keys():
        return verdict
    why = Obstacle(kind="unplanned", detail=str(verdict.refusal))
    return verdict.replace(
        recipes={name: planned[name].replace(error=why.detail) for name in sorted(strays)},
        jobs=tuple(job.replace(blocked=why) for job in plan.jobs if job.recipe in strays),
    )
