import os
import sys

import pytest

from orchestrator.errors import UsageError
from orchestrator.network.urls import as_url
from orchestrator.store.base import StoreError
from orchestrator.store.location import open_store
from tests.support.index import add, candidate
from tests.support.servers import s3_client


def test_reading_does_not_create_the_folder(tmp_path):
    store = open_store(str(tmp_path / "store"))
    assert (store.get("a/b"), list(store.list("a/")), list(store.unfinished())) == (None, [], [])
    store.delete("a/b")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.skipif(sys.platform == "win32", reason="has no umask")
def test_a_web_server_may_read_what_the_umask_allows(folder_store, tmp_path):
    folder_store.put("whl/page", b"")
    (tmp_path / "plain").touch()
    assert (tmp_path / "store/whl/page").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_only_a_temporary_file_that_stopped_growing_is_unfinished(folder_store, tmp_path):
    folder_store.put("state/key", b"")
    for name in ("dead", "living"):
        (tmp_path / "store/state/.work/partial" / name).write_bytes(b"half")
    os.utime(tmp_path / "store/state/.work/partial/dead", (0, 0))
    [write] = folder_store.unfinished()
    folder_store.abandon(write)
    assert [path.name for path in (tmp_path / "store/state/.work/partial").iterdir()] == ["living"]
    assert [entry.key for entry in folder_store.list("")] == ["state/key"]


def test_a_location_is_read_as_people_write_it(tmp_path):
    folder = (tmp_path / "a b").resolve()
    assert open_store(folder.as_uri()).location == open_store(f" {folder}/").location == str(folder)
    assert open_store("S3://wheels/a/b/").location == "s3://wheels/a/b"
    assert open_store("s3://wheels/").location == "s3://wheels"


@pytest.mark.parametrize("location", ["", "s3://", "s3:/b", "s3://b1b/../x", "https://u:pw@h/x"])
def test_anything_else_is_a_usage_error(location):
    with pytest.raises(UsageError, match="give a folder or s3://bucket/prefix") as error:
        open_store(location)
    assert "pw" not in str(error.value)


def test_a_password_in_the_endpoint_is_in_neither_its_address_nor_an_error(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://me:s3cret@127.0.0.1:9")
    assert open_store("s3://wheels").url == "http://127.0.0.1:9/wheels/"

    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://me:a/s3cret@127.0.0.1:9")
    with pytest.raises(StoreError, match=r"`http://127\.0\.0\.1:9` was not a valid"):
        open_store("s3://wheels").get("a")


@pytest.mark.skipif(sys.platform == "win32", reason="there it is a share")
@pytest.mark.parametrize("read", [open_store, as_url])
def test_a_file_url_of_another_machine_is_no_folder_of_this_one(read, tmp_path):
    with pytest.raises(UsageError, match="names the machine 'server'"):
        read(f"file://server{tmp_path}")
    assert read(f"file://localhost{tmp_path}")


def test_s3_objects_carry_their_type_and_cache_header(minio, s3_location, tmp_path):
    wheel = candidate(tmp_path)
    add(open_store(s3_location), wheel)
    wanted = {
        "whl/nightly/cpu/core/": ("text/html; charset=utf-8", "no-cache"),
        "json/nightly/cpu/core/": ("application/vnd.pypi.simple.v1+json", "no-cache"),
        f"files/{wheel.sha256}/{wheel.filename}": (
            "application/octet-stream",
            "public, max-age=31536000, immutable",
        ),
    }
    with s3_client(minio) as client:
        for key, headers in wanted.items():
            found = client.head_object(Bucket=s3_location.split("/")[2], Key=f"nightlies/{key}")
            assert (found["ContentType"], found["CacheControl"]) == headers
