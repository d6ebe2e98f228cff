"""The site file's `[alerts]` and `[dashboard]` tables."""

from orchestrator.model.base import Duration, Many, Table


class AlertSettings(Table):
    """Who is told when something changes. `$NAME` in a URL is read from the environment."""

    urls: Many[str] = ()
    """Apprise URLs for chat, mail and webhooks."""
    heartbeat: str | None = None
    """A URL that is fetched after each run that publishes."""
    stale_after: Duration = 2 * 86400
    """A required target without a good wheel for this long is stale."""


class DashboardSettings(Table):
    """The public pages under `status/`."""

    title: str = "Nightly wheels"
    """The heading of the pages."""
    public_logs: bool = False
    """Publish the full logs of failed jobs, not only excerpts."""
