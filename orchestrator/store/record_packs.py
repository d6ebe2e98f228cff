"""A large run's job records in one document, which on S3 saves a request for each.

A record is taken from the pack only while a listing shows the etag that the pack notes for it. So a
pack may be out of date, lost or damaged, and any writer may replace it.
"""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import Field

from orchestrator.errors import FormatError
from orchestrator.model.base import Document
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout
from orchestrator.store.base import Entry, Store, is_content_etag

#: Fewer records than this are read one by one.
MANY = 50


class RecordPack(Document):
    """A night's records by key, each with the etag that it had."""

    DISPOSABLE = True

    records: dict[str, tuple[str, JobRecord]] = Field(default={})


def unpack(store: Store, night: RunId, listed: Sequence[Entry]) -> None:
    """Remember those of the listed records that the night's pack has as they are now."""
    unknown = [entry for entry in listed if not documents.recall(store, entry, JobRecord)]
    if len(unknown) < MANY:
        return
    with suppress(FormatError):
        packed = _read(store, night)
        for entry in (entry for entry in unknown if entry.key in packed):
            etag, record = packed[entry.key]
            if etag == entry.stamp:
                documents.remember(store, entry.key, record, etag)


def pack(store: Store, night: RunId) -> None:
    """Pack the records that this process knows, if that spares the next reader many requests."""
    known = {
        entry.key: (entry.stamp, record)
        for entry in store.list(layout.records(night))
        if is_content_etag(entry.stamp)
        if (record := documents.recall(store, entry, JobRecord))
    }
    if len(known) < MANY:
        return
    with suppress(FormatError):
        packed = _read(store, night)
        if sum(packed.get(key) != each for key, each in known.items()) >= MANY // 5:
            documents.write(store, layout.record_pack(night), RecordPack(records=known))


def _read(store: Store, night: RunId) -> dict[str, tuple[str, JobRecord]]:
    return (documents.read(store, layout.record_pack(night), RecordPack) or RecordPack()).records
