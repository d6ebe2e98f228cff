"""What lies under `status/`, written only where it has changed."""

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import suppress

from orchestrator.errors import FormatError
from orchestrator.model.further_tests import ALSO
from orchestrator.model.run_id import RunId
from orchestrator.report.analysis.digest import Digest
from orchestrator.report.analysis.rows import Row
from orchestrator.report.dashboard import pages
from orchestrator.report.dashboard.badges import badge, retired_badge
from orchestrator.report.dashboard.projects import project_statuses
from orchestrator.report.history.timeline import WINDOW
from orchestrator.report.markdown import markdown
from orchestrator.report.settings import ReportSettings
from orchestrator.report.summary import FORMAT, digest_json
from orchestrator.store import layout
from orchestrator.store.base import (
    Blob,
    Entry,
    MissingKeyError,
    Store,
    delete_below,
    in_parallel,
    is_content_etag,
    s3_etag,
)

_LOGS = f"{layout.STATUS}logs/"
_BADGES = f"{layout.STATUS}badges/"
_NIGHTS = f"{layout.STATUS}nights/"
#: In the head of a night's page once it says that there is a newer one.
_SUPERSEDED = b"nightwheel:superseded"
_OUR_START = f'{{"format": {FORMAT},'.encode()


def _failing_part(row: Row) -> str:
    """The folder of the further test that cost the job its wheel; empty if none did."""
    tests = row.outcome.further_tests if row.outcome else ()
    return next((f"{ALSO}{t.name}/" for t in tests if t.required and t.result != "passed"), "")


