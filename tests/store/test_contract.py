"""What a folder and S3 both promise."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from orchestrator.errors import UsageError
from orchestrator.model.base import now
from orchestrator.store.base import ABSENT, Blob, ConflictError, MissingKeyError
from orchestrator.store.probe import require_conditional_writes


@pytest.mark.parametrize("key", ["files/a-1+cu130.whl", "state/a b/é%20.json", "top"])
def test_what_was_put_is_read_listed_and_deleted(store, key):
    etag = store.put(key, b"data")
    assert store.get(key) == Blob(b"data", etag)
    entry = store.stat(key)
    assert (entry.key, entry.size) == (key, 4)
    assert abs(entry.modified - now()) < timedelta(minutes=5)
    assert list(store.list("")) == [entry]
    store.delete(key)
    store.delete(key)
    assert (store.get(key), store.stat(key), list(store.list(""))) == (None, None, [])


def test_a_missing_key_is_none_or_an_error(store, tmp_path):
    store.put("a/b/c", b"")
    for key in ("absent", "a/b", "a/b/c/d"):
        assert (store.get(key), store.stat(key)) == (None, None)
        with pytest.raises(MissingKeyError):
            list(store.stream(key))
        with pytest.raises(MissingKeyError):
            store.copy(key, "copy")
        with pytest.raises(MissingKeyError):
            store.download(key, tmp_path / "file")
    assert not (tmp_path / "file").exists()


def test_a_conditional_put_needs_the_key_as_last_seen(store):
    first = store.put("state/key", b"1", expect=ABSENT)
    stamp = store.stat("state/key").stamp
    store.put("state/key", b"2", expect=first)
    for stale in (ABSENT, first):
        with pytest.raises(ConflictError):
            store.put("state/key", b"2", expect=stale)
    assert store.get("state/key").data == b"2"
    assert store.stat("state/key").stamp != stamp
    require_conditional_writes(store)


def test_one_of_many_simultaneous_writers_wins(store):
    def wins(number, expect):
        with suppress(ConflictError):
            return store.put("state/key", b"%d" % number, expect=expect)

    etag = ABSENT
    with ThreadPoolExecutor(8) as threads:
        for first in range(0, 80, 8):
            [etag] = filter(None, threads.map(wins, range(first, first + 8), [etag] * 8))


@pytest.mark.parametrize("size", [0, 1000, 17 << 20])
def test_files_of_any_size_are_uploaded_copied_and_streamed(store, tmp_path, size):
    data = random.Random(0).randbytes(size)
    (tmp_path / "in").write_bytes(data)
    store.upload("state/a", tmp_path / "in")
    store.copy("state/a", "files/b")
    store.download("files/b", tmp_path / "out")
    assert (tmp_path / "out").read_bytes() == data
    for start in (size // 2, size):
        assert b"".join(store.stream("files/b", start)) == data[start:]
    assert list(store.unfinished()) == []


def test_a_listing_holds_more_than_a_thousand_keys_in_order(store):
    keys = [f"state/many/{number % 7}/{number}" for number in range(1010)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda key: store.put(key, b""), [*keys, "state/many-more"]))
    assert [entry.key for entry in store.list("state/many/")] == sorted(keys)
    assert store.children("state/") == {
        "state/many/": "",
        "state/many-more": store.stat("state/many-more").stamp,
    }


@pytest.mark.parametrize("key", ["../out", "/etc/x", "a/../../b", "a\\b", "C:/x", "a//b", ""])
def test_a_key_cannot_leave_the_store(store, key):
    with pytest.raises(UsageError, match="cannot be a key"):
        store.put(key, b"")
