"""JSON documents in a store: read through one cache, and changed by compare-and-swap.

The cache holds the documents that this process used last. It is never believed by itself: the store
is asked whether the etag has changed, or a fresh listing shows that it has not.
"""

import gzip
import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from pydantic import ValidationError
from tenacity import (
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    wait_random_exponential,
)

from orchestrator.errors import FormatError
from orchestrator.model.base import FORMAT, Document
from orchestrator.store import layout
from orchestrator.store.base import ABSENT, ConflictError, Entry, Store
from orchestrator.text.logs import log

D = TypeVar("D", bound=Document)


class NewerFormatError(FormatError):
    """A later version wrote the document at `key`. It is not damaged, so nothing may replace it."""

    def __init__(self, key: str, how: str) -> None:
        self.key, self.how = key, f"{how}; upgrade Nightwheel on this machine"
        super().__init__(f"{key} {self.how}")


class OlderFormatError(FormatError):
    """The document at `key` is of an older format, though the store's marker says it is not."""

    def __init__(self, key: str, found: int) -> None:
        self.key = key
        self.how = (
            f"has the older format {found}, as when a backup was copied over the store or an "
            f"older Nightwheel is still running; delete {layout.FORMAT_MARKER}, and the next "
            "command migrates the store again"
        )
        super().__init__(f"{key} {self.how}")


class DamagedError(FormatError):
    """The document at `key` cannot be read, by any version."""

    def __init__(self, key: str, how: str) -> None:
        super().__init__(f"{key} is damaged ({how}); run `nightwheel fsck --repair`")
        self.key, self.how = key, how


@dataclass(frozen=True)
class _Stored(Generic[D]):
    """A document as it was read or written, with the etag that replacing it takes.

    `stamp` is what a listing showed for it, where that is not the etag.
    """

    document: D | None
    etag: str
    stamp: str = ""


#: By store, a function that gives each key and kind a list, in which the document is kept.
_caches: WeakKeyDictionary[Store, Callable[[str, type], list[_Stored[Any]]]] = WeakKeyDictionary()
_MOST_CACHED = 20_000
#: A larger document is stored compressed, under the same key. `zcat -f` shows either kind.
_LARGEST_PLAIN = 16 << 10


def _cached(store: Store, key: str, kind: type[D]) -> list[_Stored[D]]:
    """The document's place in the cache: a list that is empty or holds it."""
    if not kind.CACHED:
        return []
    if store not in _caches:
        _caches.setdefault(store, lru_cache(_MOST_CACHED)(lambda _key, _kind: []))
    return _caches[store](key, kind)


def remember(store: Store, key: str, document: Document, etag: str) -> None:
    """Put a document in the cache, as what the key holds while it has that etag."""
    _cached(store, key, type(document))[:] = [_Stored(document, etag)]


def encode(document: Document) -> bytes:
    """The document as it is stored: its format, and the fields that differ from their defaults."""
    fields = document.model_dump_json(exclude_defaults=True)[1:-1]
    data = f'{{"format":{document.format}{"," * bool(fields)}{fields}}}'.encode()
    return gzip.compress(data, 6, mtime=0) if len(data) > _LARGEST_PLAIN else data


def uncompressed(data: bytes) -> bytes:
    """A stored document's JSON. Bytes that are no sound gzip stream are returned as they are."""
    try:
        return gzip.decompress(data)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return data


def decode(key: str, data: bytes, kind: type[D]) -> D:
    """Read a document. Raises NewerFormatError, OlderFormatError or DamagedError."""
    data = uncompressed(data)
    try:
        document = kind.model_validate_json(data)
    except ValidationError as error:
        _require_format(key, _format_of(data), kind)
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"])) or "document"
        raise DamagedError(key, f"{where}: {fault['msg']}") from None
    _require_format(key, document.format, kind)
    return document


