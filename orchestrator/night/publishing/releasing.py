"""A release is listed whole or not at all: what holds its files back, and when it is done."""

from collections.abc import Iterator

from packaging.metadata import parse_email
from packaging.version import Version

from orchestrator.index.catalog import lookup
from orchestrator.index.catalog.commit import read_intact
from orchestrator.index.catalog.conditions import conditions_of
from orchestrator.model.attempt import Wheel
from orchestrator.model.base import now
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import BUILT
from orchestrator.model.requirements import readable_requirements
from orchestrator.night.coordinator import OpenNight
from orchestrator.store import nights
from orchestrator.store.base import Store


def has_passed(night: Night) -> bool:
    """Whether every required job, and each job that it needs, has its file."""
    required = [job for job in night.plan.jobs if job.required]
    needs = (night.jobs[need] for job in required for need in job.needs if need in night.jobs)
    return all(night.record(job).state in BUILT for job in (*required, *needs))


def fault(store: Store, job: Job, staged: Wheel) -> str | None:
    """Why a staged file may not be part of a release; None if it may."""
    if job.is_sdist and _is_taken(store, job, staged):
        return (
            f"other bytes have had the name {staged.filename}, and an sdist has no build number; "
            "discard this run, and release another version"
        )
    metadata = store.get(f"{staged.key}.metadata")
    for requirement in _on_dev_versions(metadata.data if metadata else b""):
        return f"it requires '{requirement}', and a release requires no .dev version"
    return None


def mark_listed(night: OpenNight) -> None:
    """Note in the plan that the release is done, if it is. From then on it is not made again."""
    view = night.view()
    conditions = conditions_of(view, night.coordinator.catalogs.listings(view))

    def listed(plan: Plan | None) -> Plan | None:
        if not plan or not plan.release or plan.release.listed:
            return None
        return plan.replace(release=plan.release.replace(listed=now()))

    is_idle = not any(record.state in ("pending", "running", "staged") for _, record in view)
    if is_idle and all(conditions[job.id].is_good for job in view.plan.jobs if job.required):
        nights.update_plan(night.store, view.plan.night, listed)


def _is_taken(store: Store, job: Job, sdist: Wheel) -> bool:
    if old := read_intact(store, job.project).by_name().get(sdist.filename):
        return old.sha256 != sdist.sha256 or old.deleting or old.is_nightly
    return sdist.filename in lookup.removed_files(store, job.project, Version(job.version))


def _on_dev_versions(metadata: bytes) -> Iterator[str]:
    """`<2.0.dev0` and `!=` only keep versions out."""
    for requirement in readable_requirements(parse_email(metadata)[0].get("requires_dist", ())):
        bounds = (each for each in requirement.specifier if each.operator not in ("<", "!="))
        if any("dev" in bound.version.lower().partition("+")[0] for bound in bounds):
            yield str(requirement)
