"""The public part of a store as a WSGI application."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus
from urllib.parse import quote
from wsgiref.types import StartResponse, WSGIEnvironment

from orchestrator.errors import NightwheelError
from orchestrator.model.channels import NIGHTLY
from orchestrator.store import layout
from orchestrator.store.base import Store, is_key
from orchestrator.text.logs import log

_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")
_LONGEST_KEY, _LONGEST_NAME = 900, 255


@dataclass(frozen=True)
class _Response:
    status: HTTPStatus
    headers: dict[str, str] = field(default_factory=dict)
    body: Iterable[bytes] = ()


class PublicSite:
    """A WSGI application that serves the public part of a store."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def __call__(self, request: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
        try:
            answer = self._answer(request)
        except NightwheelError as error:
            log.error("the store did not answer", error=str(error))
            answer = _plain(HTTPStatus.BAD_GATEWAY)
        sent = {**answer.headers, "X-Content-Type-Options": "nosniff"}
        start(f"{answer.status.value} {answer.status.phrase}", list(sent.items()))
        return () if request["REQUEST_METHOD"] == "HEAD" else answer.body

    def _answer(self, request: WSGIEnvironment) -> _Response:
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _plain(HTTPStatus.METHOD_NOT_ALLOWED, Allow="GET, HEAD")
        path = request["PATH_INFO"].encode("latin-1").decode(errors="replace").removeprefix("/")
        if not path:
            dashboard = self._store.stat(_key_of(layout.STATUS))
            front = layout.STATUS if dashboard else f"{layout.HTML}{NIGHTLY}/cpu/"
            return _plain(HTTPStatus.FOUND, Location=front)
        if _is_public(path) and (answer := self._object(_key_of(path), request)):
            return answer
        if _is_public(f"{path}/") and self._store.stat(_key_of(f"{path}/")):
            # A relative address also holds behind a proxy that adds a prefix.
            return _plain(HTTPStatus.MOVED_PERMANENTLY, Location=f"{quote(path.split('/')[-1])}/")
        return _plain(HTTPStatus.NOT_FOUND)

    def _object(self, key: str, request: WSGIEnvironment) -> _Response | None:
        # A page can be replaced between two requests to the store, so it is read in one.
        blob = None if key.startswith(layout.FILES) else self._store.get(key)
        if blob:
            size, stamp = len(blob.data), blob.etag
        elif key.startswith(layout.FILES) and (entry := self._store.stat(key)):
            size, stamp = entry.size, entry.stamp
        else:
            return None
        answer, span = _headers_for(key, size, '"{}"'.format(stamp.strip('"')), request)
        body = [blob.data[span.start : span.stop]] if blob else self._stream(key, span)
        return _Response(answer.status, answer.headers, body if span else answer.body)

    def _stream(self, key: str, span: range) -> Iterator[bytes]:
        left = len(span)
        for piece in self._store.stream(key, span.start):
            yield piece[:left]
            if (left := left - len(piece)) <= 0:
                return


def _is_public(path: str) -> bool:
    """Whether a path may be served.

    It goes by an allow-list, since a file system may take `STATE` or `state.` for `state`.
    """
    fits = len(path.encode()) <= _LONGEST_KEY and all(
        len(name) <= _LONGEST_NAME for name in path.encode().split(b"/")
    )
    return fits and path.startswith(layout.PUBLIC) and is_key(path)


def _key_of(path: str) -> str:
    return path + layout.index_name(path) if path.endswith("/") else path


def _headers_for(
    key: str, size: int, etag: str, request: WSGIEnvironment
) -> tuple[_Response, range]:
    """The answer without its body, and the bytes that belong in it."""
    sent = {"ETag": etag, "Cache-Control": layout.cache_control(key)}
    if etag in request.get("HTTP_IF_NONE_MATCH", ""):
        return _Response(HTTPStatus.NOT_MODIFIED, sent), range(0)
    sent |= {"Content-Type": layout.content_type(key), "Accept-Ranges": "bytes"}
    unchanged = request.get("HTTP_IF_RANGE", etag) == etag
    span = _span(request.get("HTTP_RANGE", ""), size) if unchanged else None
    if span is None:
        return _Response(HTTPStatus.OK, sent | {"Content-Length": str(size)}), range(size)
    if not span:
        beyond = {"Content-Range": f"bytes */{size}"}
        return _plain(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, **beyond), span
    sent |= {
        "Content-Length": str(len(span)),
        "Content-Range": f"bytes {span[0]}-{span[-1]}/{size}",
    }
    return _Response(HTTPStatus.PARTIAL_CONTENT, sent), span


def _span(header: str, size: int) -> range | None:
    """The bytes that a Range header asks for; None unless it is one well-formed range.

    Installers ask for the last bytes of a wheel without knowing its size. Werkzeug and WebOb
    refuse that with 416 when the wheel is shorter, so they are not used here.
    """
    match = _RANGE.fullmatch(header.strip())
    first, last = match.groups() if match else ("", "")
    if not first:
        return range(max(size - int(last), 0), size) if last else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last or size) + 1, size))


def _plain(status: HTTPStatus, **more: str) -> _Response:
    body = f"{status.phrase}\n".encode()
    sent = {"Content-Type": "text/plain", "Content-Length": str(len(body)), **more}
    return _Response(status, sent, [body])
