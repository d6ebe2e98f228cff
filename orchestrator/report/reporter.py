"""Keeps `status/` up to date while a night runs, and tells people when it ends."""

import json

from orchestrator.model.night import Night
from orchestrator.model.reporting import AlertSettings, DashboardSettings
from orchestrator.report.archive import Archive
from orchestrator.report.digest import Digest
from orchestrator.report.history import History
from orchestrator.report.projects import project_statuses
from orchestrator.report.summary import digest_json
from orchestrator.store import documents, layout
from orchestrator.store.base import Store


class Reporter:
    def __init__(
        self,
        store: Store,
        *,
        public_url: str | None = None,
        dashboard: DashboardSettings | None = None,
        alerts: AlertSettings | None = None,
    ) -> None:
        self._store = store
        self._archive = Archive(store)

    def update(self, night: Night) -> None:
        night, sheet = self._archive.record(night)
        sheets = self._archive.sheets()
        digest = Digest(night, History(sheet, sheets.values()))
        if digest.night == max(sheets):
            self._store.put(f"{layout.STATUS}night.json", json.dumps(digest_json(digest)).encode())
            for status in project_statuses(digest):
                documents.write(self._store, layout.project_status(status.project), status)

    def finish(self, night: Night) -> None:
        self.update(night)
