"""What every store does."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from orchestrator.errors import NightwheelError

#: As `expect`: the key must not exist yet.
ABSENT = ""


class ConflictError(NightwheelError):
    """A conditional put lost: the key is not as the writer last saw it."""


class MissingKeyError(NightwheelError):
    """A key that must be there is not."""


@dataclass(frozen=True)
class Blob:
    data: bytes
    etag: str


@dataclass(frozen=True, kw_only=True)
class Entry:
    """`stamp` changes whenever the content does; it is not the `etag` of a conditional put."""

    key: str
    size: int
    modified: datetime
    stamp: str


class Store(ABC):
    """Keys have slashes; every write is atomic. Safe to share among threads.

    Content type and cache headers follow from the key. Passing faults are retried; a store
    that stays out of reach raises UnreachableError.
    """

    #: An absolute folder or `s3://bucket/prefix`, as `open_store` takes it.
    location: str

    @abstractmethod
    def get(self, key: str) -> Blob | None:
        """A small object, or None if it does not exist."""

    @abstractmethod
    def put(self, key: str, data: bytes, *, expect: str | None = None) -> str:
        """Write and return the new etag. `expect` is the etag that the key must have, or ABSENT."""

    @abstractmethod
    def stat(self, key: str) -> Entry | None: ...

    @abstractmethod
    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        """An object of any size from offset `start`, in pieces. Raises MissingKeyError."""

    @abstractmethod
    def upload(self, key: str, file: Path) -> None:
        """Write a file of any size."""

    @abstractmethod
    def download(self, key: str, file: Path) -> None:
        """Raises MissingKeyError."""

    @abstractmethod
    def copy(self, source: str, key: str) -> None:
        """Raises MissingKeyError."""

    @abstractmethod
    def list(self, prefix: str) -> Iterator[Entry]:
        """Every object below `prefix`, which ends in a slash, at any depth."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """A key that does not exist is no error."""
