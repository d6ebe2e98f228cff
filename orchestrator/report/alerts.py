"""Alerts: what has changed since people were last told, and the outbox that tells them once.

One compare-and-swap both notes a change as told and puts its message in the outbox.
"""

import hashlib
import uuid
from collections.abc import Iterator
from datetime import datetime, timedelta

from orchestrator.model.base import Document, Value, format_duration, now
from orchestrator.model.run_id import RunId
from orchestrator.report import delivery
from orchestrator.report.delivery import Message, without_mentions
from orchestrator.report.groups import Group
from orchestrator.report.overview import Overview, Staleness, waited
from orchestrator.report.settings import ReportSettings
from orchestrator.report.suggestions import commands_for
from orchestrator.store import documents, layout
from orchestrator.store.base import Store
from orchestrator.text.words import counted, some

_MOST = 5
_LONGEST_LINE = 300

#: For so long no other process sends a letter that one has claimed.
_CLAIM = timedelta(minutes=5)
_GIVE_UP = timedelta(days=7)
_MOST_LETTERS = 200


class Told(Value):
    """The required jobs that people know to be broken or stale, as of one moment of one night."""

    night: RunId
    updated: datetime
    broken: frozenset[str] = frozenset()
    stale: frozenset[str] = frozenset()
    silent: bool = False
    future: frozenset[str] = frozenset()


def _now_known(told: Told, overview: Overview, stale: Staleness) -> Told:
    """What people will know once tonight's news is told.

    A job that has not ended tonight stays as it was, and a cancelled one is no news.
    """
    rows = [row for row in overview.rows.values() if row.job.required]
    open_ids = {row.id for row in rows if not row.listed}
    moved_on = (overview.night, overview.updated) > (told.night, told.updated)
    # While no night runs everything is stale, and that is one piece of news.
    late = {r.id for r in stale.rows if not stale.silent and waited(r, stale.at) > stale.limit}
    return told.replace(
        night=overview.night,
        updated=overview.updated,
        broken=told.broken & open_ids | {r.id for r in rows if r.broken and r.look != "cancelled"},
        stale=(told.stale | late) & open_ids,
        future=frozenset(map(str, overview.history.future)),
        silent=stale.silent or (told.silent and not moved_on),
    )


def _message(
    told: Told, known: Told, overview: Overview, stale: Staleness, settings: ReportSettings
) -> Message | None:
    """The alert that says what changed between `told` and `known`; None if nothing did."""
    parts = dict(_parts(told, known, overview, stale))
    if not parts:
        return None
    lines = [
        f"Night {overview.night}. {overview.headline}.",
        *parts.values(),
        settings.dashboard_url,
    ]
    body = overview.clean("\n\n".join(filter(None, lines)))
    worse = known.broken - told.broken or known.stale - told.stale or known.silent > told.silent
    worse = worse or known.future - told.future
    title = f"{settings.dashboard.title}: {', '.join(parts)}"
    return Message(title, without_mentions(body), good=not worse)


def _parts(
    told: Told, known: Told, overview: Overview, stale: Staleness
) -> Iterator[tuple[str, str]]:
    """Each piece of news: a few words for the title, and its paragraph."""
    limit = format_duration(stale.limit)
    if broken := known.broken - told.broken:
        groups = [g for g in overview.groups if any(r.id in broken for r in g.rows + g.blocked)]
        texts = ["\n".join(_group(group, overview)) for group in groups[:_MOST]]
        if len(groups) > _MOST:
            texts.append(f"And {counted(len(groups) - _MOST, 'more cause')}.")
        yield f"{len(broken)} newly broken", "\n\n".join(texts)
    was_bad = told.broken | told.stale
    if fixed := [row.id for row in overview.rows.values() if row.listed and row.id in was_bad]:
        yield f"{len(fixed)} fixed", f"Fixed: {some(fixed, _MOST)}"
    if late := sorted(known.stale - told.stale):
        yield f"{len(late)} stale", f"Stale, with no wheel for over {limit}: {some(late, _MOST)}"
    if ahead := [n for n in overview.history.future if str(n) not in told.future]:
        yield "a night in the future", "\n".join(f"Warning: {n.future_warning}." for n in ahead)
    if known.silent and not told.silent:
        yield "stale, no night ran", f"No night has run for {format_duration(stale.silence)}."
    if told.silent and not known.silent:
        yield "nights run again", "Nights are running again."


