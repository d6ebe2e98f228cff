"""The sheets in the store: one small document a night, so tonight's writes cost one night."""

from concurrent.futures import ThreadPoolExecutor
from datetime import date

from orchestrator.model.night import Night
from orchestrator.report.history import History
from orchestrator.report.sheet import Sheet, sheet_of
from orchestrator.store import documents, layout, nights
from orchestrator.store.base import Store

_SHEETS = f"{layout.STATE}history/"


class Archive:
    """Reads a sheet again only when it has changed."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._read: dict[tuple[str, str], Sheet | None] = {}

    def sheets(self) -> dict[date, Sheet]:
        listed = [(entry.key, entry.stamp) for entry in self._store.list(_SHEETS)]
        with ThreadPoolExecutor(8) as threads:
            self._read = dict(zip(listed, threads.map(self._sheet, listed), strict=True))
        return {sheet.night: sheet for sheet in self._read.values() if sheet}

    def record(self, night: Night) -> tuple[Night, Sheet]:
        """Store the night's sheet. Returns the night with what other machines know of it."""

        def change(stored: Sheet | None) -> Sheet:
            nonlocal night
            sheet = sheet_of(night)
            if stored and (newer := self._caught_up(night, sheet, stored)):
                night, sheet = newer, sheet_of(newer)
            return sheet

        sheet = documents.update(self._store, _key(night.plan.night), Sheet, change)
        assert sheet is not None
        return night, sheet

    def thin(self, history: History) -> list[date]:
        """Cut down the sheets that have left the window, and return the nights of those changed."""
        changed = [(sheet, kept) for sheet, kept in history.thinned() if kept != sheet]
        for sheet, kept in changed:
            if kept is None:
                self._store.delete(_key(sheet.night))
            else:
                documents.write(self._store, _key(sheet.night), kept)
        return [sheet.night for sheet, _ in changed]

    def _sheet(self, listed: tuple[str, str]) -> Sheet | None:
        return self._read.get(listed) or documents.read(self._store, listed[0], Sheet)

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


def read_history(store: Store | None, night: Night) -> History:
    """The night and, given a store, those before it. Writes nothing."""
    return History(sheet_of(night), Archive(store).sheets().values() if store else ())


def _key(night: date) -> str:
    return f"{_SHEETS}{night}.json"
