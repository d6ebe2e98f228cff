"""A night as JSON: what `run`, `rebuild` and `status` print, and what `status/` serves."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from datetime import date
from typing import Any

from orchestrator.model.plan import Run
from orchestrator.model.record import Rebuild
from orchestrator.model.run_id import RunId
from orchestrator.report.changes import changes_of, recipe_changes
from orchestrator.report.groups import Group
from orchestrator.report.overview import Overview
from orchestrator.report.rows import Row
from orchestrator.report.suggestions import commands_for

Json = dict[str, Any]

#: Raise it when a key changes its meaning or goes; a new key needs no new format.
FORMAT = 1


def night_json(run: Run) -> Json:
    """A run as JSON, without the store's history, so that every failure counts as new."""
    return overview_json(Overview(run))


def overview_json(overview: Overview, flags: Sequence[str] = ()) -> Json:
    """An overview as the JSON that commands print and the dashboard publishes."""
    document = {
        "format": FORMAT,
        "night": overview.night,
        "purpose": overview.night.purpose.name,
        "channel": overview.plan.channel,
        "decisions": [{"what": what, **action.model_dump()} for what, action in overview.decisions],
        "frozen_at": overview.plan.frozen_at,
        "updated": overview.updated,
        "health": overview.health,
        "complete": overview.health == "complete",
        "counts": overview.counts,
        "untested": len(overview.untested),
        "jobs": (_job(row) | _build(row) for row in overview.rows.values()),
        "groups": [_group(group, overview, flags) for group in overview.groups],
        "commits": [
            {"recipe": recipe.name, "projects": recipe.projects, **commit.model_dump()}
            for recipe in recipe_changes(overview)
            for commit in recipe.commits
        ],
        "fixed": [row.id for row in overview.fixed],
        "skipped": [{"id": each.id, "reason": each.reason} for each in overview.plan.skipped],
        "notes": overview.notes,
        "withheld": overview.withheld,
    }
    return {key: plain(value, overview.clean, key in _WORDS) for key, value in document.items()}


#: The keys whose values are somebody's words. Cleaning names or hashes could only damage them.
_WORDS = frozenset(
    {"reason", "warnings", "message", "found", "fix", "cause", "excerpt", "hint", "subject"}
    | {"items", "waived", "before", "after", "image", "notes", "refusal"}
)


def plain(value: Any, clean: Callable[[str], str], words: bool = False) -> Any:
    """`value` in JSON's own types."""
    if isinstance(value, str):
        return clean(value) if words else value
    if isinstance(value, dict):
        return {key: plain(each, clean, key in _WORDS) for key, each in value.items()}
    if isinstance(value, list | tuple | Iterator):
        return [plain(each, clean, words) for each in value]
    if isinstance(value, RunId):
        return str(value)
    return value.isoformat() if isinstance(value, date) else value


def _job(row: Row) -> Json:
    record, good, wheel = row.record, row.last_good, row.condition.wheel
    return {
        "id": row.id,
        "state": "pending" if row.look == "pending" else row.condition.state,
        "installable": row.condition.installable,
        "version": row.job.version,
        "wheel": wheel.filename if wheel else None,
        "further_wheels": [each.filename for each in wheel.also] if wheel else [],
        "upstreams": [
            each.model_dump(include={"project", "version", "filename", "pin", "late_days"})
            for each in row.job.upstreams
        ],
        "attempts": len(record.attempts),
        "reason": row.reason,
        "required": row.job.required,
        "lost": row.look == "lost",
        "served_by": row.job.served_by,
        "blocked_by": list(row.blocked_by),
        "commit": row.source.commit,
        "since": row.failures[-1].night if row.failures else None,
        "last_good": good and {"night": good.night, "version": good.mark.version},
        "warnings": row.warnings,
        "rebuilds": list(map(_rebuild, record.rebuilds)),
        "cancelled": record.cancel and record.cancel.model_dump(),
    }


def _rebuild(rebuild: Rebuild) -> Json:
    said = rebuild.model_dump(include={"by", "at", "reason", "was", "ref"})
    return said | {"respin": rebuild.revision if rebuild.verdict else None}


def _build(row: Row) -> Json:
    wheel, outcome = row.condition.wheel, row.outcome
    return {
        "sha256": wheel and wheel.sha256,
        "size": wheel and wheel.size,
        "build_number": wheel and wheel.build_number,
        "pool": row.record.attempts[-1].pool if row.record.attempts else None,
        "seconds": outcome and round(outcome.seconds, 1),
        "tested": row.condition.tested,
        "untested": row.condition.untested,
        "device_tests": outcome.device_tests if outcome and not row.job.served_by else None,
        "further_tests": [
            test.model_dump(mode="json", exclude={"kind", "tested"})
            for test in (outcome.further_tests_of(row.job) if outcome else ())
        ],
        "gpu_archs": list(outcome.gpu_archs) if outcome else [],
        "compared_with": outcome and outcome.compared_with,
        "changes": [
            {"topic": change.topic, "removed": change.removed, "added": change.added}
            for change in changes_of(row)
        ],
        "cache_hit_rate": outcome and outcome.cache_hit_rate,
        "cores": outcome and outcome.cores,
        "peak_memory": outcome and outcome.peak_memory,
        "steps": outcome.steps if outcome else {},
        "dependencies": outcome.dependencies if outcome else {},
        "toolchain": outcome.toolchain if outcome else {},
        "image": outcome and outcome.image,
        "findings": [asdict(finding) for finding in outcome.findings] if outcome else [],
        "diagnosis": asdict(outcome.diagnosis) if outcome and outcome.diagnosis else None,
    }


def _group(group: Group, overview: Overview, flags: Sequence[str]) -> Json:
    verdict = group.verdict
    return {
        "headline": group.headline,
        "kind": group.kind,
        "verdict": verdict.label,
        "explanation": verdict.text,
        "required": group.required,
        "jobs": [row.id for row in group.rows],
        "blocked": [row.id for row in group.blocked],
        "cause": group.cause,
        "excerpt": group.excerpt,
        "hint": group.hint,
        "refusal": group.refusal,
        "since": verdict.since,
        "last_good": verdict.last_good,
        "commits": [{"recipe": name, **commit.model_dump()} for name, commit in verdict.commits],
        "changes": [asdict(change) for change in verdict.changes],
        "commands": [each._asdict() for each in commands_for(group, overview, flags)],
    }
