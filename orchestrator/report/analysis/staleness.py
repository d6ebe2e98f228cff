"""Whether nights still run, and which required targets have gone too long without a wheel."""

from dataclasses import dataclass
from datetime import datetime

from orchestrator.report.analysis.digest import Digest
from orchestrator.report.analysis.rows import Row
from orchestrator.report.history.sheet import as_of


@dataclass(frozen=True, kw_only=True)
class Staleness:
    """The required targets whose wheels are too old, and whether nights still run.

    `limit` and `silence`, the time since a night last ran, are seconds.
    """

    at: datetime
    limit: float
    silence: float
    rows: list[Row]

    @property
    def silent(self) -> bool:
        """Whether no night has run within the limit."""
        return self.silence > self.limit

    @property
    def fresh(self) -> bool:
        """Whether nights run and no required target is stale."""
        return not self.silent and not self.rows


def staleness(digest: Digest, limit: float, moment: datetime) -> Staleness:
    """Find the required targets that have had no good wheel within the limit.

    A target that never had a wheel is stale too, except while its first night is building.
    """
    building = "running" in digest.counts

    def is_stale(row: Row) -> bool:
        hopeless = not row.last_good and (bool(row.failures) or not building)
        return hopeless or waited(row, moment) > limit

    return Staleness(
        at=moment,
        limit=limit,
        silence=(moment - digest.as_of).total_seconds(),
        rows=[row for row in digest.rows.values() if row.job.required and is_stale(row)],
    )


def waited(row: Row, moment: datetime) -> float:
    """Seconds since the last good wheel or, if there never was one, since it was first planned."""
    if row.last_good:
        return (moment - row.last_good.moment).total_seconds()
    first = list(row.history.trail(row.id))[-1]
    return (moment - as_of(first.night, first.sheet.frozen_at)).total_seconds()
