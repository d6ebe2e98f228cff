"""Tell each change once. One compare-and-swap notes it as told and puts it in the outbox."""

import hashlib
import uuid
from datetime import datetime, timedelta

from orchestrator.model.base import Document, Value, now
from orchestrator.report.alerts import delivery
from orchestrator.report.alerts.news import Message, Told, message, now_known
from orchestrator.report.analysis.digest import Digest
from orchestrator.report.analysis.staleness import Staleness
from orchestrator.report.settings import ReportSettings
from orchestrator.store import documents, layout
from orchestrator.store.base import Store

_CLAIM = timedelta(minutes=5)
_GIVE_UP = timedelta(days=7)
_MOST_LETTERS = 200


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


def send_alerts(store: Store, settings: ReportSettings, digest: Digest, stale: Staleness) -> None:
    """Send what is new, and what earlier runs could not send."""
    urls = {hashlib.sha256(url.encode()).hexdigest()[:16]: url for url in settings.alerts.urls}
    me = uuid.uuid4().hex

    def post(stored: AlertState | None) -> AlertState:
        state = stored or AlertState(told=Told(night=digest.night, updated=digest.updated))
        return _claimed(_posted(state, list(urls), settings, digest, stale), urls, me)

    state = documents.update(store, layout.ALERTS, AlertState, post)
    mine = [letter for letter in state.outbox if letter.sender == me] if state else []
    if mine:
        sent = _deliver(mine, urls)
        documents.update(
            store, layout.ALERTS, AlertState, lambda stored: stored and _settled(stored, sent, me)
        )


def _posted(
    state: AlertState,
    addresses: list[str],
    settings: ReportSettings,
    digest: Digest,
    stale: Staleness,
) -> AlertState:
    told = state.told
    behind = (digest.night, digest.updated) < (told.night, told.updated)
    # The night that people were told of may be one that never counted, or has been discarded.
    if behind and told.night in (digest.night, *digest.history.newer):
        return state
    known = now_known(told, digest, stale)
    news = message(told, known, digest, stale, settings)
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
    """Returns the ids of those that went."""
    queues = [[letter for letter in letters if letter.to == to] for to in urls]
    messages = [[letter.message for letter in queue] for queue in queues]
    counts = delivery.send(list(urls.values()), messages)
    return {each.id for queue, count in zip(queues, counts, strict=True) for each in queue[:count]}


def _settled(state: AlertState, sent: set[str], me: str) -> AlertState:
    unsent = (letter for letter in state.outbox if letter.id not in sent)
    outbox = tuple(
        each.replace(sender=None, claimed=None) if each.sender == me else each for each in unsent
    )
    return AlertState(told=state.told, outbox=outbox)
