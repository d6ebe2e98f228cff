"""The sheets in the store: one small document a night, so tonight's writes cost one night."""

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.errors import FormatError
from orchestrator.index.catalog.conditions import CatalogReader, conditions_of
from orchestrator.model.night import Night
from orchestrator.model.run_id import RunId
from orchestrator.report.history.sheet import Sheet, sheet_of
from orchestrator.report.history.timeline import WINDOW
from orchestrator.store import documents, layout, nights
from orchestrator.store.base import Entry, Store, in_parallel
from orchestrator.text.logs import log


class HistoryStore:
    """The history in a store: one sheet for each night.

    Reads a sheet again only when it has changed.
    """

    def __init__(self, store: Store, catalogs: CatalogReader | None = None) -> None:
        self._store, self._catalogs = store, catalogs or CatalogReader(store)
        self._read: dict[Entry, Sheet | None] = {}

    def sheets(self) -> dict[RunId, Sheet]:
        """Every sheet that can be read, by night."""
        listed = list(self._store.list(layout.HISTORY))
        self._read = dict(zip(listed, in_parallel(self._sheet, listed), strict=True))
        return {sheet.night: sheet for sheet in self._read.values() if sheet}

    def record(self, night: Night) -> tuple[Night, Sheet]:
        """Store the night's sheet. Returns the night with what other machines know of it."""

        def change(stored: Sheet | None) -> Sheet:
            nonlocal night
            sheet = self._sheet_of(night)
            if stored and (newer := self._caught_up(night, sheet, stored)):
                night, sheet = newer, self._sheet_of(newer)
            return sheet

        sheet = documents.update(self._store, layout.sheet(night.plan.night), Sheet, change)
        assert sheet is not None
        return night, sheet

    def mend(self, tonight: RunId) -> None:
        """Write the sheets of recent runs that were killed before they could report."""
        sheets = self.sheets()
        recent = [
            run_id
            for run_id in nights.run_ids(self._store)
            if run_id < tonight and tonight.days_after(run_id) < WINDOW
        ]
        for run_id in recent:
            if run_id not in sheets or (run_id == recent[-1] and not sheets[run_id].ended):
                with _skipping():
                    if night := nights.read_night(self._store, run_id):
                        self.record(night)

    def replace(self, night: RunId, sheet: Sheet | None) -> None:
        """Overwrite a night's sheet or, given None, delete it."""
        if sheet is None:
            self._store.delete(layout.sheet(night))
        else:
            documents.write(self._store, layout.sheet(night), sheet)

    def _sheet_of(self, night: Night) -> Sheet:
        return sheet_of(night, conditions_of(night, self._catalogs.listings(night)))

    def _sheet(self, listed: Entry) -> Sheet | None:
        if listed in self._read:
            return self._read[listed]
        with _skipping():
            return documents.read_listed(self._store, listed, Sheet)
        return None

    def _caught_up(self, night: Night, mine: Sheet, stored: Sheet) -> Night | None:
        """The night with those parts read again that another writer saw later than we did."""
        behind = {
            job_id
            for job_id, mark in stored.marks.items()
            if job_id not in mine.marks or mark.at > mine.marks[job_id].at
        }
        if not behind:
            return None
        plan = night.plan
        if behind - mine.marks.keys():
            plan = nights.read_plan(self._store, plan.night) or plan
        keys = [layout.record(plan.night, job_id) for job_id in behind]
        return Night(plan, {**night.records, **nights.read_records(self._store, keys)})


@contextmanager
def _skipping() -> Iterator[None]:
    """One unreadable night must not take the others' history with it."""
    try:
        yield
    except FormatError as error:
        log.warning("a night is left out of the history", error=str(error))
