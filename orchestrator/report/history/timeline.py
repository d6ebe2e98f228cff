"""Questions about earlier nights, answered from their sheets."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import NamedTuple

from orchestrator.model.plan import Commit
from orchestrator.model.record import BROKEN, LISTED
from orchestrator.model.run_id import RunId
from orchestrator.report.history.sheet import Inputs, Mark, Sheet, as_of

#: The nights that are kept whole and shown.
WINDOW = 30
_RETIRED_DAYS = 365


class DatedMark(NamedTuple):
    """A job's mark, with the sheet that it is on."""

    sheet: Sheet
    mark: Mark

    @property
    def night(self) -> RunId:
        """The night that the mark is of."""
        return self.sheet.night

    @property
    def inputs(self) -> Inputs:
        """What the job was given on that night."""
        return self.sheet.inputs[self.mark.inputs]

    @property
    def moment(self) -> datetime:
        """The time from which the mark's age is counted."""
        at = datetime.fromtimestamp(self.mark.at, UTC) if self.mark.at else self.sheet.frozen_at
        return as_of(self.night, at)


class History:
    """The nights up to and including `tonight`. Later ones among `sheets` are left out."""

    def __init__(self, tonight: Sheet, sheets: Iterable[Sheet] = ()) -> None:
        sheets = list(sheets)
        others = sorted({sheet.night for sheet in sheets} - {tonight.night})
        #: The real nights after this one, and all nights that lie in the future.
        self.newer = [night for night in others if night > tonight.night and not night.is_future]
        self.future = [night for night in (*others, tonight.night) if night.is_future]
        earlier = (sheet for sheet in sheets if sheet.night < tonight.night)
        self.tonight = tonight
        self.sheets = [*sorted(earlier, key=lambda sheet: sheet.night), tonight]
        self.shown = self.sheets[-WINDOW:]

    def trail(self, job_id: str) -> Iterator[DatedMark]:
        """The job's marks, newest first."""
        for sheet in reversed(self.sheets):
            if mark := sheet.marks.get(job_id):
                yield DatedMark(sheet, mark)

    def last_good(self, job_id: str) -> DatedMark | None:
        """The job's latest mark as published or reused, if any."""
        return next((past for past in self.trail(job_id) if past.mark.state in LISTED), None)

    def failures(self, job_id: str) -> list[DatedMark]:
        """The broken nights since the last good one, newest first."""
        found = []
        for past in self.trail(job_id):
            if past.mark.state in LISTED:
                break
            if past.mark.state in BROKEN:
                found.append(past)
        return found

    def before(self) -> "History | None":
        """The history as it was one night earlier."""
        return History(self.sheets[-2], self.sheets) if len(self.sheets) > 1 else None

    def commits_after(self, night: RunId, recipe: str) -> list[Commit]:
        """A recipe's commits since the given night, newest first."""
        later = (sheet for sheet in reversed(self.sheets) if sheet.night > night)
        commits = (commit for sheet in later for commit in sheet.commits.get(recipe, ()))
        return list({commit.sha: commit for commit in commits}.values())

    def retired(self) -> dict[str, RunId]:
        """The jobs that once were planned and tonight are not, with their first night away."""
        left: dict[str, RunId] = {}
        for sheet, following in zip(self.sheets, self.sheets[1:], strict=False):
            left |= dict.fromkeys(sheet.marks.keys() - following.marks.keys(), following.night)
        return {job_id: left[job_id] for job_id in sorted(left.keys() - self.tonight.marks.keys())}

    def thinned(self) -> Iterator[tuple[Sheet, Sheet | None]]:
        """Each sheet before the window, and what is still needed of it."""
        old = self.sheets[:-WINDOW]
        needed = self._needed() if old else {}
        for sheet in old:
            if sheet.night not in needed:
                yield sheet, None
                continue
            marks = {job_id: sheet.marks[job_id] for job_id in sorted(needed[sheet.night])}
            inputs = {mark.inputs: sheet.inputs[mark.inputs] for mark in marks.values()}
            yield sheet, sheet.replace(marks=marks, inputs=inputs)

    def _needed(self) -> dict[RunId, set[str]]:
        """Where each job was last good, first broken and last planned, and when it left."""
        retired = {
            job_id: left
            for job_id, left in self.retired().items()
            if self.tonight.night.days_after(left) < _RETIRED_DAYS
        }
        needed: dict[RunId, set[str]] = {left: set() for left in retired.values()}
        for job_id in (*self.tonight.marks, *retired):
            newest = next(self.trail(job_id))
            for past in (newest, self.last_good(job_id), *self.failures(job_id)[-1:]):
                if past:
                    needed.setdefault(past.night, set()).add(job_id)
        return needed
