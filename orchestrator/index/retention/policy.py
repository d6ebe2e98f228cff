"""Which files have expired, and which of those must stay all the same."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date

from orchestrator.index.catalog import Catalog, File
from orchestrator.index.coverage import Coverage
from orchestrator.index.draft import Draft
from orchestrator.index.invariants import protected
from orchestrator.index.pages.views import latest_complete
from orchestrator.index.pins import Pins
from orchestrator.model.run_id import RunId
from orchestrator.model.site import RetentionSettings

_DAY = 86400

#: Files, each with the reason in words for which it stays.
Reasons = Iterator[tuple[File, str]]


@dataclass(frozen=True)
class Policy:
    """The site's retention settings, as they apply on one day.

    Files that were taken in from another index expire only with `taken_in`.
    """

    settings: RetentionSettings
    today: date
    taken_in: bool = False

    def is_old(self, run_id: RunId) -> bool:
        """Whether the run is further back than the `max-age` of its purpose."""
        settings = self.settings
        limit = settings.commit_max_age if run_id.purpose.is_short_lived else settings.max_age
        return (self.today - run_id.day).days * _DAY > limit

    def expired(self, catalog: Catalog) -> list[File]:
        """The listed files that are past what retention keeps, oldest first."""
        # A night in the future must not push a real one out.
        listed = [f for f in catalog.files if not f.unlisted and not self._is_ahead(f.used)]
        listed = [file for file in listed if self.taken_in or not file.taken_in]
        days = {file.used.day for file in listed if file.is_nightly}
        surplus = days.difference(sorted(days, reverse=True)[: self.settings.max_nights])
        return [
            file
            for file in sorted(listed, key=_age)
            if not file.promoted
            if self.is_old(file.used) or (file.is_nightly and file.used.day in surplus)
        ]

    def kept(self, draft: Draft, expired: Mapping[str, File]) -> dict[str, str]:
        """Why each of the expired files that must stay does, by name."""
        pins, last = draft.pins(), latest_complete(draft.head)
        named = draft.head.nights[last].versions if last else {}
        for_good = protected(draft.before)
        reasons = {name: reason for name, reason in for_good.items() if name in expired}
        for project in {file.name.project for file in expired.values()}:
            catalog = draft[project]
            for file, reason in (
                *((file, "needed in a commit's index") for file in catalog.files if file.lent),
                *self._last_good(catalog),
                *_last_yanked(catalog),
                *self._last_complete(catalog, pins, named.get(project)),
            ):
                if file.filename in expired:
                    reasons.setdefault(file.filename, reason)
        leaving = expired.keys() - reasons.keys()
        versions = {expired[name].release for name in leaving}
        staying = (f for f in draft.all_files() if not f.unlisted and f.filename not in leaving)
        pinning = (file for file in staying if not versions.isdisjoint(file.pinned_releases))
        pinned = pins.closure(pinning, among=leaving, whole=True)
        return {name: reason for name, (_, reason) in pinned.items()} | reasons

    def _is_ahead(self, night: RunId) -> bool:
        return night.is_future and night.day > self.today

    def _last_good(self, catalog: Catalog) -> Reasons:
        retired = {
            target
            for target, since in catalog.dropped.items()
            if (self.today - since.day).days * _DAY > self.settings.retire_after
        }
        newer = Coverage()
        live = (f for f in catalog.files if f.live and f.is_nightly and not self._is_ahead(f.night))
        for file in sorted(live, key=_age, reverse=True):
            if newer.lacks(file) - retired:
                yield file, "the last good wheel of its target"
            newer.add(file)

    def _last_complete(self, catalog: Catalog, pins: Pins, of_the_night: str | None) -> Reasons:
        def live(versions: Iterable[str | None]) -> list[File]:
            files = (f for v in filter(None, versions) for f in pins.files_of(catalog.project, v))
            return [file for file in files if file.live]

        complete = [file for file in live(catalog.complete) if not self._is_ahead(file.night)]
        own = max(complete, key=_age).public_version if complete else None
        yield from ((file, "of the last complete night") for file in live([own, of_the_night]))


def _last_yanked(catalog: Catalog) -> Reasons:
    """The latest night's yanked wheels. The next night reports them, and they can be restored."""
    nightlies = [file for file in catalog.files if file.is_nightly]
    latest = max((file.used for file in nightlies), default=None)
    for file in nightlies:
        if file.yanked and not file.replaced and file.targets and file.used == latest:
            yield file, "its yank keeps the same source from being built again"


def _age(file: File) -> tuple[object, ...]:
    return file.used, file.night, file.name.version, file.name.build
