"""Real servers on loopback, and fixtures for stores."""

import json
import os
import socket
import subprocess
import uuid
from contextlib import closing, contextmanager

import boto3
import pytest

from orchestrator.store import layout
from orchestrator.store.location import open_store
from tests.support.cli import wait_until
from tests.support.tools import need

_KEY, _SECRET = "dummy-access-key", "dummy-secret-key"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def aws_environment(endpoint):
    """The variables that send boto3 to `endpoint` and nowhere else."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": _KEY,
        "AWS_SECRET_ACCESS_KEY": _SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def s3_client(endpoint):
    session = boto3.Session(_KEY, _SECRET, region_name="us-east-1")
    return closing(session.client("s3", endpoint_url=endpoint))


def _is_ready(port):
    from http.client import HTTPConnection

    try:
        with closing(HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
    except OSError:
        return False


@contextmanager
def running_minio(folder):
    """MinIO with its data in `folder`. Yields its endpoint."""
    port = free_port()
    environment = {
        **os.environ,
        "MINIO_ROOT_USER": _KEY,
        "MINIO_ROOT_PASSWORD": _SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command = [need("minio"), "server", "--quiet", "--address", f"127.0.0.1:{port}"]
    command += ["--certs-dir", folder / "certs", folder / "data"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as server:
        try:
            wait_until(lambda: server.poll() is not None or _is_ready(port), "MinIO")
            assert server.poll() is None, "MinIO did not start"
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def public_bucket(endpoint, prefix="nightlies"):
    """A new bucket whose public part anyone may read. Returns the store's location."""
    bucket = f"wheels-{uuid.uuid4().hex[:12]}"
    statement = {
        "Effect": "Allow",
        "Principal": {"AWS": ["*"]},
        "Action": ["s3:GetObject"],
        "Resource": [f"arn:aws:s3:::{bucket}/{prefix}/{part}*" for part in layout.PUBLIC],
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    with s3_client(endpoint) as client:
        client.create_bucket(Bucket=bucket)
        client.put_bucket_policy(Bucket=bucket, Policy=policy)
    return f"s3://{bucket}/{prefix}"


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture
def s3_location(minio, monkeypatch):
    """A fresh public bucket. This process and its children are pointed at its server."""
    for name, value in aws_environment(minio).items():
        monkeypatch.setenv(name, value)
    return public_bucket(minio)


@pytest.fixture
def folder_store(tmp_path):
    return open_store(str(tmp_path / "store"))


@pytest.fixture(params=["folder", "s3"])
def store(request):
    """An empty store of each kind. `store.location` is for `--store`, `store.url` for pip."""
    if request.param == "folder":
        return request.getfixturevalue("folder_store")
    return open_store(request.getfixturevalue("s3_location"))
