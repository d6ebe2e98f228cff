"""When a release is whole, and which files may be part of it and go on to the public index."""

import io
from collections.abc import Iterator
from functools import partial

from packaging.metadata import parse_email

from orchestrator.config.site import ReleaseSettings
from orchestrator.index import lookup
from orchestrator.index.conditions import read_conditions
from orchestrator.index.journal import read_catalog, read_index
from orchestrator.model.attempt import Wheel
from orchestrator.model.base import now
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan, Run
from orchestrator.model.record import BUILT
from orchestrator.model.requirements import readable_requirements
from orchestrator.runs.coordinator import OpenRun
from orchestrator.store import runs
from orchestrator.store.base import Store
from orchestrator.system.files import RangedFile
from orchestrator.text.logs import log
from orchestrator.text.words import size
from orchestrator.verify import public_index


def fault(run: OpenRun, job: Job, staged: Wheel, metadata: bytes) -> str | None:
    """Why a staged file may not be part of a release; None if it may."""
    store, settings = run.store, run.site.release
    if job.is_sdist and _is_taken(store, job, staged):
        return (
            f"other bytes have had the name {staged.filename}, and an sdist has no build number; "
            "discard this run, and release another version"
        )
    for requirement in _on_dev_versions(metadata):
        return f"it requires '{requirement}', and a release requires no .dev version"
    if settings.is_public and goes_public(staged.filename):
        return public_refusal(store, settings, staged, staged.key, metadata)
    return None


def goes_public(filename: str) -> bool:
    """Whether the public index takes a file of this name. If not, a warning says why."""
    if why := public_index.held_back(filename):
        log.warning(f"{filename} is held back from the public index: {why}")
    return not why


def public_refusal(
    store: Store, settings: ReleaseSettings, file: Wheel, key: str, metadata: bytes
) -> str | None:
    """All that the public index would refuse of the file at this key, in one sentence."""
    content = io.BufferedReader(RangedFile(file.size, partial(store.read_part, key)), 1 << 20)
    if found := [*public_index.refusals(file.filename, content, metadata, settings.max_file_size)]:
        return (
            f"the public index would refuse {file.filename}: {'; '.join(found)}. "
            "For an index of your own, set `release.public-index = false`"
        )
    return None


def has_passed(run: Run) -> bool:
    """Whether every required job, and each job that it needs, has its file."""
    required = [job for job in run.plan.jobs if job.required]
    needs = (run.jobs[need] for job in required for need in job.needs if need in run.jobs)
    return all(run.record(job).state in BUILT for job in (*required, *needs))


def mark_listed(run: OpenRun) -> None:
    """Note in the plan that the release is done, if it is. From then on it is not made again."""
    view = run.view()
    conditions = read_conditions(run.store, view)

    def listed(plan: Plan | None) -> Plan | None:
        if not plan or not (release := plan.release) or release.listed:
            return None
        return plan.replace(release=release.replace(listed=now()))

    is_idle = not any(record.state in ("pending", "running", "staged") for _, record in view)
    if is_idle and all(conditions[job.id].is_good for job in view.plan.jobs if job.required):
        runs.update_plan(run.store, view.plan.night, listed)
        if run.site.release.is_public:
            _warn_of_room(run.store, view.plan)


def _warn_of_room(store: Store, plan: Plan) -> None:
    """Warn of each project that the release would take past the public index's default limit."""
    index, night = read_index(store), plan.night
    for project in sorted({name for job in plan.jobs for name in job.projects}):
        files = (f for f in index[project].files if f.promoted or (f.live and f.night == night))
        total = sum(f.size for f in files if f.is_sdist or not public_index.held_back(f.filename))
        if total > public_index.PROJECT_BYTES:
            log.warning(
                f"{project} would have {size(total)} on the public index, over its default limit"
            )


def _is_taken(store: Store, job: Job, sdist: Wheel) -> bool:
    if old := read_catalog(store, job.project).by_name().get(sdist.filename):
        return old.sha256 != sdist.sha256 or old.is_nightly
    return lookup.was_deleted(store, sdist.filename)


def _on_dev_versions(metadata: bytes) -> Iterator[str]:
    """The requirements on a .dev version. `<2.0.dev0` and `!=` only exclude one, so they pass."""
    for requirement in readable_requirements(parse_email(metadata)[0].get("requires_dist", ())):
        bounds = (each for each in requirement.specifier if each.operator not in ("<", "!="))
        if any("dev" in bound.version.lower().partition("+")[0] for bound in bounds):
            yield str(requirement)
