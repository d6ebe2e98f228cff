"""The site file's `[retention]` table."""

from typing import Annotated

from pydantic import Field

from orchestrator.model.base import Duration, Table

_DAY = 86400


class RetentionSettings(Table):
    """What `prune` removes. With this table in the site file, `run` prunes too."""

    max_age: Duration = 60 * _DAY
    """A wheel expires when the last night that built or reused it is older than this."""
    max_nights: Annotated[int, Field(ge=1)] | None = None
    """Wheels beyond this many of a project's newest nights expire too."""
    grace: Duration = _DAY
    """The time between unlisting a file and deleting it."""
    retire_after: Duration = 30 * _DAY
    """How long a target's last wheel stays protected, from the first night without the target."""
    max_deletions: Annotated[int, Field(ge=0)] = 5000
    """The most wheels that one prune unlists, and the most that it deletes. The rest wait."""