def _group(group: Group, overview: Overview) -> Iterator[str]:
    verdict = group.verdict
    yield f"Broken ({verdict.title}, {group.kind}): {group.headline}"
    yield overview.clean(group.cause)[:_LONGEST_LINE]
    yield verdict.text
    for _, commit in verdict.commits[:_MOST]:
        yield overview.clean(f"  {commit.sha[:10]} {commit.subject}")[:_LONGEST_LINE]
    if verdict.changes:
        yield f"Changed: {some(verdict.changes, _MOST)}"
    if len(group.rows) > 1:
        yield f"Jobs: {some([row.id for row in group.rows], _MOST)}"
    if group.blocked:
        yield f"Blocks: {some([row.id for row in group.blocked], _MOST)}"
    yield from (f"{each.purpose}: {each.line}" for each in commands_for(group, overview))


class Letter(Value):
    """A message on its way to one URL. `to` is a hash of the URL as the site file has it."""

    id: str
    to: str
    written: datetime
    message: Message
    sender: str | None = None
    claimed: datetime | None = None


class AlertState(Document):
    """What people have been told, and the messages that are still to be sent."""

    DISPOSABLE = True

    told: Told
    outbox: tuple[Letter, ...] = ()


def send_alerts(
    store: Store, settings: ReportSettings, overview: Overview, stale: Staleness
) -> None:
    """Send what is new, and what earlier runs could not send."""
    urls = {hashlib.sha256(url.encode()).hexdigest()[:16]: url for url in settings.alerts.urls}
    me = uuid.uuid4().hex

    def post(stored: AlertState | None) -> AlertState:
        state = stored or AlertState(told=Told(night=overview.night, updated=overview.updated))
        return _claimed(_posted(state, list(urls), settings, overview, stale), urls, me)

    def settle(stored: AlertState | None) -> AlertState | None:
        """Take the sent letters out, and leave our others for the next run."""
        unsent = (letter for letter in (stored.outbox if stored else ()) if letter.id not in sent)
        outbox = (x.replace(sender=None, claimed=None) if x.sender == me else x for x in unsent)
        return stored and stored.replace(outbox=tuple(outbox))

    state = documents.update(store, layout.ALERTS, AlertState, post)
    if mine := [letter for letter in (state.outbox if state else ()) if letter.sender == me]:
        sent = _deliver(mine, urls)
        documents.update(store, layout.ALERTS, AlertState, settle)


def _posted(
    state: AlertState,
    addresses: list[str],
    settings: ReportSettings,
    overview: Overview,
    stale: Staleness,
) -> AlertState:
    told = state.told
    behind = (overview.night, overview.updated) < (told.night, told.updated)
    # An older state is no news, unless the night last told of is in the future or was discarded.
    if behind and told.night in (overview.night, *overview.history.newer):
        return state
    known = _now_known(told, overview, stale)
    news = _message(told, known, overview, stale, settings)
    letters = [
        Letter(id=uuid.uuid4().hex, to=to, written=now(), message=news) for to in addresses if news
    ]
    return AlertState(told=known, outbox=(*state.outbox, *letters)[-_MOST_LETTERS:])


def _claimed(state: AlertState, urls: dict[str, str], me: str) -> AlertState:
    moment = now()

    def claim(letter: Letter) -> Letter:
        free = letter.claimed is None or moment - letter.claimed > _CLAIM
        mine = free and letter.to in urls
        return letter.replace(sender=me, claimed=moment) if mine else letter

    kept = (letter for letter in state.outbox if moment - letter.written < _GIVE_UP)
    return AlertState(told=state.told, outbox=tuple(map(claim, kept)))


def _deliver(letters: list[Letter], urls: dict[str, str]) -> set[str]:
    """Send the letters, and return the ids of those that were sent."""
    queues = [[letter for letter in letters if letter.to == to] for to in urls]
    messages = [[letter.message for letter in queue] for queue in queues]
    counts = delivery.send(list(urls.values()), messages)
    return {each.id for queue, count in zip(queues, counts, strict=True) for each in queue[:count]}
