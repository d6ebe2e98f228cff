"""Stores and servers that fail on purpose."""

import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from orchestrator.store.base import Store


class Crash(BaseException):
    """Stands for kill -9: no handler of the product catches it."""


class Watched(Store):
    """Calls `before(verb, key)` ahead of each request to a real store. Writes take turns."""

    WRITES = ("put", "upload", "copy", "delete")

    def __init__(self, store, before):
        self.location, self.slash_keys = store.location, store.slash_keys
        self._store, self._before, self._turn = store, before, threading.RLock()

    def _call(self, verb, *arguments, **options):
        with self._turn:
            self._before(verb, arguments[0])
            return getattr(self._store, verb)(*arguments, **options)

    def get(self, key):
        return self._call("get", key)

    def put(self, key, data, *, expect=None):
        return self._call("put", key, data, expect=expect)

    def stat(self, key):
        return self._call("stat", key)

    def stream(self, key, start=0):
        return self._call("stream", key, start)

    def upload(self, key, file):
        return self._call("upload", key, file)

    def download(self, key, file):
        return self._call("download", key, file)

    def copy(self, source, key):
        return self._call("copy", source, key)

    def list(self, prefix):
        return self._call("list", prefix)

    def delete(self, key):
        return self._call("delete", key)


def interrupted(store, at, action):
    """A store that runs `action()` once, just before the first write to a key below `at`."""
    waiting = [action]

    def before(verb, key):
        if verb in Watched.WRITES and key.startswith(at) and waiting:
            waiting.pop()()

    return Watched(store, before)


@contextmanager
def serving(handler):
    """Yields the address of an HTTP server on loopback."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


_ERRORS = {
    "503": (503, "SlowDown"),
    "409": (409, "ConditionalRequestConflict"),
    "expired": (400, "ExpiredToken"),
    "full": (507, "XMinioStorageFull"),
}


def _trickle(stream, data):
    with suppress(OSError):
        for byte in data:
            time.sleep(0.1)
            stream.write(bytes([byte]))


def faulty_proxy(endpoint, fault_for):
    """A server in front of MinIO. `fault_for(method, path)` is None or a fault.

    "503", "409", "expired", "full" and "drop" keep the request from MinIO. "lost" (the answer is
    dropped), "lied" (it becomes a 503), "cut" (half of its body comes) and "trickle" (it comes a
    byte at a time) let it through.
    """

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def relay(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            fault = fault_for(self.command, self.path)
            self.close_connection = True
            if fault in _ERRORS:
                return self.refuse(*_ERRORS[fault])
            if fault == "drop":
                return None
            with closing(HTTPConnection(endpoint.removeprefix("http://"))) as minio:
                minio.request(self.command, self.path, body, dict(self.headers))
                answer = minio.getresponse()
                data = answer.read()
            if fault == "lied":
                return self.refuse(*_ERRORS["503"])
            if fault == "lost":
                return None
            headers = {k: v for k, v in answer.getheaders() if k != "Transfer-Encoding"}
            headers = {"Content-Length": len(data), **headers}
            if fault == "trickle":
                self.answer(answer.status, headers, b"")
                return _trickle(self.wfile, data)
            return self.answer(answer.status, headers, data[: len(data) // (1 + (fault == "cut"))])

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

        def refuse(self, status, code):
            text = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode()
            self.answer(status, {"Content-Length": len(text)}, text * (self.command != "HEAD"))

        def answer(self, status, headers, data):
            self.send_response_only(status)
            for name, value in {**headers, "Connection": "close"}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    return serving(Handler)
