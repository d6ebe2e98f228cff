"""Give the jobs of an unchanged recipe the wheels of its last night, or their yanks."""

from collections.abc import Callable, Collection, Iterator, Mapping

from packaging.version import Version

from orchestrator.index.catalog.document import File
from orchestrator.model.attempt import Outcome
from orchestrator.model.job import Job, Source
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import LISTED, JobRecord
from orchestrator.night import respin
from orchestrator.night.records import transitions
from orchestrator.plan import changes
from orchestrator.plan.past import Past

#: Given a project and file names, returns those files that are on the pages, yanked ones too.
StillListed = Callable[[str, Collection[str]], Mapping[str, File]]


def reusable(
    night: Night, past: Past, still_listed: StillListed, only: Collection[str] | None = None
) -> dict[str, Outcome]:
    """The earlier outcome that each job can take over, if nobody has started it, by job id.

    A job whose wheel is gone is built again. One whose wheel somebody yanked takes that wheel over,
    and so stays withdrawn: building the same thing again would bring the fault back.
    """
    plan = night.plan
    unchanged: set[str] = set()
    for name in dict.fromkeys(job.recipe for job in plan.jobs):
        if _is_unchanged(plan, name, past, unchanged):
            unchanged.add(name)
    is_nightly = plan.night.is_nightly
    former = {name: past.former_name(plan, name) if is_nightly else None for name in plan.recipes}
    offers: dict[str, list[Outcome]] = {}
    for job in (job for job in plan.jobs if only is None or job.id in only):
        record = night.records.get(job.id)
        untouched = record is None or transitions.is_untouched(record)
        if untouched and not job.served_by and job.recipe in unchanged:
            offers[job.id] = list(_earlier(plan, job, past))
        elif untouched and not job.served_by and (was := former[job.recipe]):
            offers[job.id] = _under_former_name(job, was, past)
    names: dict[str, set[str]] = {}
    for job_id, offer in offers.items():
        names.setdefault(night.jobs[job_id].project, set()).update(map(_filename, offer))
    files = {project: still_listed(project, each) for project, each in names.items() if each}

    found: dict[str, Outcome] = {}
    withheld: set[str] = set()
    for job_id, offer in offers.items():
        job = night.jobs[job_id]
        listed = [
            (m, files[job.project][_filename(m)])
            for m in offer
            if _filename(m) in files[job.project]
        ]
        needs = {night.jobs[need].serving_job for need in job.needs if need in night.jobs}
        live = [m for m, file in listed if file.live and file.name.version == Version(job.version)]
        # Under the scheme `project`, a recipe that is to be built anew still has the old version.
        if live and plan.recipes[job.recipe].built_on != plan.night:
            found[job_id] = live[0]
        elif yanked := [m for m, file in listed if _stays_yanked(file, bool(needs & withheld))]:
            found[job_id] = yanked[0]
            withheld.add(job_id)
    return found


def _filename(made: Outcome) -> str:
    assert made.wheel
    return made.wheel.filename


def _stays_yanked(file: File, need_is_withheld: bool) -> bool:
    yank = file.yanked
    return yank is not None and not yank.replaced_by and (need_is_withheld or not yank.because_of)


def _is_unchanged(plan: Plan, name: str, past: Past, needs: set[str]) -> bool:
    """Also a recipe that has a new version only because its wheels were old, or by `--force`."""
    if plan.recipes[name].reused_from or not plan.night.is_nightly:
        return bool(plan.recipes[name].reused_from)
    last = None if plan.recipes[name].error else past.last_night(name)
    jobs = [job for job in plan.jobs if job.recipe == name]
    return last is not None and changes.difference(name, plan.recipes, jobs, last, needs) is None


def _earlier(plan: Plan, job: Job, past: Past) -> Iterator[Outcome]:
    """The night that built the version counts too: a rebuild there replaces the wheel."""
    recipe, last = plan.recipes[job.recipe], past.last_plan(job.recipe)
    if recipe.reused_from:
        run_ids = [recipe.reused_from, recipe.built_on]
    else:
        run_ids = [last.night, last.recipes[job.recipe].built_on] if last else []
    for run_id in dict.fromkeys(run_ids):
        night = past.night(run_id)
        record = night.record_by_id(job.id) if night else None
        if not night or not record or not _is_from(recipe.source, job, night, record):
            continue
        if record.made and record.state in LISTED:
            yield record.made
        elif record.kept:
            yield record.kept.made
        elif record.damaged:
            yield from past.staged(night.plan.night, job.id)


def _under_former_name(job: Job, name: str, past: Past) -> list[Outcome]:
    """A renamed recipe gets a new version, but not past a yank."""
    night, job_id = past.last_night(name), f"{name}/{job.target_name}"
    if not night or job_id not in night.jobs or night.jobs[job_id].settings != job.settings:
        return []
    made = night.record(night.jobs[job_id]).made
    return [made] if made else []


def _is_from(source: Source, job: Job, night: Night, record: JobRecord) -> bool:
    same = night.plan.recipes[job.recipe].source.digest == source.digest
    return same and not respin.left_behind(night.plan, record)
