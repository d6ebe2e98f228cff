"""Keeps `status/` up to date while a night runs, and tells people when it ends."""

import os
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from orchestrator.index.catalog import tags
from orchestrator.index.catalog.conditions import CatalogReader
from orchestrator.index.catalog.document import read_catalog
from orchestrator.model.base import now
from orchestrator.model.night import Night
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId, latest
from orchestrator.model.site import AlertSettings, DashboardSettings, RetentionSettings
from orchestrator.report.analysis.digest import Digest, read_digest
from orchestrator.report.analysis.rows import has_live_lease
from orchestrator.report.analysis.staleness import staleness
from orchestrator.report.dashboard.writing import Dashboard
from orchestrator.report.history.sheet import Sheet, as_of
from orchestrator.report.history.storage import HistoryStore
from orchestrator.report.history.timeline import WINDOW, History
from orchestrator.report.markdown import markdown
from orchestrator.report.settings import ReportSettings
from orchestrator.store import layout, nights, record_packs
from orchestrator.store.base import Store, delete_below
from orchestrator.text.logs import log

#: Whoever disturbs the last round has rounds of their own still to come.
_ROUNDS = 4
#: Renewed leases are shown this often. Readers take a night for lost ten minutes after its leases.
_SIGN_OF_LIFE = 180


