"""What the site file says about reports."""

from dataclasses import dataclass

from orchestrator.model.site import AlertSettings, DashboardSettings, RetentionSettings
from orchestrator.store import layout


@dataclass(frozen=True, kw_only=True)
class ReportSettings:
    """The parts of the site file that reports need."""

    public_url: str | None
    dashboard: DashboardSettings
    alerts: AlertSettings
    retention: RetentionSettings | None = None

    @property
    def dashboard_url(self) -> str | None:
        """The public address of the dashboard, if the site has one."""
        return self.public_url and f"{self.public_url.rstrip('/')}/{layout.STATUS}index.html"
