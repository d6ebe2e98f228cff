"""A constraints file for each night and variant, and one for the latest complete night."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress

from packaging.version import Version
from pydantic import Field

from orchestrator.index.catalog.commit import read_each
from orchestrator.index.catalog.document import Catalog
from orchestrator.index.catalog.registry import despite_damage, read_registry
from orchestrator.model.base import Document, Value
from orchestrator.model.run_id import RunId, latest
from orchestrator.store import documents, layout
from orchestrator.store.base import Store, s3_etag

NIGHTS = f"{layout.STATE}constraints.json"
_MOST_PASSES = 5


class NightVersions(Value):
    """The versions that a night listed, by project. `complete`: no required target lacks one."""

    versions: dict[str, str] = Field(default={})
    complete: bool = False


class _StoredVersions(Document):
    nights: dict[RunId, NightVersions] = Field(default={})


Nights = dict[RunId, NightVersions]


def read_nights(store: Store) -> Nights:
    """The versions that each night listed."""
    return (documents.read(store, NIGHTS, _StoredVersions) or _StoredVersions()).nights


def change_nights(store: Store, edit: Callable[[Nights], Nights]) -> None:
    """Change the record of what each night listed; `edit` may be called several times."""

    def change(stored: _StoredVersions | None) -> _StoredVersions | None:
        nights = edit(stored.nights if stored else {})
        return _StoredVersions(nights=nights) if stored or nights else None

    documents.update(store, NIGHTS, _StoredVersions, change)


def latest_complete(nights: Nights, catalogs: Mapping[str, Catalog]) -> RunId | None:
    """The latest night of which every required wheel is listed, if any.

    A night stops counting when a yank takes one of its versions out of `complete`.
    """

    def still_complete(night: RunId) -> bool:
        return nights[night].complete and all(
            project in catalogs and version in catalogs[project].complete
            for project, version in nights[night].versions.items()
        )

    return latest(filter(still_complete, nights))


def write_constraints(store: Store, only: Iterable[RunId] | None = None) -> None:
    """Write the constraints files of these nights, or of all, and the stable ones.

    Whoever wrote looks again, so a slow writer cannot leave an older state behind.
    """
    chosen = None if only is None else set(only)
    for _ in range(_MOST_PASSES):
        stale = stale_constraints(store, chosen)
        for key, text in stale.items():
            if text is None:
                store.delete(key)
            else:
                store.put(key, text)
        if not stale:
            return


def lack_a_variant(store: Store) -> bool:
    """Whether a variant has joined since the oldest night's files were written."""
    oldest = min(read_nights(store), default=None)
    keys = {layout.constraints(oldest, variant) for variant in read_registry(store).variants}
    return oldest is not None and not keys <= {e.key for e in store.list(_folder(oldest))}


def stale_constraints(store: Store, only: set[RunId] | None = None) -> dict[str, bytes | None]:
    """The constraints files that are wrong, and what each should hold.

    None: it should not exist.
    """
    nights = read_nights(store)
    if not nights and not store.stat(NIGHTS):
        return {}
    projects = {project for night in nights.values() for project in night.versions}
    catalogs = {}
    for project, found in read_each(store, projects).items():
        with despite_damage(f"the files of {project}"):
            if not isinstance(found, Catalog):
                raise found
            catalogs[project] = found
    texts = _Texts(nights, catalogs)
    addresses: dict[RunId | None, RunId | None] = {
        night: night
        for night in nights
        if (only is None or night in only) and catalogs.keys() >= nights[night].versions.keys()
    }
    # What cannot be told without a damaged catalog stays as it is.
    if catalogs.keys() == projects:
        addresses[None] = latest_complete(nights, catalogs)
    wanted = {
        layout.constraints(address, variant): texts.of(night, variant) if night else None
        for variant in read_registry(store).variants
        for address, night in addresses.items()
    }
    folders = [layout.CONSTRAINTS] if only is None else [_folder(each) for each in addresses]
    stamps = {entry.key: entry.stamp for folder in folders for entry in store.list(folder)}

    def is_right(key: str, text: bytes | None) -> bool:
        if key not in stamps or text is None:
            return key not in stamps and text is None
        return stamps[key] == s3_etag(text) or _stored(store, key) == text

    return {key: text for key, text in wanted.items() if not is_right(key, text)}


def _folder(night: RunId | None) -> str:
    return layout.constraints(night, "cpu").rpartition("/")[0] + "/"


def nights_on_files(store: Store) -> dict[RunId, dict[str, str]]:
    """The versions that the public files name, by night and project."""
    found: dict[RunId, dict[str, str]] = {}
    for entry in store.list(layout.CONSTRAINTS):
        with suppress(ValueError):
            night = RunId.parse(entry.key.split("/")[1])
            lines = (_stored(store, entry.key) or b"").decode().splitlines()
            pins = (line.split("==") for line in lines if not line.startswith("#"))
            found.setdefault(night, {}).update((name, str(Version(v))) for name, v in pins)
    return found


def _stored(store: Store, key: str) -> bytes | None:
    blob = store.get(key)
    return blob.data if blob else None


class _Texts:
    def __init__(self, nights: Nights, catalogs: Mapping[str, Catalog]) -> None:
        self._nights = nights
        self._files = {project: catalog.by_version() for project, catalog in catalogs.items()}

    def of(self, night: RunId, variant: str) -> bytes:
        """Versions have no local part, so that the file also serves macOS."""
        lines = [f"# Nightly versions of {night} for {variant}"]
        for project, version in sorted(self._nights[night].versions.items()):
            files = self._files[project][Version(version)]
            if any(file.live and file.is_under(variant) for file in files):
                lines.append(f"{project}=={version}")
        return "\n".join([*lines, ""]).encode()
