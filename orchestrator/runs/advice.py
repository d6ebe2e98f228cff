"""Warnings of what `run` and `rebuild` will not do, each with the command that would."""

from collections.abc import Iterable

from packaging.version import Version

from orchestrator.config.load import Config
from orchestrator.index.conditions import Listings
from orchestrator.model.plan import Plan, Run
from orchestrator.model.record import LISTED
from orchestrator.plan.matrix import Matrix
from orchestrator.plan.past import Past
from orchestrator.plan.revise import Edits
from orchestrator.plan.sources.reader import SourceReader
from orchestrator.text.logs import log


def warn_of_edits(run: Run, config: Config, matrix: Matrix) -> None:
    """Name the recipes that were edited or removed after the night was frozen."""
    edits = Edits(run, config, matrix)
    edited = {
        job.recipe
        for job in run.plan.jobs
        if not job.served_by
        and (cell := matrix.cells.get(job.id))
        and cell.target == job.target
        and (cell.settings != job.settings or edits.of_job(job))
    }
    for recipe in sorted(edited):
        log.warning(
            f"settings were edited after the freeze; `nightwheel rebuild '{recipe}/*'` applies them"
        )
    for recipe in sorted(config.recipes.keys() & run.plan.recipes.keys()):
        if warning := edits.of_version(recipe):
            log.warning(warning)
    stale = {job.recipe for job, record in run if record.state not in LISTED}
    for recipe in sorted(stale - {cell.recipe for cell in matrix.cells.values()}):
        log.warning(
            f"the recipe '{recipe}' is no longer in the recipes folder; "
            f"`nightwheel cancel '{recipe}/*'` takes its unfinished jobs out of the night"
        )


def warn_of_failures(run: Run) -> None:
    """Say that a run which is taken up leaves its failed jobs alone."""
    if any(record.state in ("failed", "rejected", "cancelled") for _, record in run):
        run_id = run.plan.night
        if run_id.purpose.makes_history:
            remedy = (
                "`nightwheel rebuild --failed` does that, "
                "and with --fresh-source it takes up a fix in the source"
            )
        else:
            remedy = f"`nightwheel rebuild --failed --date {run_id}` does that"
        log.warning(f"failed jobs are not repeated; {remedy}")


def warn_of_higher_versions(plan: Plan, listings: Listings, past: Past) -> None:
    """Name the live nightlies that outrank tonight's. Planning warns of the last night's."""
    for name, project in dict.fromkeys((job.recipe, job.project) for job in plan.jobs):
        planned = plan.recipes[name]
        if not planned.declared or project not in listings:
            continue
        files = listings[project].by_name.values()
        earlier = {
            f.public_version for f in files if f.live and f.is_nightly and f.night < plan.night
        }
        highest = max(map(Version, earlier), default=None)
        is_noted = (last := past.last_recipe(name)) and Version(last.version) == highest
        if highest and highest > Version(planned.version) and not is_noted:
            log.warning(
                f"{name}: version {planned.version} is lower than {highest}, which installers "
                f"will keep choosing; `nightwheel yank {project}=={highest}` withdraws it"
            )


def warn_of_new_source(
    config: Config, frozen: Plan, names: Iterable[str], reader: SourceReader
) -> None:
    """Name those of the recipes whose source has moved since the freeze."""
    for name in names:
        if name in config.recipes and reader.has_moved(config.recipes[name], frozen.recipes[name]):
            log.warning(
                f"the source of {name} has moved since this night froze it; "
                f"`nightwheel rebuild {name} --fresh-source` builds it as it is now"
            )
