"""What has changed since people were last told, and the words for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

from orchestrator.model.base import Value, format_duration
from orchestrator.model.formats import Since
from orchestrator.model.run_id import RunId
from orchestrator.report.analysis.commands import commands_for
from orchestrator.report.analysis.digest import Digest
from orchestrator.report.analysis.groups import Group
from orchestrator.report.analysis.staleness import Staleness, waited
from orchestrator.report.settings import ReportSettings
from orchestrator.text.words import counted, some

_MOST = 5
_LONGEST_LINE = 300
_MENTION = re.compile(r"(@(?=everyone|here|channel|all|room)|<(?=[!@]))")


class Told(Value):
    """The required jobs that people know to be broken or stale, as of one moment of one night."""

    night: RunId
    updated: datetime
    broken: frozenset[str] = frozenset()
    stale: frozenset[str] = frozenset()
    silent: bool = False
    future: Annotated[frozenset[str], Since(2)] = frozenset()


@dataclass(frozen=True)
class Message:
    """The text of one alert, and whether it is good news."""

    title: str
    body: str
    good: bool


def now_known(told: Told, digest: Digest, stale: Staleness) -> Told:
    """What people will know once tonight's news is told.

    A job that has not ended tonight stays as it was, and a cancelled one is no news.
    """
    rows = [row for row in digest.rows.values() if row.job.required]
    open_ids = {row.id for row in rows if not row.listed}
    moved_on = (digest.night, digest.updated) > (told.night, told.updated)
    # While no night runs everything is stale, and that is one piece of news.
    late = {r.id for r in stale.rows if not stale.silent and waited(r, stale.at) > stale.limit}
    return told.replace(
        night=digest.night,
        updated=digest.updated,
        broken=told.broken & open_ids | {r.id for r in rows if r.broken and r.look != "cancelled"},
        stale=(told.stale | late) & open_ids,
        future=frozenset(map(str, digest.history.future)),
        silent=stale.silent or (told.silent and not moved_on),
    )


def message(
    told: Told, known: Told, digest: Digest, stale: Staleness, settings: ReportSettings
) -> Message | None:
    """The alert that says what changed between `told` and `known`; None if nothing did."""
    parts = dict(_parts(told, known, digest, stale))
    if not parts:
        return None
    lines = [f"Night {digest.night}. {digest.headline}.", *parts.values(), settings.dashboard_url]
    body = digest.clean("\n\n".join(filter(None, lines)))
    worse = known.broken - told.broken or known.stale - told.stale or known.silent > told.silent
    worse = worse or known.future - told.future
    title = f"{settings.dashboard.title}: {', '.join(parts)}"
    return Message(title, without_mentions(body), good=not worse)


def without_mentions(text: str) -> str:
    """The text, in which a commit's subject or a log cannot ping a whole chat room."""
    return _MENTION.sub("\\1\u200b", text)


def _parts(told: Told, known: Told, digest: Digest, stale: Staleness) -> Iterator[tuple[str, str]]:
    """Each piece of news: a few words for the title, and its paragraph."""
    limit = format_duration(stale.limit)
    if broken := known.broken - told.broken:
        yield f"{len(broken)} newly broken", "\n\n".join(_broken(broken, digest))
    was_bad = told.broken | told.stale
    if fixed := [row.id for row in digest.rows.values() if row.listed and row.id in was_bad]:
        yield f"{len(fixed)} fixed", f"Fixed: {some(fixed, _MOST)}"
    if late := sorted(known.stale - told.stale):
        yield f"{len(late)} stale", f"Stale, with no wheel for over {limit}: {some(late, _MOST)}"
    if ahead := [n for n in digest.history.future if str(n) not in told.future]:
        yield "a night in the future", "\n".join(f"Warning: {n.future_warning}." for n in ahead)
    if known.silent and not told.silent:
        yield "stale, no night ran", f"No night has run for {format_duration(stale.silence)}."
    if told.silent and not known.silent:
        yield "nights run again", "Nights are running again."


def _broken(job_ids: frozenset[str], digest: Digest) -> Iterator[str]:
    groups = [g for g in digest.groups if any(row.id in job_ids for row in g.rows + g.blocked)]
    for group in groups[:_MOST]:
        yield "\n".join(_group(group, digest))
    if len(groups) > _MOST:
        yield f"And {counted(len(groups) - _MOST, 'more cause')}."


def _group(group: Group, digest: Digest) -> Iterator[str]:
    verdict = group.verdict
    yield f"Broken ({verdict.title}, {group.kind}): {group.headline}"
    yield digest.clean(group.cause)[:_LONGEST_LINE]
    yield verdict.text
    for _, commit in verdict.commits[:_MOST]:
        yield digest.clean(f"  {commit.sha[:10]} {commit.subject}")[:_LONGEST_LINE]
    if verdict.changes:
        yield f"Changed: {some(verdict.changes, _MOST)}"
    if len(group.rows) > 1:
        yield f"Jobs: {some([row.id for row in group.rows], _MOST)}"
    if group.blocked:
        yield f"Blocks: {some([row.id for row in group.blocked], _MOST)}"
    yield from (f"{each.purpose}: {each.line}" for each in commands_for(group, digest))
