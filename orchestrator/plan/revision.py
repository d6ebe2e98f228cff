"""What a rebuild may change in a frozen night: settings, and what could not be settled then."""

from collections.abc import Collection, Sequence

from orchestrator.config.load import Config
from orchestrator.errors import UsageError
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.settings import Settings
from orchestrator.plan import kinds
from orchestrator.plan.matrix import Matrix, expand
from orchestrator.plan.past import Past
from orchestrator.plan.planner import Planner
from orchestrator.plan.source_reader import SourceReader
from orchestrator.plan.upstreams import Upstreams


def replanned(
    night: Night, recipes: Collection[str], config: Config, reader: SourceReader, past: Past
) -> Plan:
    """The plan with those of `recipes` planned again that could not be planned, or whose
    `build.kind` was edited.
    """
    unplanned = {name for name in config.recipes.keys() & recipes if night.plan.recipes[name].error}
    relink = frozenset(name for name in recipes if _has_another_kind(night, name, config))
    if not unplanned and not relink:
        return night.plan
    cells = {key: cell for key, cell in expand(config).cells.items() if key in night.jobs}
    planner = Planner(config=config, matrix=Matrix(cells), reader=reader, past=past, relink=relink)
    return planner.extend(night.plan) if reader.dry_run else planner.freeze()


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
            wanted = config.recipes[planned.recipe].resolve(planned.target).upstreams
            changes |= vars(upstreams.resolve({planned.target: wanted})[planned.target])
        jobs.append(planned.replace(**changes))
    return jobs


def _settings(job: Job, config: Config) -> Settings:
    if job.recipe not in config.recipes:
        return job.settings
    return kinds.for_target(config.recipes[job.recipe].resolve(job.target).settings, job.target)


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
