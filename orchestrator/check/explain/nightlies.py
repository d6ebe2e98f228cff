"""What a Nightwheel store's status document says of a target, and how old a nightly is."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import TYPE_CHECKING

from orchestrator.check.indexes.releases import RemoteFile
from orchestrator.model.accelerator import CPU
from orchestrator.model.target import Target

if TYPE_CHECKING:
    from orchestrator.model.status import ProjectStatus, TargetStatus

NOT_IN_MATRIX = "not in the matrix"
_SILENCE = timedelta(minutes=10)
_WORDS = {
    "pending": "waiting to be built",
    "running": "building now",
    "staged": "built, and about to be published",
    "rejected": "rejected by verification",
    "unroutable": "no pool can build it",
    "skipped": NOT_IN_MATRIX,
}


def status_of(status: "ProjectStatus", target: Target) -> "TargetStatus | None":
    """A project's entry for a target; None if the target is not in its matrix."""
    wanted = target if status.accelerated else Target(target.python, target.platform, CPU)
    return next((entry for entry in status.targets if entry.target == wanted), None)


def is_tonights(entry: "TargetStatus") -> bool:
    """Whether the wheel that installers get for a target is the latest night's."""
    return entry.state in ("published", "reused") and entry.installable is not False


def expiry(file: RemoteFile, status: "ProjectStatus", entry: "TargetStatus | None") -> str:
    """When retention may take a pinned nightly, in words. Empty if the store does not say."""
    made = last_confirmed(file, entry)
    if status.kept_days is None or made is None:
        return ""
    day = date.fromordinal(min(made.toordinal() + status.kept_days, date.max.toordinal()))
    when = f"after {day}" if day >= datetime.now(UTC).date() else "at any time"
    return f"{file.version} may be pruned {when}, unless the index's keepers hold it"


def describe(status: "ProjectStatus", entry: "TargetStatus | None") -> str:
    """What became of a target tonight, in words. Empty when tonight's wheel is there."""
    if entry is None:
        return f"this target is {NOT_IN_MATRIX}"
    if is_tonights(entry):
        return ""
    words = _WORDS.get(entry.state, entry.state)
    silent = datetime.now(UTC) - (entry.alive_until or datetime.now(UTC))
    if entry.state == "running" and silent > _SILENCE:
        words = "its build was started, but nothing has been heard of it"
    if needs := dict.fromkeys(job.partition("/")[0] for job in entry.blocked_by):
        words += f" by {', '.join(needs)}"
    under_way = entry.state in ("pending", "running", "staged")
    if entry.since:
        words += f" (failing since {entry.since})" if under_way else f" since {entry.since}"
    if entry.reason and not under_way:
        words += f": {entry.reason}"
    if entry.last_good_version:
        words += f"; last good version {entry.last_good_version}"
    return f"night of {status.night}: {words}"


def last_confirmed(file: RemoteFile, entry: "TargetStatus | None") -> datetime | None:
    """The end of the last night that built this file or found it current; else its upload."""
    last_good = (entry.last_good_version or "").partition("+")[0] if entry else None
    night = entry.last_good_night if entry and last_good == file.version.public else None
    if not night and (stamp := re.match(r"20\d{6}", str(file.version.dev))):
        with suppress(ValueError):
            night = date.fromisoformat(stamp[0])
    return datetime.combine(night, time.max, UTC) if night else file.uploaded
