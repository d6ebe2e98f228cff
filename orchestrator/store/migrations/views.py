"""Stores that stand in front of another store."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

from orchestrator.model.base import now
from orchestrator.store.base import (
    ABSENT,
    Blob,
    ConflictError,
    Entry,
    MissingKeyError,
    Store,
    Unfinished,
    s3_etag,
)


class Routed(Store):
    """Passes each request on to the store that `reader` or `writer` chooses for its key."""

    def __init__(self, base: Store) -> None:
        self.base, self.location, self.slash_keys = base, base.location, base.slash_keys

    @abstractmethod
    def reader(self, key: str) -> Store:
        """The store from which a key or a prefix is read."""

    @abstractmethod
    def writer(self, key: str) -> Store:
        """The store to which a key is written."""

    @property
    def url(self) -> str:
        return self.base.url

    def get(self, key: str) -> Blob | None:
        return self.reader(key).get(key)

    def get_changed(self, key: str, etag: str) -> Blob | None:
        return self.reader(key).get_changed(key, etag)

    def get_start(self, key: str, size: int) -> Blob | None:
        return self.reader(key).get_start(key, size)

    def stat(self, key: str) -> Entry | None:
        return self.reader(key).stat(key)

    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        return self.reader(key).stream(key, start)

    def read_part(self, key: str, start: int, size: int) -> bytes:
        return self.reader(key).read_part(key, start, size)

    def download(self, key: str, file: Path) -> None:
        self.reader(key).download(key, file)

    def list(self, prefix: str) -> Iterator[Entry]:
        return self.reader(prefix).list(prefix)

    def children(self, prefix: str) -> dict[str, str]:
        return self.reader(prefix).children(prefix)

    def unfinished(self) -> Iterator[Unfinished]:
        return self.base.unfinished()

    def put(self, key: str, data: bytes, *, expect: str | None = None) -> str:
        return self.writer(key).put(key, data, expect=expect)

    def upload(self, key: str, file: Path) -> None:
        self.writer(key).upload(key, file)

    def copy(self, source: str, key: str) -> None:
        self.writer(key).copy(source, key)

    def delete(self, key: str) -> None:
        self.writer(key).delete(key)

    def abandon(self, write: Unfinished) -> None:
        self.writer(write.key).abandon(write)


class Overlay(Store):
    """Reads another store, and keeps all that is written or deleted in memory.

    Only one thread at a time may write a key.
    """

    def __init__(self, base: Store) -> None:
        self._base, self.location, self.slash_keys = base, base.location, base.slash_keys
        self._changed: dict[str, Blob | None] = {}
        self._made = now()

    def get(self, key: str) -> Blob | None:
        return self._changed[key] if key in self._changed else self._base.get(key)

    def stat(self, key: str) -> Entry | None:
        return self._entry(key) if key in self._changed else self._base.stat(key)

    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        if key in self._changed:
            return iter([self._data(key)[start:]])
        return self._base.stream(key, start)

    def download(self, key: str, file: Path) -> None:
        if key in self._changed:
            file.write_bytes(self._data(key))
        else:
            self._base.download(key, file)

    def list(self, prefix: str) -> Iterator[Entry]:
        listed = {entry.key: entry for entry in self._base.list(prefix)}
        for key in [key for key in self._changed.copy() if key.startswith(prefix)]:
            if entry := self._entry(key, listed.pop(key, None)):
                listed[key] = entry
        return (listed[key] for key in sorted(listed))

    def put(self, key: str, data: bytes, *, expect: str | None = None) -> str:
        """The condition tells a migration in memory that another machine is migrating the store."""
        if expect is not None and expect != (old.etag if (old := self.get(key)) else ABSENT):
            raise ConflictError(f"{key} was changed by another writer")
        self._changed[key] = blob = Blob(data, s3_etag(data))
        return blob.etag

    def upload(self, key: str, file: Path) -> None:
        self.put(key, file.read_bytes())

    def copy(self, source: str, key: str) -> None:
        self.put(key, self._data(source))

    def delete(self, key: str) -> None:
        self._changed[key] = None

    def _data(self, key: str) -> bytes:
        if not (blob := self.get(key)):
            raise MissingKeyError(f"{key} is not in the store {self.location}")
        return blob.data

    def _entry(self, key: str, below: Entry | None = None) -> Entry | None:
        if not (blob := self._changed[key]):
            return None
        modified = below.modified if below else self._made
        return Entry(key=key, size=len(blob.data), modified=modified, stamp=blob.etag)