def refuse_newer(key: str, found: int) -> None:
    """Raise NewerFormatError if `found`, the format of the document at `key`, is above ours."""
    if found > FORMAT:
        raise NewerFormatError(
            key, f"has format {found}, and this Nightwheel reads formats up to {FORMAT}"
        )


def read(store: Store, key: str, kind: type[D]) -> D | None:
    """The document at `key`, or None if there is none."""
    return _read(store, key, kind).document


def recall(store: Store, listed: Entry, kind: type[D]) -> D | None:
    """The document, without a request, if this process has seen it as the listing shows it."""
    known = _known(store, listed.key, kind)
    return known.document if known and listed.stamp in (known.etag, known.stamp) else None


def read_listed(store: Store, listed: Entry, kind: type[D]) -> D | None:
    """Like `read`, for a key that was listed just now."""
    stored = _known(store, listed.key, kind)
    if not stored or listed.stamp not in (stored.etag, stored.stamp):
        stored = replace(_read(store, listed.key, kind), stamp=listed.stamp)
        _cached(store, listed.key, kind)[:] = [stored] * (stored.etag != ABSENT)
    return stored.document


def write(store: Store, key: str, document: Document) -> None:
    """Write without a condition: only for a key that has one writer."""
    remember(store, key, document, store.put(key, encode(document)))


def update(
    store: Store,
    key: str,
    kind: type[D],
    change: Callable[[D | None], D | None],
    *,
    blindly: bool = False,
) -> D | None:
    """Apply `change` to the stored document, again if another writer came first.

    `change` returns None, or what it was given, to write nothing. It may be called several
    times, also on its own result, when a write succeeded but reported failure. Returns what is
    then stored.

    With `blindly` it is first tried on the document in the cache, which saves reading it.
    """

    def attempt(stored: _Stored[D]) -> D | None:
        changed = change(current := stored.document)
        if changed is None or changed is current or changed == current:
            return current
        remember(store, key, changed, store.put(key, encode(changed), expect=stored.etag))
        return changed

    if blindly:
        known = _known(store, key, kind) or _Stored(None, ABSENT)
        with suppress(ConflictError):
            if (written := attempt(known)) is not known.document:
                return written
    return on_conflict_again()(lambda: attempt(_read(store, key, kind)))


def on_conflict_again() -> Retrying:
    """A retrier that repeats a read and a conditional write while other writers come first."""
    return Retrying(
        retry=retry_if_exception_type(ConflictError),
        wait=wait_random_exponential(multiplier=0.01, max=1),
        # One slow change, such as planning a night, must not use up the time of all tries.
        stop=stop_after_delay(120) & stop_after_attempt(5),
        reraise=True,
    )


def _read(store: Store, key: str, kind: type[D]) -> _Stored[D]:
    known = _known(store, key, kind)
    blob = store.get_changed(key, known.etag) if known else store.get(key)
    if blob is None:
        _cached(store, key, kind).clear()
        return _Stored(None, ABSENT)
    if known and known.etag == blob.etag:
        return known
    try:
        document: D | None = decode(key, blob.data, kind)
    except (DamagedError, OlderFormatError) as error:
        if not kind.DISPOSABLE:
            raise
        log.warning(f"doing without {key}, which is damaged ({error.how})")
        document = None
    _cached(store, key, kind)[:] = [stored := _Stored(document, blob.etag)]
    return stored


def _known(store: Store, key: str, kind: type[D]) -> _Stored[D] | None:
    return next(iter(_cached(store, key, kind)), None)


def _require_format(key: str, found: int, kind: type[Document]) -> None:
    refuse_newer(key, found)
    if found < kind.model_fields["format"].default:
        raise OlderFormatError(key, found)


def _format_of(data: bytes) -> int:
    try:
        return int(json.loads(data)["format"])
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        return FORMAT


def set_aside(store: Store, key: str) -> None:
    """Keep a copy of a document that a repair is about to replace."""
    if store.stat(key):
        store.copy(key, f"{layout.STATE}damaged/{key.removeprefix(layout.STATE)}")
