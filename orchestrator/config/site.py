"""The site file, `nightwheel.toml`."""

from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator.config.recipe import Defaults, Name, Text
from orchestrator.model.base import Duration, Many, Size, Table
from orchestrator.model.credentials import unambiguous, without_credentials
from orchestrator.model.site import (
    AlertSettings,
    CompilerCacheSettings,
    DashboardSettings,
    PoolSettings,
    ProvenanceSettings,
    RetentionSettings,
    RetrySettings,
    ThirdPartySettings,
)

SITE_FILE = "nightwheel.toml"
DEFAULT_STORE = ".nightwheel"


def public_address(url: str) -> str:
    """A store's address as pages show it, which is without any credentials. Raises ValueError."""
    if not url.startswith(("https://", "http://", "file://")):
        raise ValueError("it must begin with https://, http:// or file://")
    return without_credentials(unambiguous(url))


class ReuseSettings(Table):
    """A recipe that has not changed keeps its last wheels."""

    max_age: Duration = 7 * 86400
    """An unchanged wheel is built again at this age; 0 builds every night."""


class ReleaseSettings(Table):
    """Where promoted files go."""

    after_promote: Text | None = None
    """A shell command that gets the promoted files, as `{files}` or as its last arguments."""
    public_index: bool | None = None
    """Apply the public index's rules to releases. Default: true if `after-promote` is set."""
    max_file_size: Size = 100 << 20
    """Your projects' file size limit on the public index."""

    @property
    def is_public(self) -> bool:
        """Whether releases are meant for the public index."""
        return bool(self.after_promote) if self.public_index is None else self.public_index


class Site(Table):
    """Nightwheel's site file."""

    store: Text = DEFAULT_STORE
    """A folder or `s3://bucket/prefix`. The default lies in the working folder."""
    public_url: Annotated[str, AfterValidator(public_address)] | None = None
    """Where users reach the store's root. A user and password in it are dropped."""
    after_publish: Text | None = None
    """A shell command that gets newly published wheels, as `{wheels}` or as its last arguments."""
    triage_rules: Many[str] = ()
    """Files with the site's own rules for diagnosing logs."""
    lease: Annotated[Duration, Field(ge=2)] = 60
    """How long a `run` may be silent before another machine's `run` takes over its jobs."""
    outage: Duration = 10 * 60
    """How long a run with nothing else to do waits for an unreachable store."""
    pools: dict[Name, PoolSettings] = Field(default_factory=lambda: {"local": PoolSettings()})
    reuse: ReuseSettings = Field(default_factory=ReuseSettings)
    retries: RetrySettings = Field(default_factory=RetrySettings)
    retention: RetentionSettings | None = None
    compiler_cache: CompilerCacheSettings | None = None
    alerts: AlertSettings = Field(default_factory=AlertSettings)
    dashboard: DashboardSettings = Field(default_factory=DashboardSettings)
    third_party: ThirdPartySettings | None = None
    provenance: ProvenanceSettings | None = None
    release: ReleaseSettings = Field(default_factory=ReleaseSettings)
    defaults: Defaults = Field(default_factory=Defaults)

    @property
    def links_to_other_indexes(self) -> bool:
        """Whether the third-party pages may offer files that a plain install would not find."""
        return bool(self.third_party and self.third_party.index)


class AbsentSite(Site):
    """The site's defaults, used where there is no site file.

    Nobody chose them, so they never replace settings that the store remembers.
    """
