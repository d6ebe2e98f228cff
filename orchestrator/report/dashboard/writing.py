"""Write the files under `status/`, skipping those that have not changed."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from orchestrator.model.attempt import ALSO
from orchestrator.model.run_id import RunId
from orchestrator.report.dashboard import pages
from orchestrator.report.dashboard.drawings import badge, retired_badge
from orchestrator.report.dashboard.projects import project_statuses
from orchestrator.report.history import WINDOW
from orchestrator.report.markdown import markdown
from orchestrator.report.overview import Overview
from orchestrator.report.rows import Row
from orchestrator.report.settings import ReportSettings
from orchestrator.report.summary import FORMAT, overview_json
from orchestrator.store import layout
from orchestrator.store.base import (
    MissingKeyError,
    Store,
    delete_below,
    holds,
    in_parallel,
)

_LOGS = f"{layout.STATUS}logs/"
_BADGES = f"{layout.STATUS}badges/"
_NIGHTS = f"{layout.STATUS}nights/"
#: In the head of a night's page once it says that there is a newer one.
_SUPERSEDED = b"nightwheel:superseded"


def _failing_part(row: Row) -> str:
    """The folder of the further test that cost the job its wheel; empty if none did."""
    tests = row.outcome.further_tests if row.outcome else ()
    return next((f"{ALSO}{t.name}/" for t in tests if t.required and t.result != "passed"), "")


class Dashboard:
    """Writes the pages, badges and status documents below `status/`, skipping unchanged ones."""

    def __init__(self, store: Store, settings: ReportSettings) -> None:
        self._store, self._settings = store, settings

    def write(self, overview: Overview, *, latest: bool) -> None:
        """Write the night's own folder and, for the `latest` night, the front.

        Logs and recipe pages are written before the pages that link to them.
        """
        stamps = {entry.key: entry.stamp for entry in self._store.list(layout.STATUS)}
        logs = self._publish_logs(overview, stamps) if self._settings.dashboard.public_logs else {}
        others = _by_run(stamps) if overview.night.purpose.makes_history else ()
        folders = sorted(
            {*(night for night in others if night.purpose.makes_history), overview.night}
        )
        links = pages.Links(logs, [night for night in folders if night <= overview.night][-WINDOW:])
        folder, settings = layout.night_pages(overview.night), self._settings
        recipes = {
            f"{folder}recipes/{name}.html": pages.recipe_page(overview, settings, links, name)
            for name in overview.recipes
        }
        self._put_all(recipes, stamps)
        self._put_all(dict(self._documents(overview, links, latest, stamps)), stamps)

    def remove(self, nights: list[RunId]) -> None:
        """Take away these nights' pages and logs."""
        for night in nights:
            delete_below(self._store, layout.night_pages(night))
            delete_below(self._store, f"{_LOGS}{night}/")

    def remove_logs(self) -> None:
        """Take away every public log."""
        delete_below(self._store, _LOGS)

    def keep_only(self, nights: Collection[RunId]) -> None:
        """Put a note in place of every other night's pages, while some page may link to it."""
        folders = self._folders()
        nightly = sorted(night for night in folders if night.purpose.makes_history)
        ended = [run for run in folders if not run.purpose.makes_history and run not in nights]
        self.remove([*nightly[: -2 * WINDOW], *ended])
        for night in nightly[-2 * WINDOW :]:
            index = f"{layout.night_pages(night)}index.html"
            if night not in nights and (others := [key for key in folders[night] if key != index]):
                self._store.put(index, pages.gone_page(night, self._settings).encode())
                delete_below(self._store, f"{_LOGS}{night}/")
                in_parallel(self._store.delete, others)

    def remove_front(self) -> None:
        """Take away all that tells of the latest night."""
        keys = (entry.key for entry in self._store.list(layout.STATUS))
        in_parallel(
            self._store.delete, [key for key in keys if not key.startswith((_NIGHTS, _LOGS))]
        )

    def has_runs_outside_history(self) -> bool:
        """Whether a commit run or a release run has pages."""
        return not all(run.purpose.makes_history for run in self._folders())

    def is_superseded(self, night: RunId) -> bool:
        """Whether the night's page has been written since a newer night began, or is no more."""
        with suppress(MissingKeyError):
            head = self._store.read_part(f"{layout.night_pages(night)}index.html", 0, 1000)
            return _SUPERSEDED in head
        return True

    def _folders(self) -> dict[RunId, list[str]]:
        return _by_run(entry.key for entry in self._store.list(_NIGHTS))

    def _documents(
        self, overview: Overview, links: pages.Links, latest: bool, stored: Collection[str]
    ) -> Iterator[tuple[str, str]]:
        as_json = json.dumps(overview_json(overview))
        summary = markdown(overview, self._settings)
        for folder in [layout.night_pages(overview.night)] + [layout.STATUS] * latest:
            front = folder == layout.STATUS
            yield (
                f"{folder}index.html",
                pages.night_page(overview, self._settings, links, front=front),
            )
            yield f"{folder}night.json", as_json
            yield f"{folder}summary.md", summary
        if latest:
            yield from _front_documents(overview, self._settings)
            for key in stored:
                name = key.removeprefix(_BADGES).removesuffix(".svg")
                if key.startswith(_BADGES) and name not in overview.recipes:
                    yield key, retired_badge(name)

    def _publish_logs(self, overview: Overview, stored: Collection[str]) -> dict[str, str]:
        """Returns the key of each failed job's public log."""
        found = {}
        for row in overview.rows.values():
            if row.look in ("failed", "rejected") and row.record.attempts:
                attempt = row.record.attempts[-1]
                key = f"{_LOGS}{overview.night}/{row.record.id}-{attempt.number}.log"
                with suppress(MissingKeyError):
                    if key not in stored:
                        self._store.copy(attempt.staging + _failing_part(row) + layout.LOG, key)
                    found[row.id] = key
        return found

    def _put_all(self, texts: dict[str, str], stamps: dict[str, str]) -> None:
        """Write the texts that differ from what is stored. `stamps` are from a fresh listing."""

        def put(key: str) -> None:
            data = texts[key].encode(errors="replace")
            if key not in stamps or not holds(self._store, key, stamps[key], data):
                self._store.put(key, data)

        in_parallel(put, texts)


def _by_run(keys: Iterable[str]) -> dict[RunId, list[str]]:
    """The keys that lie in a run's folder, by run."""
    found: dict[RunId, list[str]] = {}
    for key in (key for key in keys if key.startswith(_NIGHTS)):
        with suppress(ValueError):
            found.setdefault(RunId.parse(key.split("/")[2]), []).append(key)
    return found


def _front_documents(overview: Overview, settings: ReportSettings) -> Iterator[tuple[str, str]]:
    yield (
        f"{layout.STATUS}badge.svg",
        badge("nightly", overview.night, list(overview.rows.values())),
    )
    for name, rows in overview.recipes.items():
        yield f"{_BADGES}{name}.svg", badge(name, overview.night, rows)
    for status in project_statuses(overview, settings.retention):
        yield (
            layout.project_status(status.project),
            json.dumps({"format": FORMAT, **status.model_dump(mode="json")}),
        )
