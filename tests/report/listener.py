"""A webhook and heartbeat receiver on loopback."""

import json
import threading
import warnings
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

SECRET = "s3cr3t-path"


class Listener(ThreadingHTTPServer):
    """Answers with `status`, and only while `answering` is set."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.messages, self.beats, self.status = [], 0, 200
        self.login = None
        self.answering = threading.Event()
        self.answering.set()
        self.webhook = f"json://127.0.0.1:{self.server_port}/{SECRET}"
        self.heartbeat = f"http://127.0.0.1:{self.server_port}/{SECRET}"

    @property
    def titles(self):
        return [message["title"].removeprefix("Nightly wheels: ") for message in self.messages]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.beats += 1
        self.server.login = self.headers["Authorization"]
        self._answer()

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.status == 200:
            self.server.messages.append(message)
        self._answer()

    def _answer(self):
        self.server.answering.wait()
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def listening():
    with Listener() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.answering.set()
            server.shutdown()


@pytest.fixture
def listener(monkeypatch):
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")
    with listening() as server, warnings.catch_warnings():
        # Apprise's own import, on Python 3.11 and 3.12.
        warnings.filterwarnings("ignore", "'imghdr' is deprecated")
        yield server
