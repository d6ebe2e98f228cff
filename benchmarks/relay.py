"""A loopback relay before MinIO that delays each request, and counts it by the kind of its key."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from tests.support.faults import serving


class Traffic:
    """The requests so far, and the bytes of their bodies in both directions, by verb and kind."""

    def __init__(self) -> None:
        self.endpoint = ""
        self.requests: Counter[tuple[str, str]] = Counter()
        self.bytes: Counter[tuple[str, str]] = Counter()
        self.keys: set[str] = set()
        self._lock = threading.Lock()

    def count(self, verb: str, key: str, size: int) -> None:
        with self._lock:
            self.requests[verb, _kind(key)] += 1
            self.bytes[verb, _kind(key)] += size
            self.keys.add(key)

    def megabytes(self, kind: str | None = None) -> float:
        return sum(n for (_, each), n in self.bytes.items() if kind in (None, each)) / 1e6

    def table(self) -> str:
        return "\n".join(
            f"    {verb:<5}{kind:<20}{count:>6} requests {self.bytes[verb, kind] / 1e6:>8.2f} MB"
            for (verb, kind), count in self.requests.most_common()
        )


def _kind(key: str) -> str:
    if key.endswith(".whl") or key.startswith("state/intake/"):
        return "wheels"
    if key.endswith(".log"):
        return "logs"
    if key.startswith("status/"):
        return "status/" + ("recipes" if "/recipes/" in key else PurePosixPath(key).suffix)
    first = key.removeprefix("state/").partition("/")[0]
    return "pages" if first in ("whl", "json") else first


@contextmanager
def relay(minio: str, delay: float = 0.05) -> Iterator[Traffic]:
    """Count what goes to a store at `s3://<bucket>/<one folder>`."""
    traffic = Traffic()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self):
            self.minio = HTTPConnection(minio.removeprefix("http://"))
            with suppress(ConnectionError):
                super().handle()
            self.minio.close()

        def pass_on(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            time.sleep(delay)
            self.minio.request(self.command, self.path, body, dict(self.headers))
            answer = self.minio.getresponse()
            data, address = answer.read(), urlsplit(self.path)
            verb, key = self.command, unquote(address.path).split("/", 3)[-1]
            if prefix := parse_qs(address.query).get("prefix"):
                verb, key = "LIST", prefix[0].partition("/")[2]
            elif "x-amz-copy-source" in self.headers:
                verb = "COPY"
            traffic.count(verb, key, len(body) + len(data))
            self.send_response_only(answer.status)
            headers = {k: v for k, v in answer.getheaders() if k != "Transfer-Encoding"}
            for name, value in {"Content-Length": len(data), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = pass_on

    with serving(Handler) as traffic.endpoint:
        yield traffic
