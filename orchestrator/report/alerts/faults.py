"""Tell people that a command could not do its work, without the store, which may be the cause."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.errors import NightwheelError
from orchestrator.model.site import AlertSettings
from orchestrator.system.environment import who

_LONGEST = 2000


@contextmanager
def alerting(command: str, alerts: AlertSettings, title: str) -> Iterator[None]:
    """Send an alert for any error within that ends the command with exit code 3."""
    try:
        yield
    except Exception as error:
        code = getattr(error, "exit_code", NightwheelError.exit_code)
        if alerts.urls and code == NightwheelError.exit_code:
            _send(command, error, alerts, title)
        raise


def _send(command: str, error: Exception, alerts: AlertSettings, title: str) -> None:
    from orchestrator.report.alerts import delivery
    from orchestrator.report.alerts.news import Message, without_mentions
    from orchestrator.report.analysis.digest import Cleaner

    said = str(error) if isinstance(error, NightwheelError | OSError) else repr(error)
    body = f"`nightwheel {command}`, run by {who()}, ended with an error:\n\n{said}"
    text = without_mentions(Cleaner()(body)[:_LONGEST])
    message = Message(f"{title}: {command} could not do its work", text, good=False)
    delivery.send(alerts.urls, [[message]] * len(alerts.urls))
