"""Keeps `status/` up to date while a night runs, and tells people when it ends."""

import gc
import os
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from orchestrator.errors import RefusedError
from orchestrator.index import tags
from orchestrator.index.conditions import read_listings
from orchestrator.index.journal import read_index
from orchestrator.model import purposes
from orchestrator.model.base import now
from orchestrator.model.plan import Run
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId, latest
from orchestrator.report.dashboard.writing import Dashboard
from orchestrator.report.history import WINDOW, History, HistoryStore, as_of
from orchestrator.report.markdown import markdown
from orchestrator.report.overview import Overview, read_overview, staleness
from orchestrator.report.rows import has_live_lease
from orchestrator.report.settings import ReportSettings, note_applied, remember
from orchestrator.store import layout, record_packs, runs
from orchestrator.store.base import Store, delete_below
from orchestrator.text.logs import log

#: How often pages are written again after a race. The other writer repeats too, so few will do.
_ROUNDS = 4
#: Seconds between updates that only renew leases. Pages say "lost" ten minutes after they expire.
_SIGN_OF_LIFE = 180
#: From so many jobs on, an overview takes megabytes.
_LARGE = 500


class Reporter:
    """Keeps the history, the dashboard and the alerts up with a night.

    Any number may work on one store at once. No fault in reporting fails a night.
    """

    def __init__(self, store: Store, settings: ReportSettings | None = None) -> None:
        """Without a site file's `settings`, it goes by those that the store remembers."""
        self._store, self._given = store, settings
        self._history_store = HistoryStore(store)
        self._lock = threading.RLock()
        self._dashboard = Dashboard(store, settings or ReportSettings())
        self._has_begun = self._has_mended = False
        self._shown: object = None
        self._sign_of_life = 0.0

    def _follow_settings(self) -> None:
        """Go by the store's settings, and write every page again if they have changed.

        A run that began earlier must not bring back what a later site file has made private.
        """
        kept = remember(self._store, None if self._has_begun else self._given)
        if kept.settings != self._dashboard.settings or not kept.applied:
            self._dashboard = Dashboard(self._store, kept.settings)
        if not kept.applied:
            if self._dashboard.is_foreign():
                raise RefusedError(f"{layout.STATUS}index.html is not ours; move it away")
            self._refresh(runs.run_ids(self._store, None))
            self._dashboard.clean_the_rest()
            note_applied(self._store, kept)
            self._has_mended = False
        # Only a site file may remove the logs, and only once no page links to them.
        if self._given and not self._has_begun and not kept.dashboard.public_logs:
            self._dashboard.remove_logs()
        self._has_begun = True

    @contextmanager
    def _writing(self) -> Iterator[None]:
        with self._lock, _logged("the dashboard was not updated"):
            yield

    def update(self, run: Run) -> None:
        """Bring the history, the pages and the status documents up to this moment of the night."""
        records = run.records.values()
        moment = (run.plan, [*map(_without_renewals, records)], [*map(has_live_lease, records)])
        with self._writing():
            is_due = time.monotonic() >= self._sign_of_life and any(moment[2])
            if moment != self._shown or is_due:
                self._follow_settings()
                self._publish(run)
                self._shown, self._sign_of_life = moment, time.monotonic() + _SIGN_OF_LIFE

    def finish(self, run: Run) -> None:
        """Write the last report of a run, and send its alerts.

        The run has ended, though the night may be only partly done.
        """
        overview = front = None
        with self._writing():
            self._follow_settings()
            overview = self._publish(run)
            if run.plan.night.purpose.makes_history:
                front = self._latest(overview)
                self._tidy(front.history)
        self._show_rebuilds_elsewhere(run)
        with _logged("the job records were not packed"):
            if len(run.records) >= record_packs.MANY:
                record_packs.pack(self._store, run.plan.night)
        if path := os.environ.get("GITHUB_STEP_SUMMARY"):
            with (
                _logged("the step summary was not written"),
                Path(path).open("a", encoding="utf-8") as file,
            ):
                shown = self._given or ReportSettings()
                file.write(markdown(overview or Overview(run), shown, self._store.url))
        if not run.plan.night.purpose.makes_history or not (settings := self._given):
            return
        if settings.alerts.urls:
            with _logged("no alert was sent"):
                self._alert(front or read_overview(self._store, run), settings)
        if heartbeat := settings.alerts.heartbeat:
            from orchestrator.report.delivery import beat

            beat(heartbeat)

    def refresh(self, run_ids: Iterable[RunId] = ()) -> None:
        """Write these nights' pages again, and the latest one's, after a change to the index."""
        with self._writing():
            self._follow_settings()
            self._refresh(run_ids)

    def _refresh(self, run_ids: Iterable[RunId]) -> None:
        known = self._history_store.sheets()
        front = latest(known)
        self._dashboard.keep_only(shown := self._shown_nights())
        paged = {run_id for run_id in shown if run_id in known or not run_id.purpose.makes_history}
        for run_id in [*sorted((paged - {front}).intersection(run_ids)), *filter(None, [front])]:
            self._publish_stored(run_id)

    def refresh_for(self, filenames: Iterable[str]) -> None:
        """Refresh the nights that have the version of any of these files."""
        with _logged("the dashboard was not updated"):
            self.refresh(self._runs_with(set(filenames)))

    def _runs_with(self, filenames: set[str]) -> set[RunId]:
        """The runs whose pages show the version of any of these files."""
        names = [tags.parse(filename) for filename in filenames]
        versions = {str(name.version) for name in names}
        found = {
            night
            for night, sheet in self._history_store.sheets().items()
            if any(mark.version in versions for mark in sheet.marks.values())
        }
        if self._dashboard.has_runs_outside_history():
            index = read_index(self._store)
            for project in {name.project for name in names}:
                files = (file for file in index[project].files if file.filename in filenames)
                found.update(*((file.night, *file.lent.values()) for file in files))
        return found

    def forget(self, run_id: RunId) -> None:
        """Take a run out of the history and the dashboard."""
        self._history_store.replace(run_id, None)
        with self._writing():
            self._follow_settings()
        if self._dashboard.is_foreign():
            return
        self._dashboard.remove([run_id])
        if rest := self._history_store.sheets():
            affected = run_id.purpose.makes_history
            self.refresh([*rest, *runs.run_ids(self._store, purposes.COMMIT)] if affected else ())
        elif not runs.run_ids(self._store, None):
            delete_below(self._store, layout.STATUS)
        else:
            self._dashboard.remove_front()

    def _show_rebuilds_elsewhere(self, run: Run) -> None:
        """Refresh the pages of other runs that share a version which this run rebuilt."""
        wheels = (record.wheel for record in run.records.values() if record.state == "published")
        rebuilt = {wheel.filename for wheel in wheels if wheel and wheel.build_number}
        with _logged("the dashboard was not updated"):
            if rebuilt and (others := self._runs_with(rebuilt) - {run.plan.night}):
                self.refresh(others)

    def _publish(self, run: Run) -> Overview:
        """Write the sheet and pages of a run, and take them back if it was discarded meanwhile."""
        night, frozen_at = run.plan.night, run.plan.frozen_at
        if len(run.records) >= _LARGE:
            gc.collect()  # the last overview and its rows refer to each other
        try:
            return self._write(run)
        finally:  # `discard` may have deleted what the write was using
            is_gone = not self._store.stat(layout.plan(night))
            if is_gone and frozen_at in read_index(self._store).head.discarded.get(night, ()):
                self.forget(night)

    def _write(self, run: Run) -> Overview:
        """Pages are written unconditionally, so this repeats if the history or the index moved."""
        if not run.plan.night.purpose.makes_history:
            return self._write_outside_history(run)
        if not self._has_mended:
            self._history_store.mend(run.plan.night)
            self._has_mended = True
        for _ in range(_ROUNDS):
            run, sheet = self._history_store.record(run)
            seen = self._history_store.sheets() | {sheet.night: sheet}
            # The sheet of an earlier night leaves out later yanks, which its pages show.
            tonight = sheet if sheet.night == latest(seen) else None
            entry = tonight or read_index(self._store).head.entry
            listings = read_listings(self._store, run)
            overview = Overview(run, seen.values(), listings, tonight=tonight)
            self._dashboard.write(overview, latest=tonight is not None)
            after = self._history_store.sheets()
            if overview.night == latest(seen) != latest(after):
                self._latest(overview)
            if after == seen and (tonight or entry == read_index(self._store).head.entry):
                break
        return overview

    def _write_outside_history(self, run: Run) -> Overview:
        """A release or a commit run has no sheet, so only the index tells of another writer."""
        for _ in range(_ROUNDS):
            entry = read_index(self._store).head.entry
            overview = Overview(run, (), read_listings(self._store, run))
            self._dashboard.write(overview, latest=False)
            if entry == read_index(self._store).head.entry:
                break
            run = runs.read_run(self._store, run.plan.night) or run
        return overview

    def _latest(self, overview: Overview) -> Overview:
        """The latest night's overview. If it is another night, its pages are written again."""
        newest = latest(self._history_store.sheets()) or overview.night
        run = runs.read_run(self._store, newest) if newest != overview.night else None
        return self._publish(run) if run else overview

    def _tidy(self, history: History) -> None:
        thinned = [(sheet, kept) for sheet, kept in history.thinned() if kept != sheet]
        self._dashboard.keep_only(self._shown_nights())
        for sheet, kept in thinned:
            self._history_store.replace(sheet.night, kept)
        for sheet in history.sheets[-2:-1]:
            if not self._dashboard.is_superseded(sheet.night):
                self._publish_stored(sheet.night)

    def _shown_nights(self) -> set[RunId]:
        """The runs that keep their pages: recent ones that still have a plan to write them from."""
        real = [night for night in sorted(self._history_store.sheets()) if not night.is_future]
        planned = runs.run_ids(self._store, None)
        return {night for night in planned if night.is_future or night not in real[:-WINDOW]}

    def _publish_stored(self, run_id: RunId) -> None:
        if run := runs.unless_damaged(runs.read_run, self._store, run_id):
            self._publish(run)

    def _alert(self, overview: Overview, settings: ReportSettings) -> None:
        from orchestrator.report.alerts import send_alerts

        # Measured in the night's own time, so that building an old night finds nothing stale.
        stale = staleness(overview, settings.alerts.stale_after, as_of(overview.night, now()))
        send_alerts(self._store, settings, overview, stale)


def _without_renewals(record: JobRecord) -> JobRecord:
    is_running = record.state == "running"
    return record.replace(lease=None, writes=0, updated=None) if is_running else record


@contextmanager
def _logged(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        log.warning(what, error=f"{type(error).__name__}: {error}")
