"""Give the jobs of an unchanged recipe the wheels of its last night."""

from collections.abc import Callable, Collection, Iterator

from orchestrator.model.attempt import Outcome
from orchestrator.model.job import Job, Source
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import LISTED, JobRecord
from orchestrator.night import respin
from orchestrator.night.records import transitions
from orchestrator.plan.past import Past

#: Given a project and file names, returns those that are listed and not yanked.
StillLive = Callable[[str, Collection[str]], Collection[str]]


def reusable(night: Night, past: Past, still_live: StillLive) -> dict[str, Outcome]:
    """The earlier outcome that each job can take over, if nobody has started it, by job id.

    A job whose wheel is gone is built again.
    """
    plan, records = night.plan, night.records
    offers: dict[str, dict[str, list[Outcome]]] = {}
    for job in plan.jobs:
        record = records.get(job.id)
        if not job.served_by and (record is None or transitions.is_untouched(record)):
            offers.setdefault(job.project, {})[job.id] = list(_earlier(plan, job, past))
    found = {}
    for project, by_job in offers.items():
        names = {made.wheel.filename for offer in by_job.values() for made in offer if made.wheel}
        live = still_live(project, names) if names else ()
        for job_id, offer in by_job.items():
            if made := next((m for m in offer if m.wheel and m.wheel.filename in live), None):
                found[job_id] = made
    return found


def _earlier(plan: Plan, job: Job, past: Past) -> Iterator[Outcome]:
    """The night that built the version counts too: a rebuild there replaces the wheel."""
    recipe = plan.recipes[job.recipe]
    for day in dict.fromkeys((recipe.reused_from, recipe.built_on)) if recipe.reused_from else ():
        night = past.night(day) if day else None
        record = night.record_by_id(job.id) if night else None
        if not night or not record or not _is_from(recipe.source, job, night, record):
            continue
        if record.made and record.state in LISTED:
            yield record.made
        elif record.kept:
            yield record.kept.made


def _is_from(source: Source, job: Job, night: Night, record: JobRecord) -> bool:
    same = night.plan.recipes[job.recipe].source.digest == source.digest
    return same and not respin.left_behind(night.plan, record)
