"""The site file's `[retention]` table."""

from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator.model.base import Duration, Table, format_duration, parse_duration

_DAY = 86400


def parse_age(value: object) -> float:
    """Nights are counted in days, so `60` or `1m` is a slip that would prune nearly everything."""
    if 0 < (seconds := parse_duration(value)) < _DAY:
        raise ValueError(f"{format_duration(seconds)} is less than a day; write it like '60d'")
    return seconds


Age = Annotated[Duration, AfterValidator(parse_age)]


class RetentionSettings(Table):
    """What `prune` removes. With this table in the site file, `run` prunes too."""

    max_age: Age = 60 * _DAY
    """A wheel expires when the last night that built or reused it is older than this."""
    max_nights: Annotated[int, Field(ge=1)] | None = None
    """Wheels beyond this many of a project's newest nights expire too."""
    grace: Duration = _DAY
    """The time between unlisting a file and deleting it."""
    retire_after: Age = 30 * _DAY
    """How long a target's last wheel stays protected, from the first night without the target."""
    max_deletions: Annotated[int, Field(ge=0)] = 5000
    """The most wheels that one prune unlists, and the most that it deletes. The rest wait."""
