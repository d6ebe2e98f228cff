"""What a rebuild may change in a frozen night: settings, and what could not be settled then."""

from collections.abc import Collection, Sequence

from orchestrator.config.load import Config
from orchestrator.errors import UsageError
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.settings import Settings
from orchestrator.plan import kinds, pinning, purposes
from orchestrator.plan.edits import Edits
from orchestrator.plan.matrix import Matrix, expand
from orchestrator.plan.past import Past
from orchestrator.plan.planner import Planner
from orchestrator.plan.source_reader import SourceReader
from orchestrator.plan.upstreams import Upstreams
from orchestrator.text.logs import log


def replanned(
    night: Night,
    job_ids: Collection[str],
    config: Config,
    reader: SourceReader,
    past: Past,
    moving: Collection[str] = (),
) -> Plan:
    """The plan with the recipes' edits applied to those of these jobs that have no wheel.

    What could not be planned is planned now. `moving` are recipes that get another source. An edit
    that cannot apply is a warning that says why.
    """
    matrix, plan = expand(config), night.plan
    if not plan.night.is_nightly:
        own = {name for name in plan.recipes if not plan.borrows(name)}
        matrix = purposes.matrix_for(plan, matrix, own)
    names = config.recipes.keys() & {night.jobs[job_id].recipe for job_id in job_ids}
    edits = Edits(night, config, matrix)
    relink = edits.jobs_to_lay_out(
        [
            j
            for j in matrix.with_needs(job_ids)
            if j in night.jobs and not plan.borrows(night.jobs[j].recipe)
        ]
    )
    for name in names:
        if _has_another_kind(night, name, config):
            relink |= {job.id for job in plan.jobs if job.recipe == name}
    reread = {name for name in moving if edits.changes_version(name) and edits.is_free(name)}
    reread = reread if plan.night.is_nightly else set()
    for warning in edits.unapplied(job_ids, relink, moving):
        log.warning(warning)
    waiting = any(plan.recipes[name].error for name in {*names, *moving}) or any(
        pinning.waits(night.jobs[job_id]) for job_id in job_ids
    )
    if not (waiting or relink or reread):
        return plan
    needed = matrix.with_needs([*relink, *job_ids] if waiting else relink)
    cells = {key: cell for key, cell in matrix.cells.items() if key in night.jobs or key in needed}
    planner = Planner(
        config=config,
        matrix=Matrix(cells, edits.dropped(relink)),
        reader=reader,
        past=past,
        relink=frozenset(relink),
        reread=frozenset(reread),
        chosen=frozenset(moving),
        apart=True,
    )
    return planner.extend(plan) if reader.dry_run else planner.freeze()


def with_todays_settings(night: Night, job_ids: Sequence[str], config: Config) -> list[Job]:
    """Frozen jobs with the settings that their recipes have now.

    An upstream that had no wheel for a job is asked again, for the night's version.
    """
    upstreams = Upstreams()
    upstreams.remember(job for job, _ in night)
    jobs = []
    for planned in map(night.jobs.__getitem__, job_ids):
        changes: dict[str, object] = {"settings": _settings(planned, config)}
        if planned.blocked and planned.recipe in config.recipes:
            wanted = config.recipes[planned.recipe].resolve(planned.target, planned.axes).upstreams
            changes |= vars(upstreams.resolve({planned.target: wanted})[planned.target])
        jobs.append(planned.replace(**changes))
    return jobs


def _settings(job: Job, config: Config) -> Settings:
    if job.recipe not in config.recipes:
        return job.settings
    return kinds.for_target(
        config.recipes[job.recipe].resolve(job.target, job.axes).settings, job.target
    )


def _has_another_kind(night: Night, name: str, config: Config) -> bool:
    own = [job for job in night.plan.jobs if job.recipe == name]
    if all(_settings(job, config).build.kind == job.settings.build.kind for job in own):
        return False
    if any(night.record(job).made or night.record(job).kept for job in own):
        raise UsageError(
            f"build.kind of '{name}' was edited, but the night already has wheels of the "
            "old kind; the change takes effect with the next night"
        )
    return True
