"""The site file's `[retention]` table."""

from typing import Annotated

from pydantic import Field

from orchestrator.model.base import Duration, Table

_DAY = 86400


class RetentionSettings(Table):
    """What `prune` removes. With this table in the site file, `run` prunes too."""

    max_age: Duration = 60 * _DAY
    """Wheels of older nights are removed."""
    max_nights: Annotated[int, Field(ge=1)] | None = None
    """At most this many nights of each project are kept."""
    grace: Duration = _DAY
    """The time between unlisting a file and deleting it."""
    retire_after: Duration = 30 * _DAY
    """How long the last wheel of a target that left the recipe stays protected."""
    max_deletions: Annotated[int, Field(ge=0)] = 5000
    """The most wheels that one run unlists, and the most that it deletes."""
