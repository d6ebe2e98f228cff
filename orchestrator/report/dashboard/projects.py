"""The public status document of each project, which `check` reads."""

from collections.abc import Iterator
from contextlib import suppress

from orchestrator.model.accelerator import CPU, Variant
from orchestrator.model.site import RetentionSettings
from orchestrator.model.status import ProjectStatus, TargetStatus
from orchestrator.model.target import Target
from orchestrator.report.overview import Overview, last_change
from orchestrator.report.rows import Row

#: The public document has only a record's states, which every `check` knows.
_STATES = {"pending": "pending", "lost": "pending", "pruned": "failed"}


def project_statuses(
    overview: Overview, retention: RetentionSettings | None
) -> Iterator[ProjectStatus]:
    """The status document of each project that is built tonight or that was built before."""
    targets: dict[str, dict[Target, TargetStatus]] = {}
    for project, status in (*_skipped(overview), *_retired(overview)):
        targets.setdefault(project, {})[status.target] = status
    rows: dict[str, list[Row]] = {}
    for row in overview.wheel_rows:
        rows.setdefault(row.job.project, []).append(row)
        targets.setdefault(row.job.project, {})[row.job.target] = _planned(row, overview)
    folders = overview.plan.index_folders()
    # `check` asks by the index folder, where any one of the wheels that it lists will do.
    for row in sorted(overview.wheel_rows, key=lambda row: not row.listed):
        found, own = targets[row.job.project], row.job.target
        for variant in folders[row.id] or [CPU]:
            if (asked := Target(own.python, own.platform, variant)) not in found:
                found[asked] = found[own].replace(target=asked)
    versions = {recipe.project: recipe.version for recipe in overview.plan.recipes.values()}
    versions |= {job.project: job.public_version for job in overview.plan.jobs}
    for project, found in targets.items():
        planned = rows.get(project, [])
        yield ProjectStatus(
            project=project,
            night=overview.night.day,
            updated=last_change(planned, overview.plan.frozen_at),
            version=versions.get(project, ""),
            accelerated=_accelerated(planned, found),
            kept_days=retention and int(retention.max_age // 86400),
            targets=tuple(found[target] for target in sorted(found)),
        )


def _accelerated(planned: list[Row], targets: dict[Target, TargetStatus]) -> bool:
    if planned:
        return any(row.job.label for row in planned)
    return any(target.variant.name != "cpu" for target in targets)


def _planned(row: Row, overview: Overview) -> TargetStatus:
    good, lease = row.last_good, row.record.lease
    return TargetStatus(
        target=row.job.target,
        state=_STATES.get(row.look, row.condition.state),
        required=row.job.required,
        reason=overview.clean(row.reason),
        since=row.failures[-1].night.day if row.failures else None,
        blocked_by=row.blocked_by,
        last_good_version=good.mark.version if good else None,
        last_good_night=good.night.day if good else None,
        installable=row.condition.installable,
        alive_until=lease.expires if lease and row.look == "running" else None,
    )


def _skipped(overview: Overview) -> Iterator[tuple[str, TargetStatus]]:
    names: dict[str, dict[Variant, str]] = {}
    for job in overview.plan.jobs:
        names.setdefault(job.recipe, {})[job.target.variant] = job.project
    for skipped in overview.plan.skipped:
        recipe, _, name = skipped.id.partition("/")
        with suppress(ValueError, KeyError):
            reason = overview.clean(skipped.reason)
            target = Target.parse(name)
            status = TargetStatus(target=target, state="skipped", required=False, reason=reason)
            # A skipped target has no name: it takes its variant's, or else each of its recipe's.
            built = names.get(recipe) or {target.variant: overview.plan.recipes[recipe].project}
            own = built.get(target.variant)
            for project in [own] if own else sorted(set(built.values())):
                yield project, status


def _retired(overview: Overview) -> Iterator[tuple[str, TargetStatus]]:
    reasons = {skipped.id: skipped.reason for skipped in overview.plan.skipped}
    for job_id, left in overview.history.retired().items():
        recipe, _, name = job_id.partition("/")
        if not (good := overview.history.last_good(job_id)):
            continue
        with suppress(ValueError):  # an sdist is no target
            status = TargetStatus(
                target=Target.parse(name),
                state="retired",
                required=False,
                reason=overview.clean(reasons.get(job_id, "no longer in the matrix")),
                since=left.day,
                last_good_version=good.mark.version,
                last_good_night=good.night.day,
            )
            yield good.sheet.published_as.get(job_id, good.sheet.projects[recipe]), status
