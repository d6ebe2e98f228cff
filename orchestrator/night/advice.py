"""The warnings with which a run begins: what it will not do, and which command would."""

from packaging.version import Version

from orchestrator.config.load import Config
from orchestrator.index.catalog.conditions import Listings
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import LISTED
from orchestrator.plan.matrix import Matrix
from orchestrator.plan.pinning import needs_differ
from orchestrator.plan.source_reader import SourceReader
from orchestrator.text.logs import log


def warn_of_edits(night: Night, config: Config, matrix: Matrix) -> None:
    """Name the recipes that were edited or removed after the night was frozen."""
    edited = {
        job.recipe
        for job, _ in night
        if not job.served_by
        and (cell := matrix.cells.get(job.id))
        and cell.target == job.target
        and (cell.settings != job.settings or needs_differ(config, cell, job))
    }
    for recipe in sorted(edited):
        log.warning(
            f"settings were edited after the freeze; `nightwheel rebuild '{recipe}/*'` applies them"
        )
    stale = {job.recipe for job, record in night if record.state not in LISTED}
    for recipe in sorted(stale - {cell.recipe for cell in matrix.cells.values()}):
        log.warning(
            f"the recipe '{recipe}' is no longer in the recipes folder; "
            f"`nightwheel cancel '{recipe}/*'` takes its unfinished jobs out of the night"
        )


def warn_of_failures(night: Night) -> None:
    """Say that a run which is taken up leaves its failed jobs alone."""
    if any(record.state in ("failed", "rejected", "cancelled") for _, record in night):
        run_id = night.plan.night
        if run_id.is_nightly:
            remedy = (
                "`nightwheel rebuild --failed` does that, "
                "and with --fresh-source it takes up a fix in the source"
            )
        else:
            remedy = f"`nightwheel rebuild --failed --date {run_id}` does that"
        log.warning(f"failed jobs are not repeated; {remedy}")


def warn_of_higher_versions(plan: Plan, listings: Listings) -> None:
    """Name the earlier nightlies that outrank tonight's, for as long as they are live."""
    for name, project in dict.fromkeys((job.recipe, job.project) for job in plan.jobs):
        planned = plan.recipes[name]
        if not planned.declared or project not in listings:
            continue
        files = listings[project].by_name.values()
        earlier = {
            f.public_version for f in files if f.live and f.is_nightly and f.night < plan.night
        }
        highest = max(map(Version, earlier), default=None)
        is_noted = any(f"is lower than {highest} " in note for note in plan.notes)
        if highest and highest > Version(planned.version) and not is_noted:
            log.warning(
                f"{name}: version {planned.version} is lower than {highest}, which installers "
                f"will keep choosing; `nightwheel yank {project}=={highest}` withdraws it"
            )


def warn_of_new_source(config: Config, frozen: Plan, reader: SourceReader) -> None:
    """Name the recipes whose source has moved since the freeze."""
    for name, planned in frozen.recipes.items():
        if name in config.recipes and reader.has_moved(config.recipes[name], planned):
            log.warning(
                f"the source of {name} has moved since this night froze it; "
                f"`nightwheel rebuild {name} --fresh-source` builds it as it is now"
            )
