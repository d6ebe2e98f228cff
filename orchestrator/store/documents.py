"""Versioned JSON documents in a store, changed by compare-and-swap."""

import json
from collections.abc import Callable
from typing import TypeVar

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
from orchestrator.store.base import ABSENT, ConflictError, Store

D = TypeVar("D", bound=Document)


class NewerFormatError(FormatError):
    """The document is not damaged, so nothing may repair or replace it."""


def encode(document: Document) -> bytes:
    return document.model_dump_json().encode()


def decode(key: str, data: bytes, kind: type[D]) -> D:
    """Raises FormatError for a document that is damaged or from a newer version."""
    try:
        document = kind.model_validate_json(data)
    except ValidationError as error:
        _refuse_newer(key, _format_of(data), kind)
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise FormatError(f"{key} is damaged ({where or 'document'}: {first['msg']})") from None
    _refuse_newer(key, document.format, kind)
    return document


def read(store: Store, key: str, kind: type[D]) -> D | None:
    blob = store.get(key)
    return decode(key, blob.data, kind) if blob else None


def write(store: Store, key: str, document: Document) -> None:
    """Write without a condition: only for a key that has one writer."""
    store.put(key, encode(document))


def update(
    store: Store, key: str, kind: type[D], change: Callable[[D | None], D | None]
) -> D | None:
    """Apply `change` to the stored document, again if another writer came first.

    `change` returns None, or what it was given, to write nothing. It may be called several
    times, also on its own result, when a write succeeded but reported failure. Returns what is
    then stored.
    """

    def attempt() -> D | None:
        blob = store.get(key)
        current = decode(key, blob.data, kind) if blob else None
        changed = change(current)
        if changed is None or changed == current:
            return current
        store.put(key, encode(changed), expect=blob.etag if blob else ABSENT)
        return changed

    return on_conflict_again()(attempt)


def on_conflict_again() -> Retrying:
    return Retrying(
        retry=retry_if_exception_type(ConflictError),
        wait=wait_random_exponential(multiplier=0.01, max=1),
        # One slow change, such as planning a night, must not use up the time of all tries.
        stop=stop_after_delay(120) & stop_after_attempt(5),
        reraise=True,
    )


def _format_of(data: bytes) -> int:
    try:
        return int(json.loads(data)["format"])
    except (ValueError, TypeError, LookupError):
        return 0


def _refuse_newer(key: str, found: int, kind: type[Document]) -> None:
    if found > kind.FORMAT:
        raise NewerFormatError(
            f"{key} has format {found}, and this Nightwheel reads formats up to {kind.FORMAT}; "
            "upgrade Nightwheel on this machine"
        )
