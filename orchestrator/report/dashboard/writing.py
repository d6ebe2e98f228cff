"""Write the files under `status/`, skipping those that have not changed."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress

from orchestrator.model.attempt import ALSO
from orchestrator.model.run_id import RunId
from orchestrator.report.dashboard import pages, run_list
from orchestrator.report.dashboard.drawings import badge, retired_badge
from orchestrator.report.dashboard.gate import Gate, without_paths
from orchestrator.report.dashboard.projects import project_statuses
from orchestrator.report.dashboard.run_list import ListedRun, RunList
from orchestrator.report.history import WINDOW
from orchestrator.report.markdown import markdown
from orchestrator.report.overview import Overview
from orchestrator.report.rows import Row
from orchestrator.report.settings import ReportSettings
from orchestrator.report.summary import FORMAT, overview_json
from orchestrator.store import documents, layout
from orchestrator.store.base import (
    MissingKeyError,
    Store,
    delete_below,
    holds,
    in_parallel,
)
from orchestrator.text.terminal import without_escapes

_LOGS = f"{layout.STATUS}logs/"
_BADGES = f"{layout.STATUS}badges/"
_PROJECTS = f"{layout.STATUS}projects/"
_RUNS = f"{layout.STATUS}runs.html"
_NIGHTS = f"{layout.STATUS}nights/"
#: In the head of a night's page once it says that there is a newer one.
_SUPERSEDED = b"nightwheel:superseded"
_COMPACT = (",", ":")


def _failing_part(row: Row) -> str:
    """The folder of the further test that cost the job its wheel; empty if none did."""
    tests = row.outcome.further_tests if row.outcome else ()
    return next((f"{ALSO}{t.name}/" for t in tests if t.required and t.result != "passed"), "")


class Dashboard:
    """Writes the pages, badges and status documents below `status/`, skipping unchanged ones."""

    def __init__(self, store: Store, settings: ReportSettings) -> None:
        self._store, self.settings = store, settings
        self._gate = Gate(settings.dashboard.details or settings.dashboard.public_logs)
        self._recipe_pages = pages.RecipePages(settings)
        self._written: set[RunId] = set()
        self._has_front = False
        self._line: dict[RunId, ListedRun] = {}

    def write(self, overview: Overview, *, latest: bool) -> None:
        """Write the night's own folder and, for the `latest` night, the front.

        Logs and recipe pages are written before the pages that link to them.
        """
        overview = self._gate(overview)
        night, folder = overview.night, layout.night_pages(overview.night)
        below = [folder, *[f"{_LOGS}{night}/"] * self.settings.dashboard.public_logs]
        below += [_BADGES, _PROJECTS] * latest
        stamps = {entry.key: entry.stamp for each in below for entry in self._store.list(each)}
        front = self._store.children(layout.STATUS) if night.purpose.makes_history else {}
        stamps |= {key: stamp for key, stamp in front.items() if not key.endswith("/")}
        logs = self._publish_logs(overview, stamps) if self.settings.dashboard.public_logs else {}
        others = self._runs() if night.purpose.makes_history else ()
        earlier = sorted(each for each in others if each.purpose.makes_history and each < night)
        links = pages.Links(logs, [*earlier, night][-WINDOW:])
        recipes = {
            f"{folder}recipes/{name}.html": self._recipe_pages.page(overview, links, name)
            for name in overview.recipes
        }
        self._put_all(recipes, stamps)
        self._put_all(texts := dict(self._documents(overview, links, latest, stamps)), stamps)
        # What is no longer written would keep its details for ever.
        whole = (f"{folder}recipes/", *[_PROJECTS] * latest)
        written = recipes | texts
        left = [key for key in stamps if key.startswith(whole) and key not in written]
        in_parallel(self._store.delete, left)
        self._written.add(night)
        self._has_front |= latest
        if not night.purpose.makes_history:
            if (line := {night: run_list.listed(overview)}) != self._line:
                self._list_runs(line)
                self._line = line
        elif (latest and f"{layout.STATUS}night.json" not in stamps) or _RUNS not in stamps:
            self._list_runs({})

    def is_foreign(self) -> bool:
        """Whether somebody else's page lies where the front page belongs."""
        page = self._store.get(f"{layout.STATUS}index.html")
        is_unknown = page and b' data-root="' not in page.data
        return bool(is_unknown and not self._store.stat(f"{layout.STATUS}night.json"))

    def clean_the_rest(self) -> None:
        """Take away the pages that this writer has not written, and the paths in earlier logs."""
        self.keep_only(self._written)
        if not self._has_front:
            self.remove_front()
        else:
            self._list_runs({})
        for entry in self._store.list(_LOGS) if self.settings.dashboard.public_logs else ():
            self._copy_log(entry.key, entry.key)

    def remove(self, nights: list[RunId]) -> None:
        """Take away these nights' pages and logs."""
        if requested := [night for night in nights if not night.purpose.makes_history]:
            self._list_runs(dict.fromkeys(requested))
        for night in nights:
            delete_below(self._store, layout.night_pages(night))
            delete_below(self._store, f"{_LOGS}{night}/")

    def remove_logs(self) -> None:
        """Take away every public log."""
        delete_below(self._store, _LOGS)

    def keep_only(self, nights: Collection[RunId]) -> None:
        """Put a note in place of every other night's pages, while some page may link to it."""
        folders = _by_run(entry.key for entry in self._store.list(_NIGHTS))
        nightly = sorted(night for night in folders if night.purpose.makes_history)
        ended = [run for run in folders if not run.purpose.makes_history and run not in nights]
        self.remove([*nightly[: -2 * WINDOW], *ended])
        for night in nightly[-2 * WINDOW :]:
            index = f"{layout.night_pages(night)}index.html"
            if night not in nights and (others := [key for key in folders[night] if key != index]):
                self._store.put(index, pages.gone_page(night, self.settings))
                delete_below(self._store, f"{_LOGS}{night}/")
                in_parallel(self._store.delete, others)

    def remove_front(self) -> None:
        """Take away all that tells of the latest night."""
        keys = (entry.key for entry in self._store.list(layout.STATUS))
        in_parallel(
            self._store.delete, [key for key in keys if not key.startswith((_NIGHTS, _LOGS))]
        )
        if self.has_runs_outside_history():
            self._list_runs({})

    def has_runs_outside_history(self) -> bool:
        """Whether a commit run or a release run has pages."""
        return not all(run.purpose.makes_history for run in self._runs())

    def is_superseded(self, night: RunId) -> bool:
        """Whether the night's page has been written since a newer night began, or is no more."""
        with suppress(MissingKeyError):
            head = self._store.read_part(f"{layout.night_pages(night)}index.html", 0, 1000)
            return _SUPERSEDED in head
        return True

    def _list_runs(self, changes: Mapping[RunId, ListedRun | None]) -> None:
        """Change the list of releases and commit runs. Without a night it is the front page too."""

        def change(stored: RunList | None) -> RunList | None:
            lines = {**(stored.runs if stored else {}), **changes}
            kept = {run_id: line for run_id, line in lines.items() if line}
            return RunList(runs=kept) if kept or stored else None

        found = documents.update(self._store, layout.RUN_LIST, RunList, change)
        has_night = bool(self._store.stat(f"{layout.STATUS}night.json"))
        page = pages.runs_page(found or RunList(), self.settings, has_night=has_night)
        keys = [_RUNS] if has_night else [_RUNS, f"{layout.STATUS}index.html"]
        stamps = {key: entry.stamp for key in keys if (entry := self._store.stat(key))}
        self._put_all(dict.fromkeys(keys, page), stamps)
        if documents.read(self._store, layout.RUN_LIST, RunList) != found:
            self._list_runs({})  # another run came in between

    def _runs(self) -> Collection[RunId]:
        """The runs that have a folder."""
        return _by_run(self._store.children(_NIGHTS))

    def _documents(
        self, overview: Overview, links: pages.Links, latest: bool, stored: Collection[str]
    ) -> Iterator[tuple[str, bytes]]:
        as_json = json.dumps(overview_json(overview), separators=_COMPACT).encode()
        summary = markdown(overview, self.settings).encode(errors="replace")
        pages_by_folder = pages.night_pages(overview, self.settings, links, latest=latest)
        for folder, page in pages_by_folder.items():
            yield f"{folder}index.html", page
            yield f"{folder}night.json", as_json
            yield f"{folder}summary.md", summary
        if latest:
            for key, text in _front_documents(overview, self.settings):
                yield key, text.encode()
            for key in stored:
                name = key.removeprefix(_BADGES).removesuffix(".svg")
                if key.startswith(_BADGES) and name not in overview.recipes:
                    yield key, retired_badge(name).encode()

    def _publish_logs(self, overview: Overview, stored: Collection[str]) -> dict[str, str]:
        """Returns the key of each failed job's public log."""
        found = {}
        for row in overview.rows.values():
            if row.look in ("failed", "rejected") and row.record.attempts:
                attempt = row.record.attempts[-1]
                key = f"{_LOGS}{overview.night}/{row.record.id}-{attempt.number}.log"
                with suppress(MissingKeyError):
                    if key not in stored:
                        self._copy_log(attempt.staging + _failing_part(row) + layout.LOG, key)
                    found[row.id] = key
        return found

    def _copy_log(self, source: str, key: str) -> None:
        text = b"".join(self._store.stream(source)).decode(errors="replace")
        self._store.put(key, without_paths(without_escapes(text)).encode())

    def _put_all(self, texts: dict[str, bytes], stamps: dict[str, str]) -> None:
        """Write the texts that differ from what is stored. `stamps` are from a fresh listing.

        A text that has two keys is sent once, and the store copies it.
        """
        first = {text: key for key, text in reversed(texts.items())}

        def put(key: str) -> None:
            data, source = texts[key], first[texts[key]]
            if key not in stamps or not holds(self._store, key, stamps[key], data):
                self._store.put(key, data) if key == source else self._store.copy(source, key)

        in_parallel(put, [key for key in texts if key == first[texts[key]]])
        in_parallel(put, [key for key in texts if key != first[texts[key]]])


def _by_run(keys: Iterable[str]) -> dict[RunId, list[str]]:
    """The keys that lie in a run's folder, by run."""
    found: dict[RunId, list[str]] = {}
    for key in keys:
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
        document = {
            "format": FORMAT,
            **status.model_dump(mode="json"),
            "withheld": overview.withheld,
        }
        yield layout.project_status(status.project), json.dumps(document, separators=_COMPACT)
