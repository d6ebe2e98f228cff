"""Stored documents as plain JSON."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from orchestrator.model.base import FORMAT
from orchestrator.store.base import Store, in_parallel
from orchestrator.store.documents import on_conflict_again, uncompressed

Json = dict[str, Any]

#: What a step raises on a document that lacks a field or has one of the wrong type.
DAMAGE = (LookupError, TypeError, ValueError, AttributeError)
#: Documents are small, so a migration waits for the store and not for the network's bandwidth.
AT_ONCE = 32


@dataclass(frozen=True)
class Found:
    """A document as it was read: its fields apart from `format`, its format and its etag."""

    fields: Json
    format: int
    etag: str

    @property
    def is_old(self) -> bool:
        """Whether it has yet to be converted."""
        return self.format < FORMAT


def read(store: Store, key: str) -> Found | None:
    """The document at `key`. None if there is none, or if it is no JSON object with a format."""
    if blob := store.get(key):
        with suppress(ValueError, RecursionError):
            fields = json.loads(uncompressed(blob.data))
            if isinstance(fields, dict) and isinstance(found := fields.pop("format", 1), int):
                return Found(fields, found, blob.etag)
    return None


def read_all(store: Store, keys: list[str]) -> dict[str, Found]:
    """The documents that `read` finds at these keys."""
    found = in_parallel(lambda key: read(store, key), keys, AT_ONCE)
    return {key: each for key, each in zip(keys, found, strict=True) if each}


def keys_below(store: Store, prefix: str) -> list[str]:
    """The keys of the documents below a prefix."""
    return [entry.key for entry in store.list(prefix) if entry.key.endswith(".json")]


def encode(fields: Json) -> bytes:
    """A document of today's format with these fields."""
    return json.dumps({"format": FORMAT} | fields, separators=(",", ":")).encode()


def convert(store: Store, keys: list[str], step: Callable[[Json], None] = lambda _: None) -> None:
    """Let `step` change each old document in place, and store it under today's format.

    A document on which the step fails only gets the new format, and so stays damaged.
    """

    def once(key: str) -> None:
        if (found := read(store, key)) and found.is_old:
            data = encode(found.fields)
            with suppress(*DAMAGE):
                step(found.fields)
                data = encode(found.fields)
            store.put(key, data, expect=found.etag)

    in_parallel(lambda key: on_conflict_again()(once, key), keys, AT_ONCE)
