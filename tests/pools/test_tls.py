"""Temporal's own settings decide how to connect. The development server gets a TLS front."""

import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import suppress

import pytest

from orchestrator.errors import UnreachableError, UsageError
from orchestrator.model.site import PoolSettings
from orchestrator.runs.scheduling.routing import census
from tests.support.tools import need

POOLS = {"farm": PoolSettings(engine="temporal")}


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    """A folder with `ca`, `server` and `client`, each as .pem and .key."""
    folder = tmp_path_factory.mktemp("keys")
    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    signed += ["-addext", "subjectAltName=DNS:temporal.test"]
    for name, more in (
        ("ca", ["-addext", "keyUsage=keyCertSign"]),
        ("server", signed),
        ("client", signed),
    ):
        command = [need("openssl"), "req", "-x509", "-nodes", "-subj", f"/CN={name}", *more]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        command += ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def address(temporal, keys):
    """Of a front that lets in only clients with a certificate."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=keys / "ca.pem")
    context.load_cert_chain(keys / "server.pem", keys / "server.key")
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    host, port = temporal.address.split(":")

    def relay(request, *_):
        with (
            suppress(OSError),
            context.wrap_socket(request, server_side=True) as near,
            socket.create_connection((host, int(port))) as far,
        ):
            while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                (far if source is near else near).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), relay) as front:
        front.daemon_threads = True
        threading.Thread(target=front.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{front.server_address[1]}"
        front.shutdown()


def test_variables_give_mutual_tls(address, keys, folder_store, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(keys / "ca.pem"))
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_NAME", "temporal.test")
    monkeypatch.setenv("TEMPORAL_API_KEY", "a-secret-api-key")
    with pytest.raises(UnreachableError, match=f"cannot use Temporal at {address}") as refused:
        census(POOLS, folder_store)
    assert "a-secret-api-key" not in str(refused.value)

    monkeypatch.setenv("TEMPORAL_TLS_CLIENT_CERT_PATH", str(keys / "client.pem"))
    monkeypatch.setenv("TEMPORAL_TLS_CLIENT_KEY_PATH", str(keys / "client.key"))
    assert census(POOLS, folder_store)["farm"].workers == {}


def test_a_profile_of_the_configuration_file_gives_it_too(address, keys, folder_store, monkeypatch):
    (keys / "temporal.toml").write_text(f"""
        [profile.wheels]
        address = "{address}"
        [profile.wheels.tls]
        server_name = "temporal.test"
        server_ca_cert_path = '{keys / "ca.pem"}'
        client_cert_path = '{keys / "client.pem"}'
        client_key_path = '{keys / "client.key"}'
    """)
    monkeypatch.delenv("TEMPORAL_ADDRESS")
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(keys / "temporal.toml"))
    monkeypatch.setenv("TEMPORAL_PROFILE", "wheels")
    assert census(POOLS, folder_store)["farm"].workers == {}


def test_a_missing_certificate_is_a_usage_error(address, folder_store, monkeypatch, tmp_path):
    monkeypatch.setenv("TEMPORAL_ADDRESS", address)
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_CA_CERT_PATH", str(tmp_path / "missing.pem"))
    with pytest.raises(UsageError, match=r"missing\.pem"):
        census(POOLS, folder_store)
