"""Versioned JSON documents in a store, changed by compare-and-swap."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import ValidationError
from tenacity import (
    Retrying,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    wait_random_exponential,
)

from orchestrator.errors import FormatError
from orchestrator.model.base import Document
from orchestrator.model.formats import NEWEST
from orchestrator.store.base import ABSENT, ConflictError, Entry, Store
from orchestrator.store.memory import Remembered, memory_of
from orchestrator.text.logs import log

D = TypeVar("D", bound=Document)

#: How pydantic reports a setting, a state or a target that it does not know.
_UNKNOWN_WORD = ("extra_forbidden", "literal_error", "value_error")


class NewerFormatError(FormatError):
    """A later version wrote the document at `key`. It is not damaged, so nothing may replace it."""

    def __init__(self, key: str, how: str) -> None:
        self.key, self.how = key, f"{how}; upgrade Nightwheel on this machine"
        super().__init__(f"{key} {self.how}")


class DamagedError(FormatError):
    """The document at `key` cannot be read, by any version."""

    def __init__(self, key: str, how: str) -> None:
        super().__init__(f"{key} is damaged ({how}); run `nightwheel fsck --repair`")
        self.key, self.how = key, how


@dataclass(frozen=True)
class Stored(Generic[D]):
    """A document as it was read or written, with the etag that replacing it takes."""

    document: D | None
    etag: str


def encode(document: Document) -> bytes:
    """The document without its defaults, under the lowest format that its content needs."""
    needed = {1}
    fields = document.model_dump_json(exclude_defaults=True, context=needed)[1:-1]
    return f'{{"format":{max(needed)}{"," * bool(fields)}{fields}}}'.encode()


def decode(key: str, data: bytes, kind: type[D]) -> D:
    """Read a document. Raises NewerFormatError, or else DamagedError."""
    stamp: dict[str, object] = {}
    try:
        document = kind.model_validate_json(data, context=stamp)
    except ValidationError as error:
        raise _fault(key, _format_of(data), error) from None
    found = stamp["format"]
    if not isinstance(found, int):
        raise DamagedError(key, "format: it is not a number")
    if found > NEWEST:
        raise _newer_format(key, found)
    return document


def read(store: Store, key: str, kind: type[D]) -> D | None:
    """The document at `key`, or None if there is none."""
    return _read(store, key, kind).document


def recall(store: Store, listed: Entry, kind: type[D]) -> D | None:
    """The document, without a request, if this process has seen it as the listing shows it."""
    known = _known(store, listed.key, kind)
    return known.document if known and known.etag == listed.stamp else None


def read_listed(store: Store, listed: Entry, kind: type[D]) -> D | None:
    """Like `read`, for a key that was listed just now."""
    return recall(store, listed, kind) or read(store, listed.key, kind)


def write(store: Store, key: str, document: Document) -> None:
    """Write without a condition: only for a key that has one writer."""
    _put(store, key, document, None)


def update(
    store: Store, key: str, kind: type[D], change: Callable[[D | None], D | None]
) -> D | None:
    """Apply `change` to the stored document, again if another writer came first.

    `change` returns None, or what it was given, to write nothing. It may be called several
    times, also on its own result, when a write succeeded but reported failure. Returns what is
    then stored. The document's own unknown keys stay even if `change` makes it anew; those of a
    value within it stay as long as that value is kept, or changed with `replace`.
    """

    return swap(store, key, kind, change).document


def swap(
    store: Store,
    key: str,
    kind: type[D],
    change: Callable[[D | None], D | None],
    known: Stored[D] | None = None,
) -> Stored[D]:
    """Like `update`, but return the etag too.

    If the key is still as `known` says, it is not read.
    """

    def attempt(stored: Stored[D]) -> Stored[D]:
        current = stored.document
        changed = change(current)
        if changed is not None and current is not None and current.model_extra:
            changed = changed.model_copy(update=current.model_extra)
        if changed is None or changed is current or changed == current:
            return stored
        return Stored(changed, _put(store, key, changed, stored.etag))

    with suppress(ConflictError):
        if known and (written := attempt(known)) is not known:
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


def _read(store: Store, key: str, kind: type[D]) -> Stored[D]:
    known = _known(store, key, kind)
    blob = store.get_changed(key, known.etag) if known else store.get(key)
    if blob is None:
        return Stored(None, ABSENT)
    if known and known.etag == blob.etag:
        return known
    try:
        document = decode(key, blob.data, kind)
    except DamagedError as error:
        if not kind.DISPOSABLE:
            raise
        log.warning(f"doing without {key}, which is damaged ({error.how})")
        return Stored(None, blob.etag)
    memory_of(store).keep(key, Remembered(document, blob.etag, len(blob.data)))
    return Stored(document, blob.etag)


def _known(store: Store, key: str, kind: type[D]) -> Stored[D] | None:
    known = memory_of(store).recall(key)
    return Stored(known.document, known.etag) if known and type(known.document) is kind else None


def _put(store: Store, key: str, document: Document, expect: str | None) -> str:
    data = encode(document)
    etag = store.put(key, data, expect=expect)
    memory_of(store).keep(key, Remembered(document, etag, len(data)))
    return etag


def _format_of(data: bytes) -> int:
    try:
        return int(json.loads(data)["format"])
    except (ValueError, TypeError, LookupError, RecursionError):
        return 0


def _fault(key: str, found: int, error: ValidationError) -> FormatError:
    if found > NEWEST:
        return _newer_format(key, found)
    faults = error.errors()
    where = ".".join(map(str, faults[0]["loc"])) or "document"
    # All that format 1 can hold is known, so there an unknown word can only be damage.
    if found > 1 and all(fault["type"] in _UNKNOWN_WORD for fault in faults):
        return NewerFormatError(key, f"has a {where} from a newer Nightwheel")
    return DamagedError(key, f"{where}: {faults[0]['msg']}")


def _newer_format(key: str, found: int) -> NewerFormatError:
    return NewerFormatError(
        key, f"has format {found}, and this Nightwheel reads formats up to {NEWEST}"
    )
