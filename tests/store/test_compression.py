"""A large document is stored as gzip, under the same key."""

import gzip
import json

import pytest

from orchestrator.model.base import FORMAT
from orchestrator.model.record import JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout
from orchestrator.store.documents import DamagedError, NewerFormatError
from tests.support.nights import Project, job

NIGHT = RunId.parse("2026-03-01")
LARGE = JobRecord(id="a", night=NIGHT, reason="words " * 5000)


def test_gzip_reads_it_and_either_form_can_be_put_back():
    stored = documents.encode(LARGE)
    plain = gzip.decompress(stored)

    assert len(stored) < 1000
    assert json.loads(plain)["reason"] == LARGE.reason
    for data in (stored, plain, gzip.compress(plain, 1)):
        assert documents.decode("key", data, JobRecord) == LARGE


@pytest.mark.parametrize(
    ("spoil", "error"),
    [
        (lambda data: data[:-20], DamagedError),
        (lambda data: data[:2], DamagedError),
        (lambda data: data[:10] + b"\xff" + data[11:], DamagedError),
        (lambda data: data[:-8] + bytes(8), DamagedError),
        (lambda data: data + b"more", DamagedError),
        (lambda data: gzip.compress(b'{"format": %d}' % (FORMAT + 1)), NewerFormatError),
    ],
)
def test_damage_and_a_newer_format_are_found_as_in_a_plain_one(spoil, error):
    with pytest.raises(error):
        documents.decode("key", spoil(documents.encode(LARGE)), JobRecord)


def test_a_store_of_compressed_documents_is_migrated_again_repaired_and_reused(tmp_path):
    project = Project(tmp_path)
    project.add("core")
    project.call("run", "--date", NIGHT)
    store, spoilt = project.store, [layout.plan(NIGHT), layout.catalog("core")]
    for entry in (*store.list(layout.STATE), *store.list(layout.JOURNAL)):
        if entry.key.endswith(".json") and not entry.key.startswith(layout.STAGING):
            store.put(entry.key, gzip.compress(store.get(entry.key).data))
    store.delete(layout.FORMAT_MARKER)
    project.call("fsck", "--repair")
    for key in spoilt:
        store.put(key, gzip.compress(documents.uncompressed(store.get(key).data))[:-9])

    found = project.call("fsck", "--repair").stdout

    assert all(f"{key}: is damaged" in found for key in spoilt)
    assert project.jobs("run", "--date", "2026-03-02")[job("core")]["state"] == "reused"
