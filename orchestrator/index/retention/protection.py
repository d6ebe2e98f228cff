"""Which of a project's wheels have expired, and which of those must stay all the same."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date

from packaging.version import Version

from orchestrator.index.catalog import tags
from orchestrator.index.catalog.coverage import Coverage
from orchestrator.index.catalog.document import Catalog, File, Pin
from orchestrator.index.catalog.pins import PinnedProject
from orchestrator.model.run_id import RunId
from orchestrator.model.site import RetentionSettings

_DAY = 86400

KeptFiles = Iterator[tuple[File, str]]


@dataclass(frozen=True, kw_only=True)
class RetentionPolicy:
    """Decides which wheels have expired, and which of those must stay.

    `catalogs` are every project's. `last_complete` gives that night's version by project.
    """

    settings: RetentionSettings
    today: date
    catalogs: Mapping[str, Catalog]
    last_complete: Mapping[str, str]

    def is_old(self, night: RunId) -> bool:
        """Whether the run is further back than its purpose's `max-age`."""
        settings = self.settings
        limit = settings.commit_max_age if night.purpose == "commit" else settings.max_age
        return (self.today - night.day).days * _DAY > limit

    def expired(self, catalog: Catalog) -> list[File]:
        """The files that are past what retention keeps, oldest first."""
        # A night in the future must not push a real one out.
        listed = [f for f in catalog.files if not f.unlisted and not self._is_ahead(f.used)]
        days = {file.used.day for file in listed if file.is_nightly}
        surplus = days.difference(sorted(days, reverse=True)[: self.settings.max_nights])
        return [
            file
            for file in sorted(listed, key=_age)
            if not file.promoted
            if self.is_old(file.used) or (file.is_nightly and file.used.day in surplus)
        ]

    def without_old_loans(self, catalog: Catalog) -> Catalog:
        """The catalog, in which no file is lent any more to a commit whose wheels have gone."""
        lending = [file for file in catalog.files if any(map(self.is_old, file.lent.values()))]
        files = (f for other in self.catalogs.values() for f in other.files) if lending else ()
        in_use = {file.channel for file in files if not file.unlisted}
        return catalog.with_files(
            f.replace(
                lent={c: run for c, run in f.lent.items() if c in in_use or not self.is_old(run)}
            )
            for f in lending
        )

    def protected(self, catalog: Catalog, expired: Iterable[File]) -> dict[str, str]:
        """Why each of `expired` that must stay does, by file name."""
        files = {file.filename: file for file in expired}
        reasons: dict[str, str] = {}
        for file, reason in self._reasons(catalog, list(files.values())) if files else ():
            if file.filename in files:
                reasons.setdefault(file.filename, reason)
        return reasons

    def open_pins(self, catalog: Catalog) -> tuple[Pin, ...]:
        """The publishers' notices of pins that still count. The others are spent or have lapsed."""
        dependents = self._dependents(catalog.pins)
        return tuple(
            pin
            for pin in catalog.pins
            if not pin.lapsed
            if not (
                (file := dependents.get(pin.dependent)) and file.times_unlisted > pin.times_unlisted
            )
        )

    def _is_ahead(self, night: RunId) -> bool:
        return night.is_future and night.day > self.today

    def _reasons(self, catalog: Catalog, expired: list[File]) -> KeptFiles:
        need = PinnedProject(catalog)
        yield from ((file, "held") for file in expired if catalog.is_held(file))
        yield from ((file, "needed in a commit's index") for file in expired if file.lent)
        nightly = catalog.replace(files=[file for file in catalog.files if file.is_nightly])
        yield from self._last_good(nightly)
        yield from _still_withheld(nightly, expired)
        yield from self._last_complete(catalog, need)
        yield from self._pinned(need, {Version(file.public_version) for file in expired})
        yield from self._about_to_be_pinned(catalog, need)

    def _last_good(self, catalog: Catalog) -> KeptFiles:
        retired = {
            target
            for target, since in catalog.dropped.items()
            if (self.today - since.day).days * _DAY > self.settings.retire_after
        }
        newer = Coverage()
        live = (file for file in catalog.files if file.live and not self._is_ahead(file.night))
        for file in sorted(live, key=_age, reverse=True):
            if newer.lacks(file) - retired:
                yield file, "the last good wheel of its target"
            newer.add(file)

    def _last_complete(self, catalog: Catalog, need: PinnedProject) -> KeptFiles:
        complete = [file for version in catalog.complete for file in need.files_of(version)]
        complete = [file for file in complete if not self._is_ahead(file.night)]
        own = max(complete, key=_age).public_version if complete else None
        for version in filter(None, (own, self.last_complete.get(catalog.project))):
            yield from ((f, "of the last complete night") for f in need.files_of(version) if f.live)

    def _pinned(self, need: PinnedProject, versions: set[Version]) -> KeptFiles:
        for other in self.catalogs.values():
            for dependent in other.files:
                pin = None if dependent.unlisted else dependent.pins.get(need.project)
                if pin is None or Version(pin.partition("+")[0]) not in versions:
                    continue
                # What a complete version pins must stay complete, so it stays whole.
                whole = dependent.public_version in other.complete
                files = need.files_of(pin) if whole else need.files_for(dependent)
                yield from ((f, f"pinned by {dependent.filename}") for f in files if not f.replaced)

    def _about_to_be_pinned(self, catalog: Catalog, need: PinnedProject) -> KeptFiles:
        dependents = self._dependents(catalog.pins)
        for pin in self.open_pins(catalog):
            if pin.dependent not in dependents or dependents[pin.dependent].unlisted:
                reason = f"pinned by {pin.dependent}, which is being published"
                yield from ((file, reason) for file in need.files_of(pin.version))

    def _dependents(self, pins: Iterable[Pin]) -> dict[str, File]:
        projects = {tags.parse(pin.dependent).project for pin in pins}
        catalogs = (catalog for name, catalog in self.catalogs.items() if name in projects)
        return {file.filename: file for catalog in catalogs for file in catalog.files}


def _still_withheld(catalog: Catalog, expired: list[File]) -> KeptFiles:
    """After a long pause the next night must still find the yank, or it builds the same again."""
    latest = max((file.used for file in catalog.files), default=None)
    for file in expired:
        if file.yanked and not file.replaced and file.targets and file.used == latest:
            yield file, "its yank keeps the same source from being built again"


def _age(file: File) -> tuple[object, ...]:
    return file.used, file.night, file.name.version, file.name.build