class Dashboard:
    """Writes the pages, badges and status documents below `status/`, skipping unchanged ones."""

    def __init__(self, store: Store, settings: ReportSettings) -> None:
        self._store, self._settings = store, settings
        self._written: dict[str, bytes] = {}
        self._rendered: dict[str, object] = {}
        self._logs: set[str] = set()
        #: The stamps that the latest listings gave.
        self._listed: dict[str, str] = {}

    def write(self, digest: Digest, *, latest: bool) -> None:
        """Write the night's own folder and, for the `latest` night, the front.

        Links never dangle.
        """
        self._listed = {}
        logs = self._publish_logs(digest) if self._settings.dashboard.public_logs else {}
        others = self._folders() if digest.night.is_nightly else ()
        folders = sorted({*(night for night in others if night.is_nightly), digest.night})
        links = pages.Links(logs, [night for night in folders if night <= digest.night][-WINDOW:])
        try:
            self._put_all(dict(self._recipe_pages(digest, links)))
        except BaseException:
            self.forget()
            raise
        self._put_all(dict(self._documents(digest, links, latest)))
        self._listed = {}

    def forget(self) -> None:
        """Forget what has been written, because another writer has been at work and it may no
        longer be there.
        """
        self._written.clear()
        self._rendered.clear()

    def remove(self, nights: list[RunId]) -> None:
        """Take away these nights' pages, and any logs that the site no longer wants public."""
        prefixes = [
            prefix for night in nights for prefix in (layout.night_pages(night), f"{_LOGS}{night}/")
        ]
        for prefix in prefixes + [_LOGS] * (not self._settings.dashboard.public_logs):
            delete_below(self._store, prefix)

    def keep_only(self, nights: Collection[RunId]) -> None:
        """Put a note in place of every other night's pages, while some page may link to it."""
        folders = self._folders()
        nightly = sorted(night for night in folders if night.is_nightly)
        ended = [run for run in folders if not run.is_nightly and run not in nights]
        self.remove([*nightly[: -2 * WINDOW], *ended])
        for night in nightly[-2 * WINDOW :]:
            index = f"{layout.night_pages(night)}index.html"
            if night not in nights and (others := [key for key in folders[night] if key != index]):
                self._put(index, pages.gone_page(night, self._settings))
                delete_below(self._store, f"{_LOGS}{night}/")
                in_parallel(self._store.delete, others)

    def remove_front(self) -> None:
        """Take away all that tells of the latest night."""
        keys = (entry.key for entry in self._store.list(layout.STATUS))
        in_parallel(
            self._store.delete, [key for key in keys if not key.startswith((_NIGHTS, _LOGS))]
        )

    def has_further_runs(self) -> bool:
        """Whether a commit run or a release run has pages."""
        return not all(run.is_nightly for run in self._folders())

    def is_superseded(self, night: RunId) -> bool:
        """Whether the night's page has been written since a newer night began, or is no more."""
        with suppress(MissingKeyError):
            head = self._store.read_part(f"{layout.night_pages(night)}index.html", 0, 1000)
            return _SUPERSEDED in head
        return True

    def _list(self, prefix: str) -> list[Entry]:
        entries = list(self._store.list(prefix))
        self._listed |= {entry.key: entry.stamp for entry in entries}
        return entries

    def _folders(self) -> dict[RunId, list[str]]:
        found: dict[RunId, list[str]] = {}
        for entry in self._list(_NIGHTS):
            with suppress(ValueError):
                found.setdefault(RunId.parse(entry.key.split("/")[2]), []).append(entry.key)
        return found

    def _recipe_pages(self, digest: Digest, links: pages.Links) -> Iterator[tuple[str, str]]:
        """They are the dear part, so one is rendered only when something on it has changed."""
        for name, rows in digest.recipes.items():
            key = f"{layout.night_pages(digest.night)}recipes/{name}.html"
            jobs = [
                (r.record, r.condition, r.look, r.last_good, links.logs.get(r.id)) for r in rows
            ]
            shown = (
                jobs,
                digest.plan.skipped,
                digest.history.sheets[:-1],
                digest.history.newer[-1:],
                links.nights,
            )
            if self._rendered.get(key) != shown:
                self._rendered[key] = shown
                yield key, pages.recipe_page(digest, self._settings, links, name)

    def _documents(
        self, digest: Digest, links: pages.Links, latest: bool
    ) -> Iterator[tuple[str, str]]:
        as_json = json.dumps(digest_json(digest))
        summary = markdown(digest, self._settings)
        for folder in [layout.night_pages(digest.night)] + [layout.STATUS] * latest:
            front = folder == layout.STATUS
            yield (
                f"{folder}index.html",
                pages.night_page(digest, self._settings, links, front=front),
            )
            yield f"{folder}night.json", as_json
            yield f"{folder}summary.md", summary
        if latest:
            yield from _front_documents(digest, self._settings)
            for entry in self._list(_BADGES):
                name = entry.key.removeprefix(_BADGES).removesuffix(".svg")
                if name not in digest.recipes:
                    yield entry.key, retired_badge(name)

    def _publish_logs(self, digest: Digest) -> dict[str, str]:
        """Returns the key of each failed job's public log."""
        found = {}
        for row in digest.rows.values():
            if row.look in ("failed", "rejected") and row.record.attempts:
                attempt = row.record.attempts[-1]
                key = f"{_LOGS}{digest.night}/{row.record.id}-{attempt.number}.log"
                with suppress(MissingKeyError):
                    if key not in self._logs and not self._store.stat(key):
                        self._store.copy(attempt.staging + _failing_part(row) + layout.LOG, key)
                    self._logs.add(key)
                    found[row.id] = key
        return found

    def _put_all(self, texts: dict[str, str]) -> None:
        in_parallel(lambda key: self._put(key, texts[key]), texts)

    def _put(self, key: str, text: str) -> None:
        data = text.encode(errors="replace")
        fingerprint = hashlib.sha256(data).digest()
        if self._written.get(key) == fingerprint:
            return
        stored = None if key in self._written else self._start_of(key, data)
        if stored and key.endswith(".json") and _is_newer(stored.data):
            raise FormatError(f"{key} is from a newer Nightwheel; upgrade it on this machine")
        if not stored or (stored.data != data and stored.etag != s3_etag(data)):
            self._store.put(key, data)
        self._written[key] = fingerprint

    def _start_of(self, key: str, wanted: bytes) -> Blob | None:
        """As much of what is stored as it takes to decide whether `wanted` must replace it."""
        stamp = self._listed.pop(key, "")
        if is_content_etag(stamp) and (stamp == s3_etag(wanted) or not key.endswith(".json")):
            return Blob(b"", stamp)
        start = self._store.get_start(key, len(_OUR_START))
        is_foreign = start and key.endswith(".json") and not start.data.startswith(_OUR_START)
        return self._store.get(key) if is_foreign else start


def _front_documents(digest: Digest, settings: ReportSettings) -> Iterator[tuple[str, str]]:
    yield f"{layout.STATUS}badge.svg", badge("nightly", digest.night, list(digest.rows.values()))
    for name, rows in digest.recipes.items():
        yield f"{_BADGES}{name}.svg", badge(name, digest.night, rows)
    for status in project_statuses(digest, settings.retention):
        yield (
            layout.project_status(status.project),
            json.dumps({"format": FORMAT, **status.model_dump(mode="json")}),
        )


def _is_newer(document: bytes) -> bool:
    with suppress(ValueError, TypeError, LookupError):
        return int(json.loads(document)["format"]) > FORMAT
    return False
