"""The site's `after-publish` and `after-promote` commands get each new file, at least once."""

import re
import shutil
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from orchestrator.errors import NightwheelError
from orchestrator.model.record import JobRecord
from orchestrator.runs.records import leases, transitions
from orchestrator.runs.records.ledger import Ledger
from orchestrator.store import layout
from orchestrator.system import environment, process
from orchestrator.text.logs import log
from orchestrator.text.words import some

_TIMEOUT = 3600
#: Windows limits a command line to 8,191 characters.
_BATCH = 30


@dataclass(frozen=True)
class Hook:
    """A command of the site file. `again` is the command line that tries it again."""

    command: str
    again: str = ""
    after: Literal["publish", "promote"] = "publish"

    @property
    def name(self) -> str:
        """Its key in the site file."""
        return f"after-{self.after}"

    @property
    def done(self) -> str:
        """What has happened although it failed."""
        return "the wheels are published" if self.after == "publish" else "the files are promoted"


def hand_over(hook: Hook, wheels: Sequence[Path]) -> None:
    """Run the command on these files.

    The command is the site's own, and so sees this process's whole environment.
    """
    for start in range(0, len(wheels), _BATCH):
        paths = " ".join(map(process.quote, wheels[start : start + _BATCH]))
        parts = re.split(r"""["']?\{(?:wheels|files)\}["']?""", hook.command.strip())
        line = paths.join(parts) if len(parts) > 1 else f"{parts[0]} {paths}"
        result = process.run(line, timeout=_TIMEOUT, secrets=environment.credentials())
        if not result.ok:
            ending = f"exit code {result.code}" if result.ending == "exited" else "a time-out"
            said = "\n".join(result.tail.splitlines()[-20:])
            raise NightwheelError(
                f"{hook.done}, but {hook.name} ended with {ending}\n{said}".rstrip()
            )


def deliver(hook: Hook, ledger: Ledger, job_ids: Collection[str]) -> None:
    """Hand over each of the jobs' wheels that the command has not had.

    A lease on each record keeps two overlapping runs from delivering one wheel twice.
    """
    due = [job_id for job_id in job_ids if transitions.is_undelivered(ledger[job_id])]
    batches, too_large = _batches([ledger[job_id] for job_id in due])
    for batch in batches:
        take = partial(transitions.begin_delivery, lease=leases.lease(2 * _TIMEOUT))
        records = [ledger.change(job_id, take) for job_id in batch]
        records = [r for r in records if r.state == "published" and leases.is_mine(r)]
        done = False
        try:
            with tempfile.TemporaryDirectory(prefix="nightwheel-") as folder:
                wheels = [record.wheel for record in records if record.wheel]
                for wheel in wheels:
                    key = layout.file(wheel.sha256, wheel.filename)
                    ledger.store.download(key, Path(folder, wheel.filename))
                hand_over(hook, [Path(folder, wheel.filename) for wheel in wheels])
            done = True
            log.info(f"ran {hook.name}", wheels=len(wheels))
        except NightwheelError as error:
            raise NightwheelError(f"{error}\n`{hook.again}` tries it again") from None
        finally:
            for record in records:
                ledger.change(record.id, partial(transitions.end_delivery, done=done))
    if too_large:
        raise NightwheelError(
            f"{hook.done}, but {tempfile.gettempdir()} has no room to hand "
            f"{some(too_large, 3)} to {hook.name}; set TMPDIR to a larger folder, and "
            f"`{hook.again}` tries it again"
        )


def _batches(records: Sequence[JobRecord]) -> tuple[list[list[str]], list[str]]:
    """Job ids in groups whose wheels fit into the temporary folder, and wheels that never do."""
    room = shutil.disk_usage(tempfile.gettempdir()).free
    batches: list[list[str]] = []
    too_large, used = [], 0
    for record in records:
        assert record.wheel
        if record.wheel.size > room:
            too_large.append(record.wheel.filename)
            continue
        if not batches or len(batches[-1]) == _BATCH or used + record.wheel.size > room / 2:
            batches.append([])
            used = 0
        batches[-1].append(record.id)
        used += record.wheel.size
    return batches, too_large
