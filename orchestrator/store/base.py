"""The interface of a store, with its errors and the values that it returns."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TypeVar

from orchestrator.errors import NightwheelError, UnreachableError

#: As `expect`: the key must not exist yet.
ABSENT = ""

_UNSAFE = re.compile(r"[\\:\x00-\x1f]")


class StoreError(UnreachableError):
    """The store did not do what it was asked. Waiting cannot help unless the fault is `passing`."""

    def __init__(self, message: str, *, passing: bool = True) -> None:
        super().__init__(message)
        self.passing = passing


class ConflictError(NightwheelError):
    """A conditional put lost: the key is not as the writer last saw it."""


class MissingKeyError(NightwheelError):
    """A key that must be there is not."""


@dataclass(frozen=True)
class Blob:
    """The content of a key, and the etag that a conditional put expects."""

    data: bytes
    etag: str


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One key in a listing.

    `stamp` changes whenever the content does. Only on S3 is it also the key's etag.
    """

    key: str
    size: int
    modified: datetime
    stamp: str


@dataclass(frozen=True, kw_only=True)
class Unfinished:
    """An upload that was begun and never completed. It takes space, and no listing shows it."""

    key: str
    id: str
    started: datetime


def is_key(key: str) -> bool:
    """Whether `key` names one place below the root, on every system."""
    parts = key.removesuffix("/").split("/")
    return not _UNSAFE.search(key) and all(part.strip(". ") for part in parts)


def s3_etag(data: bytes) -> str:
    """The etag that S3 gives these bytes, unless it encrypts them with a key of the owner's."""
    return f'"{hashlib.md5(data, usedforsecurity=False).hexdigest()}"'


def is_content_etag(stamp: str) -> bool:
    """Whether a stamp has the form of an `s3_etag`, so that comparing the two may be of use."""
    return bool(re.fullmatch('"[0-9a-f]{32}"', stamp))


class Store(ABC):
    """A folder or bucket that holds all state and the index.

    Keys have slashes; every write is atomic. Safe to share among threads. Content type and cache
    headers follow from the key. Passing faults are retried; a store that stays out of reach raises
    UnreachableError.
    """

    #: An absolute folder or `s3://bucket/prefix`, as `open_store` takes it.
    location: str
    #: Whether a key may end in a slash.
    slash_keys = False

    @property
    def url(self) -> str:
        """Where an installer reads the store directly. Ends in a slash."""
        return Path(self.location).as_uri().rstrip("/") + "/"

    @abstractmethod
    def get(self, key: str) -> Blob | None:
        """A small object, or None if it does not exist."""

    def get_changed(self, key: str, etag: str) -> Blob | None:
        """Like `get`, but the data may be empty if the key still has this etag."""
        return self.get(key)

    def get_start(self, key: str, size: int) -> Blob | None:
        """Like `get`, but the data beyond the first `size` bytes may be left out."""
        return self.get(key)

    @abstractmethod
    def put(self, key: str, data: bytes, *, expect: str | None = None) -> str:
        """Write, and return the new etag. Raises ConflictError unless the key is as `expect` says.

        `expect` is the etag that the key must have, ABSENT, or None for no condition. Some servers
        accept any etag for a key that was deleted, so do not rely on a deletion to stop a writer.
        """

    @abstractmethod
    def stat(self, key: str) -> Entry | None:
        """The key's size, time and stamp, or None if it does not exist."""

    @abstractmethod
    def stream(self, key: str, start: int = 0) -> Iterator[bytes]:
        """An object of any size from offset `start`, in pieces. Raises MissingKeyError."""

    def read_part(self, key: str, start: int, size: int) -> bytes:
        """At most `size` bytes from offset `start`. Raises MissingKeyError."""
        part = bytearray()
        for piece in self.stream(key, start):
            part += piece
            if len(part) >= size:
                break
        return bytes(part[:size])

    @abstractmethod
    def upload(self, key: str, file: Path) -> None:
        """Write a file of any size."""

    @abstractmethod
    def download(self, key: str, file: Path) -> None:
        """Copy an object to a local file. Raises MissingKeyError."""

    @abstractmethod
    def copy(self, source: str, key: str) -> None:
        """Copy an object to another key. Raises MissingKeyError."""

    @abstractmethod
    def list(self, prefix: str) -> Iterator[Entry]:
        """Every object below `prefix`, which ends in a slash, at any depth."""

    def children(self, prefix: str) -> dict[str, str]:
        """The keys right below `prefix` with their stamps, and the prefixes there with none."""
        found = {}
        for entry in self.list(prefix):
            name, slash, _ = entry.key.removeprefix(prefix).partition("/")
            found[prefix + name + slash] = "" if slash else entry.stamp
        return found

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove an object. A key that does not exist is no error."""

    def unfinished(self) -> Iterator[Unfinished]:
        """The writes that were begun and not ended: multipart uploads and temporary files.

        Abandoning one harms no living writer.
        """
        return iter(())

    def abandon(self, write: Unfinished) -> None:
        """Free the space of an unfinished write."""
        self.delete(write.key)


T = TypeVar("T")
R = TypeVar("R")

_THREADS = 8


def in_parallel(request: Callable[[T], R], items: Iterable[T], most: int = _THREADS) -> list[R]:
    """Call a function on each item in threads, and return the answers in the order of `items`.

    Raises the first error in that order.
    """
    items = list(items)
    if len(items) < 2:
        return list(map(request, items))
    with ThreadPoolExecutor(most) as threads:
        return list(threads.map(request, items))


def holds(store: Store, key: str, stamp: str, data: bytes) -> bool:
    """Whether a key that was listed with this stamp is known to hold these bytes.

    On S3 the stamp tells, and costs no request.
    """
    if is_content_etag(stamp):
        return stamp == s3_etag(data)
    return (blob := store.get(key)) is not None and blob.data == data


def delete_below(store: Store, prefix: str) -> None:
    """Delete every key below `prefix`."""
    in_parallel(store.delete, [entry.key for entry in store.list(prefix)])
