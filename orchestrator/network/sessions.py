"""HTTP sessions that follow pip's settings for certificates."""

import ssl
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import certifi
import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_netrc_auth
from urllib3.exceptions import InsecureRequestWarning

from orchestrator import __version__
from orchestrator.errors import UsageError
from orchestrator.network.index_settings import IndexSettings

CONNECTIONS = 16


class _Trust:
    """The TLS contexts that all connections share: loading certificates is slow."""

    def __init__(self, settings: IndexSettings) -> None:
        self._settings = settings
        self._lock = threading.Lock()
        self._contexts: dict[bool, ssl.SSLContext] = {}

    def context(self, host: str, port: int | None) -> ssl.SSLContext:
        """The context for a server. It verifies, unless pip's `trusted-host` names that server."""
        verify = {host, f"{host}:{port or 443}"}.isdisjoint(self._settings.trusted_hosts)
        with self._lock:
            if verify not in self._contexts:
                self._contexts[verify] = self._load(verify)
            return self._contexts[verify]

    def _load(self, verify: bool) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        path = self._settings.cert
        try:
            if not verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
                warnings.filterwarnings("ignore", category=InsecureRequestWarning)
            elif path and Path(path).is_dir():
                context.load_verify_locations(capath=path)
            else:
                context.load_verify_locations(path or certifi.where())
                if not path:
                    context.load_default_certs()
            if path := self._settings.client_cert:
                context.load_cert_chain(path, password="")
        except OSError as error:
            raise UsageError(f"cannot load the certificates in {path}: {error}") from None
        return context


class _Adapter(HTTPAdapter):
    """An adapter whose connections use the shared TLS contexts."""

    trust: _Trust

    def build_connection_pool_key_attributes(
        self, request: Any, verify: Any, cert: Any = None
    ) -> Any:
        host: Any = super().build_connection_pool_key_attributes(request, True)[0]
        if host["scheme"] != "https":
            return host, {}
        context = self.trust.context(host["host"], host["port"])
        return host, {"ssl_context": context, "cert_reqs": context.verify_mode}

    def cert_verify(self, conn: Any, url: Any, verify: Any, cert: Any) -> None:
        """Do nothing, because the TLS context has the certificates already."""


class _Session(requests.Session):
    """A session that looks up each server's proxy and .netrc entry once, since that is slow."""

    def __init__(self, *, reads_netrc: bool) -> None:
        super().__init__()
        self._reads_netrc = reads_netrc
        self._by_server: dict[tuple[str, ...], Any] = {}
        self._logins: dict[str, Any] = {}

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        server = urlsplit(request.url).netloc
        if server not in self._logins:
            login = get_netrc_auth(request.url) if self._reads_netrc else None
            # Any `auth` keeps requests from looking into .netrc itself.
            self._logins[server] = login or (lambda prepared: prepared)
        # The session's own way merges six kinds of settings, of which we have two.
        request.auth = request.auth or self._logins[server]
        request.headers, request.cookies = {**self.headers, **request.headers}, self.cookies.copy()
        return request.prepare()

    def merge_environment_settings(self, url: Any, *given: Any, **named: Any) -> Any:
        server = urlsplit(url)[:2]
        if server not in self._by_server:
            self._by_server[server] = super().merge_environment_settings(url, *given, **named)
        return self._by_server[server]


class Watchdog:
    """Cuts off answers that take too long, which a socket's time-out misses if they trickle.

    One thread serves them all, since a timer for each would cost as much as the request.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self._stopped = seconds, threading.Event()
        self._deadlines: dict[requests.Response, float] = {}
        self._first = threading.Lock()

    @contextmanager
    def watching(self, response: requests.Response) -> Iterator[None]:
        """Time the reading of a response. Raises ValueError if that took too long."""
        if self._first.acquire(blocking=False):
            threading.Thread(target=self._watch, daemon=True).start()
        self._deadlines[response] = time.monotonic() + self._seconds
        try:
            yield
        finally:
            if self._deadlines.pop(response) <= time.monotonic():
                raise ValueError(f"its answer took more than {self._seconds:g} seconds")

    def stop(self) -> None:
        """End its thread."""
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(self._seconds / 20):
            for response, deadline in self._deadlines.copy().items():
                if deadline <= time.monotonic():
                    with suppress(OSError, RuntimeError, ValueError):
                        response.raw.shutdown()


def open_session(settings: IndexSettings) -> requests.Session:
    """A session that trusts the certificates and hosts that the settings name."""
    adapter = _Adapter(pool_maxsize=CONNECTIONS)
    adapter.trust = _Trust(settings)
    session = _Session(reads_netrc=settings.logs_in)
    session.headers["User-Agent"] = f"nightwheel/{__version__}"
    session.mount("http://", adapter)
    session.mount("https://", adapter)
    return session
