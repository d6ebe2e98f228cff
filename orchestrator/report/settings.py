"""What the site file says about reports, and the store's private copy of that.

A command that is run without the site file goes by the copy. It must not put defaults in place of
what the site chose: that would change the dashboard's title, delete its logs, or prune early.
"""

from dataclasses import dataclass, field

from pydantic import Field

from orchestrator.model.base import Document
from orchestrator.model.site import AlertSettings, DashboardSettings, RetentionSettings
from orchestrator.store import documents, layout
from orchestrator.store.base import Store


@dataclass(frozen=True, kw_only=True)
class ReportSettings:
    """The parts of the site file that reports need."""

    public_url: str | None = None
    dashboard: DashboardSettings = field(default_factory=DashboardSettings)
    alerts: AlertSettings = field(default_factory=AlertSettings)
    retention: RetentionSettings | None = None
    #: Whether installs need the third-party pages.
    third_party: bool = False

    @property
    def dashboard_url(self) -> str | None:
        """The public address of the dashboard, if the site has one."""
        return self.public_url and f"{self.public_url.rstrip('/')}/{layout.STATUS}index.html"


class RememberedSettings(Document):
    """The settings that the dashboard was last written with. Alert URLs are secrets, and left out.

    A damaged copy counts as none, and the next command that has the site file replaces it.
    """

    DISPOSABLE = True

    public_url: str | None = None
    dashboard: DashboardSettings = Field(default_factory=DashboardSettings)
    stale_after: float = Field(default_factory=lambda: AlertSettings().stale_after)
    retention: RetentionSettings | None = None
    third_party: bool = False
    #: Whether the pages of earlier nights have been written again with these settings.
    applied: bool = False

    @property
    def settings(self) -> ReportSettings:
        """The settings as reports take them."""
        return ReportSettings(
            public_url=self.public_url,
            dashboard=self.dashboard,
            alerts=AlertSettings(stale_after=self.stale_after),
            retention=self.retention,
            third_party=self.third_party,
        )


def remember(store: Store, settings: ReportSettings | None) -> RememberedSettings:
    """Keep a site file's settings in the store, if any are given. Returns what it then has."""

    def change(kept: RememberedSettings | None) -> RememberedSettings | None:
        if not settings:
            return None
        wanted = RememberedSettings(
            public_url=settings.public_url,
            dashboard=settings.dashboard,
            stale_after=settings.alerts.stale_after,
            retention=settings.retention,
            third_party=settings.third_party,
        )
        return None if kept and kept.replace(applied=False) == wanted else wanted

    kept = documents.update(store, layout.SETTINGS, RememberedSettings, change)
    return kept or RememberedSettings()


def note_applied(store: Store, kept: RememberedSettings) -> None:
    """Note that every page shows these settings, unless the store has been given others."""

    def change(stored: RememberedSettings | None) -> RememberedSettings | None:
        return kept.replace(applied=True) if stored in (None, kept) else None

    documents.update(store, layout.SETTINGS, RememberedSettings, change)


def recall(store: Store) -> ReportSettings:
    """The settings that the store remembers; the defaults if it has never been given any."""
    return remember(store, None).settings
