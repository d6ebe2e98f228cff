"""Jobs whose record says that they are listed, although their wheel has since been withdrawn."""

from orchestrator.index.catalog import registry
from orchestrator.index.catalog.document import File, read_catalog
from orchestrator.model.night import Night
from orchestrator.model.record import LISTED
from orchestrator.store.base import Store
from orchestrator.text.logs import log
from orchestrator.text.words import counted, some


def withdrawn(store: Store, night: Night) -> dict[str, File]:
    """The night's wheels that are yanked or unlisted, by job id."""
    wheels = {job.id: r.wheel.filename for job, r in night if r.state in LISTED and r.wheel}
    files: dict[str, File] = {}
    for project in {night.jobs[job_id].project for job_id in wheels}:
        with registry.despite_damage(f"the yanks of {project}"):
            files |= {f.filename: f for f in read_catalog(store, project).files if not f.live}
    return {job_id: files[name] for job_id, name in wheels.items() if name in files}


def warn_of_withdrawn(store: Store, night: Night) -> list[str]:
    """Log a warning if there are such jobs, and return their ids."""
    if job_ids := list(withdrawn(store, night)):
        log.warning(
            f"the wheel of {counted(len(job_ids), 'job')} is yanked or unlisted; "
            "`nightwheel rebuild` makes a new one",
            jobs=some(job_ids, 5),
        )
    return job_ids
