import socket
from contextlib import ExitStack

import pytest

from orchestrator.store.location import open_store
from tests.support.fleet import Fleet, running_temporal, temporal_environment


@pytest.fixture(scope="session")
def temporal(tmp_path_factory):
    pytest.importorskip("temporalio")
    with running_temporal(tmp_path_factory.mktemp("temporal")) as server:
        yield server


@pytest.fixture
def fleet(temporal, folder_store, tmp_path):
    """A site whose one pool, `farm`, is a task queue of its own."""
    with ExitStack() as processes:
        yield Fleet(tmp_path, folder_store, temporal.environment, processes)


@pytest.fixture
def fleet_on_s3(temporal, s3_location, tmp_path):
    with ExitStack() as processes:
        yield Fleet(tmp_path, open_store(s3_location), temporal.environment, processes)


@pytest.fixture
def fleet_with_own_server(s3_location, tmp_path):
    """Like `fleet_on_s3`; `server` may be stopped."""
    pytest.importorskip("temporalio")
    with running_temporal(tmp_path / "temporal") as server, ExitStack() as processes:
        fleet = Fleet(tmp_path, open_store(s3_location), server.environment, processes)
        fleet.server = server
        yield fleet


@pytest.fixture
def fleet_without_server(folder_store, tmp_path):
    """Its address is a port of ours, `socket`, on which nothing listens."""
    pytest.importorskip("temporalio")
    with socket.socket() as taken, ExitStack() as processes:
        taken.bind(("127.0.0.1", 0))
        environment = temporal_environment(f"127.0.0.1:{taken.getsockname()[1]}")
        fleet = Fleet(tmp_path, folder_store, environment, processes)
        fleet.socket = taken
        yield fleet
