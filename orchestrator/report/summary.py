"""A night as JSON: what `run`, `rebuild` and `status` print, and what `status/` serves."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from datetime import date
from typing import Any

from orchestrator.model.night import Night
from orchestrator.model.run_id import RunId
from orchestrator.report.analysis.commands import commands_for
from orchestrator.report.analysis.digest import Digest
from orchestrator.report.analysis.groups import Group
from orchestrator.report.analysis.rows import Row

Json = dict[str, Any]

#: Raise it when a key changes its meaning or goes; a new key needs no new format.
FORMAT = 1


def night_json(night: Night) -> Json:
    """A night that is outside the store's history, so that every failure counts as new."""
    return digest_json(Digest(night))


def digest_json(digest: Digest, flags: Sequence[str] = ()) -> Json:
    """A digest as the JSON that commands print and the dashboard publishes."""
    document = {
        "format": FORMAT,
        "night": digest.night,
        "purpose": digest.night.purpose,
        "channel": digest.plan.channel,
        "decisions": [{"what": what, **action.model_dump()} for what, action in digest.decisions],
        "frozen_at": digest.plan.frozen_at,
        "updated": digest.updated,
        "health": digest.health,
        "complete": digest.health == "complete",
        "counts": digest.counts,
        "jobs": [_job(row) | _build(row) for row in digest.rows.values()],
        "groups": [_group(group, digest, flags) for group in digest.groups],
        "fixed": [row.id for row in digest.fixed],
        "skipped": [{"id": each.id, "reason": each.reason} for each in digest.plan.skipped],
        "notes": digest.notes,
    }
    return {key: plain(value, digest.clean, key in _WORDS) for key, value in document.items()}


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
    if isinstance(value, list | tuple):
        return [plain(each, clean, words) for each in value]
    if isinstance(value, RunId):
        return str(value)
    return value.isoformat() if isinstance(value, date) else value


def _job(row: Row) -> Json:
    record, good, wheel = row.record, row.last_good, row.condition.wheel
    return {
        "id": row.id,
        "state": row.condition.state,
        "installable": row.condition.installable,
        "version": row.job.version,
        "wheel": wheel.filename if wheel else None,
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
        "rebuilds": [each.model_dump(exclude={"after"}) for each in record.rebuilds],
        "cancelled": record.cancel and record.cancel.model_dump(),
    }


def _build(row: Row) -> Json:
    wheel, outcome = row.condition.wheel, row.outcome
    return {
        "sha256": wheel and wheel.sha256,
        "size": wheel and wheel.size,
        "build_number": wheel and wheel.build_number,
        "pool": row.record.attempts[-1].pool if row.record.attempts else None,
        "seconds": outcome and round(outcome.seconds, 1),
        "tested": row.condition.tested,
        "device_tests": outcome.device_tests if outcome and not row.job.served_by else None,
        "further_tests": [
            test.model_dump(mode="json")
            for test in (outcome.further_tests_of(row.job) if outcome else ())
        ],
        "gpu_archs": list(outcome.gpu_archs) if outcome else [],
        "cache_hit_rate": outcome and outcome.cache_hit_rate,
        "steps": outcome.steps if outcome else {},
        "dependencies": outcome.dependencies if outcome else {},
        "image": outcome and outcome.image,
        "findings": [asdict(finding) for finding in outcome.findings] if outcome else [],
        "diagnosis": asdict(outcome.diagnosis) if outcome and outcome.diagnosis else None,
    }


def _group(group: Group, digest: Digest, flags: Sequence[str]) -> Json:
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
        "commands": [each._asdict() for each in commands_for(group, digest, flags)],
    }