class Reporter:
    """Keeps the history, the dashboard and the alerts up with a night.

    Any number may work on one store at once. No fault in reporting fails a night.
    """

    def __init__(
        self,
        store: Store,
        *,
        public_url: str | None = None,
        dashboard: DashboardSettings | None = None,
        alerts: AlertSettings | None = None,
        retention: RetentionSettings | None = None,
        catalogs: CatalogReader | None = None,
    ) -> None:
        self._store = store
        self._settings = ReportSettings(
            public_url=public_url,
            dashboard=dashboard or DashboardSettings(),
            alerts=alerts or AlertSettings(),
            retention=retention,
        )
        self._catalogs = catalogs or CatalogReader(store)
        self._history_store = HistoryStore(store, self._catalogs)
        self._dashboard = Dashboard(store, self._settings)
        self._lock = threading.Lock()
        self._seen: dict[RunId, Sheet] | None = None
        self._shown: object = None
        self._sign_of_life = 0.0

    def update(self, night: Night) -> None:
        """Bring the history, the pages and the status documents up to this moment of the night."""
        records = night.records.values()
        moment = (night.plan, [*map(_without_renewals, records)], [*map(has_live_lease, records)])
        with self._lock, _logged("the dashboard was not updated"):
            is_due = time.monotonic() >= self._sign_of_life and any(moment[2])
            if moment != self._shown or is_due:
                self._publish(night)
                self._shown, self._sign_of_life = moment, time.monotonic() + _SIGN_OF_LIFE

    def finish(self, night: Night) -> None:
        """Write the last report of a run, and send its alerts.

        The run has ended, though the night may be only partly done.
        """
        digest = front = None
        with self._lock, _logged("the dashboard was not updated"):
            digest = self._publish(night)
            if night.plan.night.is_nightly:
                front = self._latest(digest)
                self._tidy(front.history)
        self._show_rebuilds_elsewhere(night)
        with _logged("the job records were not packed"):
            if len(night.records) >= record_packs.MANY:
                record_packs.pack(self._store, night.plan.night)
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with _logged("the step summary was not written"):
                self._summarise(digest or Digest(night), Path(path))
        if not night.plan.night.is_nightly:
            return
        if self._settings.alerts.urls:
            with _logged("no alert was sent"):
                self._alert(front or read_digest(self._store, night))
        if heartbeat := self._settings.alerts.heartbeat:
            from orchestrator.report.alerts.delivery import beat

            beat(heartbeat)

    def refresh(self, run_ids: Iterable[RunId] = ()) -> None:
        """Write these nights' pages again, and the latest one's, after a change to the index."""
        with self._lock, _logged("the dashboard was not updated"):
            known = self._history_store.sheets()
            front = latest(known)
            self._dashboard.keep_only(shown := self._shown_nights())
            paged = {run_id for run_id in shown if run_id in known or not run_id.is_nightly}
            for run_id in [
                *sorted((paged - {front}).intersection(run_ids)),
                *filter(None, [front]),
            ]:
                self._publish_stored(run_id)

    def refresh_for(self, filenames: Iterable[str]) -> None:
        """Refresh the nights that have the version of any of these files."""
        names = {filename: tags.parse(filename) for filename in filenames}
        versions = {str(name.version) for name in names.values()}
        with _logged("the dashboard was not updated"):
            runs = _nights_with(versions, self._history_store.sheets())
            if self._dashboard.has_further_runs():
                for project in {name.project for name in names.values()}:
                    files = (
                        f for f in read_catalog(self._store, project).files if f.filename in names
                    )
                    runs.update(run for file in files for run in (file.night, *file.lent.values()))
            self.refresh(runs)

    def forget(self, run_id: RunId) -> None:
        """Take a run out of the history and the dashboard."""
        self._history_store.replace(run_id, None)
        self._dashboard.remove([run_id])
        if rest := self._history_store.sheets():
            self.refresh(
                [*rest, *nights.run_ids(self._store, "commit")] if run_id.is_nightly else ()
            )
        elif not nights.run_ids(self._store, None):
            delete_below(self._store, layout.STATUS)
        else:
            self._dashboard.remove_front()

    def _show_rebuilds_elsewhere(self, night: Night) -> None:
        """Other runs share a version that was reused or lent, and their pages name its files."""
        wheels = (record.wheel for record in night.records.values() if record.state == "published")
        filenames = [wheel.filename for wheel in wheels if wheel and wheel.build_number]
        versions = {str(tags.parse(filename).version) for filename in filenames}
        with _logged("the dashboard was not updated"):
            others = _nights_with(versions, self._seen or {}) - {night.plan.night}
            if others or (filenames and self._dashboard.has_further_runs()):
                self.refresh_for(filenames)

    def _publish(self, night: Night) -> Digest:
        """Pages are written without conditions, so whoever was overtaken meanwhile writes again."""
        if not night.plan.night.is_nightly:
            digest = Digest(night, (), self._catalogs.listings(night))
            self._dashboard.write(digest, latest=False)
            return digest
        if self._seen is None:
            self._history_store.mend(night.plan.night)
        for _ in range(_ROUNDS):
            if self._history_store.sheets() != self._seen:
                self._dashboard.forget()
            night, sheet = self._history_store.record(night)
            seen = self._seen = self._history_store.sheets() | {sheet.night: sheet}
            digest = Digest(night, seen.values(), self._catalogs.listings(night))
            self._dashboard.write(digest, latest=digest.night == latest(seen))
            after = self._history_store.sheets()
            if digest.night == latest(seen) != latest(after):
                self._dashboard.forget()
                self._latest(digest)
            if after == seen:
                break
        return digest

    def _latest(self, digest: Digest) -> Digest:
        """The latest night. If that is another, its pages show our night too: write them again."""
        newest = latest(self._history_store.sheets()) or digest.night
        night = nights.read_night(self._store, newest) if newest != digest.night else None
        return self._publish(night) if night else digest

    def _tidy(self, history: History) -> None:
        thinned = [(sheet, kept) for sheet, kept in history.thinned() if kept != sheet]
        self._dashboard.remove([])
        self._dashboard.keep_only(self._shown_nights())
        for sheet, kept in thinned:
            self._history_store.replace(sheet.night, kept)
        for sheet in history.sheets[-2:-1]:
            if not self._dashboard.is_superseded(sheet.night):
                self._publish_stored(sheet.night)

    def _shown_nights(self) -> set[RunId]:
        """A night without a plan could not be written again when its wheels go."""
        real = [night for night in sorted(self._history_store.sheets()) if not night.is_future]
        planned = nights.run_ids(self._store, None)
        return {night for night in planned if night.is_future or night not in real[:-WINDOW]}

    def _publish_stored(self, run_id: RunId) -> None:
        if night := nights.unless_damaged(nights.read_night, self._store, run_id):
            self._publish(night)

    def _summarise(self, digest: Digest, path: Path) -> None:
        with path.open("a", encoding="utf-8") as file:
            file.write(markdown(digest, self._settings))

    def _alert(self, digest: Digest) -> None:
        from orchestrator.report.alerts.outbox import send_alerts

        # Measured in the night's own time, so that building an old night finds nothing stale.
        stale = staleness(digest, self._settings.alerts.stale_after, as_of(digest.night, now()))
        send_alerts(self._store, self._settings, digest, stale)


def _nights_with(versions: Collection[str], sheets: Mapping[RunId, Sheet]) -> set[RunId]:
    return {
        night
        for night, sheet in sheets.items()
        if any(mark.version in versions for mark in sheet.marks.values())
    }


def _without_renewals(record: JobRecord) -> JobRecord:
    is_running = record.state == "running"
    return record.replace(lease=None, revision=0, updated=None) if is_running else record


@contextmanager
def _logged(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning(what, error=f"{type(error).__name__}: {error}")
