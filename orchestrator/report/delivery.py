"""Send messages through Apprise, and fetch the heartbeat. URLs are secrets, and never logged."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from orchestrator.errors import MissingExtraError, NightwheelError, UnreachableError, UsageError
from orchestrator.model.site import AlertSettings
from orchestrator.report.overview import Cleaner
from orchestrator.system.environment import who
from orchestrator.system.threads import in_background
from orchestrator.text.logs import log

if TYPE_CHECKING:
    from apprise import Apprise

#: Seconds that all alerts together, and again the heartbeat, may take.
PATIENCE = 20.0

_VARIABLE = re.compile(r"\$(?:(\$)|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})")

_LONGEST = 2000
_MENTION = re.compile(r"(@(?=everyone|here|channel|all|room)|<(?=[!@]))")


@dataclass(frozen=True)
class Message:
    """The text of one alert, and whether it is good news."""

    title: str
    body: str
    good: bool


def without_mentions(text: str) -> str:
    """The text with its mentions broken, so that a commit's subject cannot ping a chat room."""
    return _MENTION.sub("\\1\u200b", text)


def send(urls: Sequence[str], queues: Sequence[Sequence[Message]]) -> list[int]:
    """Send each URL its messages in order, until one fails. Returns how many went to each."""
    counts = [0] * len(urls)

    def send_queue(number: int) -> None:
        for message in queues[number]:
            _notify(_expanded(urls[number]), message)
            counts[number] += 1

    calls = {f"alerts.urls[{n + 1}]": partial(send_queue, n) for n in range(len(urls))}
    _within_patience("an alert was not sent; the next run tries again", calls)
    return list(counts)


def beat(url: str) -> None:
    """Fetch the heartbeat URL, to say that a run has published."""
    _within_patience("the heartbeat failed", {"alerts.heartbeat": lambda: _get(_expanded(url))})


def _expanded(url: str) -> str:
    def value(match: re.Match[str]) -> str:
        name = match[2] or match[3]
        # Hosted CI sets a secret that does not exist to the empty string.
        if found := match[1] or os.environ.get(name, "").strip():
            return found
        raise UsageError(f"the variable {name} is not set")

    return _VARIABLE.sub(value, url)


def check_settings(alerts: AlertSettings) -> None:
    """Check that alerts and the heartbeat could be sent, without sending any. Raises UsageError."""
    _expanded(alerts.heartbeat or "")
    for url in alerts.urls:
        _sender(_expanded(url))


def send_test(url: str) -> None:
    """Send a message which says only that alerts arrive. Raises NightwheelError."""
    body = f"Alerts reach you here. {who()} ran `nightwheel doctor --alert`."
    _notify(_expanded(url), Message("Nightwheel: a test", body, good=True))


def _sender(url: str) -> "Apprise":
    try:
        import apprise
    except ImportError:
        raise MissingExtraError("Sending alerts", "alerts") from None

    # Apprise's own threads would hold the process at its exit.
    sender = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
    if not sender.add(url):
        raise UsageError("Apprise does not understand the URL")
    return sender


def _notify(url: str, message: Message) -> None:
    sender = _sender(url)
    import apprise

    kind = apprise.NotifyType.SUCCESS if message.good else apprise.NotifyType.FAILURE
    text = apprise.NotifyFormat.TEXT
    if not sender.notify(message.body, message.title, notify_type=kind, body_format=text):
        raise UnreachableError("the service did not answer, or refused the message")


def _get(url: str) -> None:
    from orchestrator.network.fetch import Fetcher
    from orchestrator.network.index_settings import IndexSettings, ca_bundle

    settings = IndexSettings(cert=ca_bundle(), timeout=PATIENCE / 4, retries=2)
    with Fetcher(settings, cache=False) as fetcher:
        try:
            status = fetcher.ask(fetcher.admit(url) if urlsplit(url).username else url).status
        except UnreachableError:
            # Its message has the URL.
            raise UnreachableError("the service did not answer, or was out of order") from None
    if status >= 400:
        raise UnreachableError(f"the answer was HTTP {status}")


def _within_patience(failure: str, calls: Mapping[str, Callable[[], None]]) -> None:
    """Make the calls at once, each named for its setting; log those that fail or do not end."""
    results = {name: in_background(call) for name, call in calls.items()}
    wait(results.values(), PATIENCE)
    for name, result in results.items():
        if not result.done():
            log.warning(failure, setting=name, reason=f"no answer in {PATIENCE:g} seconds")
        elif error := result.exception():
            # Only our own messages are known to be free of the URL.
            reason = str(error) if isinstance(error, NightwheelError) else type(error).__name__
            log.warning(failure, setting=name, reason=reason)


@contextmanager
def alerting(command: str, alerts: AlertSettings, title: str) -> Iterator[None]:
    """Send an alert for any error within that ends the command with exit code 3.

    It does not use the store, which may be the cause.
    """
    try:
        yield
    except Exception as error:
        code = getattr(error, "exit_code", NightwheelError.exit_code)
        if alerts.urls and code == NightwheelError.exit_code:
            said = str(error) if isinstance(error, NightwheelError | OSError) else repr(error)
            body = f"`nightwheel {command}`, run by {who()}, ended with an error:\n\n{said}"
            text = without_mentions(Cleaner()(body)[:_LONGEST])
            message = Message(f"{title}: {command} could not do its work", text, good=False)
            send(alerts.urls, [[message]] * len(alerts.urls))
        raise
