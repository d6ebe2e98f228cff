"""Read a URL: over HTTP as pip would, from a folder, or through a store."""

import json
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import unquote, urlsplit

import requests
import tenacity

from orchestrator.errors import UnreachableError, UsageError
from orchestrator.model.credentials import split_credentials, without_credentials
from orchestrator.network.cache import DiskCache
from orchestrator.network.index_settings import IndexSettings, ca_bundle
from orchestrator.network.sessions import CONNECTIONS, Watchdog, open_session
from orchestrator.network.urls import as_url, local_path, urls_with_passwords
from orchestrator.store.base import Store

T = TypeVar("T")

LARGEST_DOCUMENT = 256 << 20
_PASSING = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 522, 524, 527})
_RETRY_SECONDS = 60
_PIECE = 1 << 20
_FRESH = {"Cache-Control": "max-age=0"}


class AnswerError(UnreachableError):
    """A server's refusal that a retry would not change. `status` is its HTTP status, or 0."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class DeniedError(AnswerError):
    """The server wants other credentials, so asking again will not help."""


class BadFileError(AnswerError):
    """A listed file is not there, or is not what its name says."""


class _BusyError(requests.RequestException):
    """A passing HTTP status. `pause` is how long the server asks to be left alone."""

    def __init__(self, response: requests.Response) -> None:
        super().__init__(f"HTTP {response.status_code}")
        asked = response.headers.get("Retry-After", "")
        self.pause = min(int(asked), _RETRY_SECONDS) if asked.isdecimal() else 0


@dataclass(frozen=True)
class Body:
    """What a URL held.

    `url` is where redirects ended. For a range, `start` and `total` place it in the file.
    """

    data: bytes
    url: str
    start: int = 0
    total: int = 0


@dataclass(frozen=True)
class Reducer:
    """A way to reduce a document to what its reader needs, which is then cached in its place.

    `name` must change whenever `reduce` does.
    """

    name: str
    reduce: Callable[[Body], bytes]

    def of(self, body: Body) -> Body:
        """The reduced document."""
        return Body(self.reduce(body), body.url)


@dataclass(frozen=True)
class Reply:
    """What a server answered, whatever its status. `size` is the length that it declared."""

    status: int
    size: int | None = None
    body: bytes = b""
    content_type: str | None = None


_WHOLE = Reducer("whole", lambda body: body.data)


class Fetcher:
    """Reads URLs with the user's proxy, certificates and credentials, and retries faults.

    It is safe to share among threads. Only `admit` sees passwords; no other URL holds one.
    `check` is called during each pause before a retry, and ends the request by raising.
    """

    def __init__(
        self,
        settings: IndexSettings,
        *,
        cache: bool = True,
        check: Callable[[], None] | None = None,
    ) -> None:
        self.cache = DiskCache() if cache else None
        self._settings, self._check = settings, check
        self._session = open_session(settings)
        self._watchdog = Watchdog(10 * settings.timeout)
        self._credentials: dict[str, tuple[str, str]] = {}
        self._stores: dict[str, Store] = {}
        self._slots = threading.Semaphore(CONNECTIONS)
        for url in urls_with_passwords() if settings.logs_in else ():
            self.admit(url)

    @classmethod
    def anonymous(cls, *, timeout: float = 15, retries: int = 3) -> Self:
        """A fetcher that reads as a stranger would: without pip's settings or any credentials."""
        settings = IndexSettings(cert=ca_bundle(), timeout=timeout, retries=retries, logs_in=False)
        return cls(settings, cache=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()
        self._watchdog.stop()

    def admit(self, url: str) -> str:
        """`url` without its credentials, which from now on go to that server alone."""
        bare, found = split_credentials(url)
        if found:
            self._credentials[bare.partition("{")[0].partition("%7B")[0]] = found[0].login
        return bare

    def admit_own_indexes(self) -> None:
        """Also use the credentials in the user's pip and uv settings, after those of recipes."""
        known = dict(self._credentials)
        for url in (self._settings.index, *self._settings.extra_indexes):
            with suppress(UsageError):  # Whoever asks a malformed one reports it.
                self.admit(as_url(url or ""))
        self._credentials |= known

    def mount(self, root: str, store: Store) -> None:
        """Read documents below the URL `root` from `store`, which may not be public."""
        self._stores[root] = store

    def get(
        self, url: str, *, accept: str = "*/*", cached: bool = True, reducer: Reducer = _WHOLE
    ) -> Body | None:
        """A page or a small file; None if it is not there. A cached copy is revalidated."""
        root = next(filter(url.startswith, self._stores), None)
        if path := local_path(url):
            body = _read_local(path, url)
        elif root:
            key = unquote(url.removeprefix(root))
            blob = self._stores[root].get(key + "index.html" * key.endswith("/"))
            body = Body(blob.data, url) if blob else None
        elif cached and self.cache:
            return self._revalidated(url, accept, reducer, self.cache)
        else:
            body = self._request(url, {"Accept": accept, **_FRESH}, self._whole)
        return reducer.of(body) if body else None

    def status_of(self, url: str) -> int:
        """The HTTP status with which a URL answers now, without reading what it holds."""
        if path := local_path(url):
            return 200 if path.exists() else 404
        if root := next(filter(url.startswith, self._stores), None):
            return 200 if self._stores[root].stat(unquote(url.removeprefix(root))) else 404

        def status(response: requests.Response) -> int:
            return 200 if _is_there(response, url) else response.status_code

        return self._send(url, _FRESH, self._auth(url), status)

    def ask(self, url: str, *, head: bool = False) -> Reply:
        """What an HTTP server answers to a GET or a HEAD, once any passing faults are over."""

        def reply(response: requests.Response) -> Reply:
            if response.status_code in _PASSING:
                raise _BusyError(response)
            length = response.headers.get("Content-Length", "")
            size, body = int(length) if length.isdecimal() else None, self._whole(response).data
            return Reply(response.status_code, size, body, response.headers.get("Content-Type", ""))

        headers = {"Accept-Encoding": "identity"} if head else {}
        return self._send(url, headers, self._auth(url), reply, "HEAD" if head else "GET")

    def get_range(self, url: str, span: str) -> Body | None:
        """The bytes `span` (`0-99`, `-100`), or None if the server will not give a part."""
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        return self._request(url, headers, self._part, refusals=(400, 405, 416, 501))

    def save(self, url: str, to: Path) -> None:
        """Download a listed file to `to`."""

        def write(pieces: Iterable[bytes]) -> None:
            with to.open("wb") as file:
                file.writelines(pieces)

        self.stream(url, write)

    def stream(self, url: str, take: Callable[[Iterable[bytes]], T], *, index: str = "") -> T:
        """Give a listed file to `take` in pieces, and from its start again after a fault.

        `index`, which lists it, lends its credentials if the file lies on the same server.
        """
        if path := local_path(url):
            return take(_local_pieces(path, url))

        def read(response: requests.Response) -> T:
            if not _is_there(response, url):
                status = response.status_code
                raise BadFileError(f"{url} is listed, but is not there (HTTP {status})", status)
            return take(response.iter_content(_PIECE))

        auth = self._auth(index if urlsplit(index)[:2] == urlsplit(url)[:2] else url)
        return self._send(url, {"Accept-Encoding": "identity"}, auth, read)

    def _request(
        self,
        url: str,
        headers: Mapping[str, str],
        read: Callable[[requests.Response], T],
        refusals: tuple[int, ...] = (),
    ) -> T | None:
        def read_if_there(response: requests.Response) -> T | None:
            found = response.status_code not in refusals and _is_there(response, url)
            return read(response) if found else None

        return self._send(url, headers, self._auth(url), read_if_there)

    def _send(
        self,
        url: str,
        headers: Mapping[str, str],
        auth: tuple[str, str] | None,
        read: Callable[[requests.Response], T],
        method: str = "GET",
    ) -> T:
        proxy = self._settings.proxy

        def attempt() -> T:
            with (
                self._slots,
                self._session.request(
                    method,
                    url,
                    headers=headers,
                    auth=auth,
                    proxies={"http": proxy, "https": proxy} if proxy else None,
                    timeout=self._settings.timeout,
                    stream=True,
                ) as response,
            ):
                return read(response)

        try:
            return self._retrying(attempt)
        except (requests.RequestException, ValueError) as error:
            raise UnreachableError(f"cannot read {url}: {_cause(error)}") from None

    def _revalidated(
        self, url: str, accept: str, reducer: Reducer, cache: DiskCache
    ) -> Body | None:
        key = f"{reducer.name} {accept} {url}"
        kept, note = cache.get_noted(key) or (b"", b"[{}, null]")
        condition, kept_url = json.loads(note)

        def read(response: requests.Response) -> Body:
            if response.status_code == 304 and kept_url:
                self._whole(response)
                return Body(kept, kept_url)
            body = reducer.of(self._whole(response))
            if new := _condition_for(response.headers):
                cache.set(key, body.data, json.dumps([new, body.url]).encode())
            return body

        return self._request(url, {"Accept": accept, **_FRESH, **condition}, read)

    def _whole(self, response: requests.Response) -> Body:
        if response.status_code == 304:
            return Body(response.content, "")
        pieces, size = [], 0
        with self._watchdog.watching(response):
            for piece in response.iter_content(_PIECE):
                pieces.append(piece)
                if (size := size + len(piece)) > LARGEST_DOCUMENT:
                    raise ValueError(f"it is larger than {LARGEST_DOCUMENT >> 20} MiB")
        return Body(b"".join(pieces), without_credentials(response.url))

    def _part(self, response: requests.Response) -> Body | None:
        place = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        if response.status_code != 206 or not place:
            return None
        return replace(self._whole(response), start=int(place[1]), total=int(place[2]))

    def _auth(self, url: str) -> tuple[str, str] | None:
        """The credentials for a URL.

        They are those of the longest admitted URL that it lies below, else any of its server's.
        """
        server = urlsplit(url)[:2]
        known = [base for base in list(self._credentials) if urlsplit(base)[:2] == server]
        best = max(known, key=lambda base: (url.startswith(base), len(base)), default=None)
        return self._credentials[best] if best else None

    @cached_property
    def _retrying(self) -> tenacity.Retrying:
        backoff = tenacity.wait_random_exponential(multiplier=0.25, max=8)

        def pause(state: tenacity.RetryCallState) -> float:
            error = state.outcome.exception() if state.outcome else None
            return max(backoff(state), error.pause if isinstance(error, _BusyError) else 0)

        # A caller that checks has its own time limit, and downloads that take many minutes.
        patience = tenacity.stop_never if self._check else tenacity.stop_after_delay(_RETRY_SECONDS)
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(requests.RequestException),
            wait=pause,
            stop=tenacity.stop_after_attempt(self._settings.retries + 1) | patience,
            sleep=self._sleep,
            reraise=True,
        )

    def _sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if self._check:
                self._check()
            time.sleep(min(left, 0.1))


def _is_there(response: requests.Response, url: str) -> bool:
    status = response.status_code
    if status in (200, 203, 206, 304):
        return True
    # Reading it also frees the connection.
    body = b"".join(islice(response.iter_content(4096), 16))
    if b"<Code>NoSuchBucket</Code>" in body:
        raise AnswerError(f"cannot read {url}: there is no such bucket", status)
    if status in _PASSING:
        raise _BusyError(response)
    # A bucket says 403 for a key that it lacks; an index says it of a wrong password.
    hidden = "Authorization" not in response.request.headers or b"<Code>AccessDenied<" in body
    if status in (404, 410) or (status == 403 and hidden):
        return False
    if status in (401, 403, 407):
        raise DeniedError(
            f"cannot read {url}: HTTP {status}; give valid credentials in the URL or in .netrc",
            status,
        )
    kind = AnswerError if status < 500 else UnreachableError
    raise kind(f"cannot read {url}: HTTP {status}")


def _condition_for(headers: Mapping[str, str]) -> dict[str, str]:
    """The header that asks whether an answer still holds; none if it must not be kept."""
    if "no-store" in headers.get("Cache-Control", ""):
        return {}
    if etag := headers.get("ETag"):
        return {"If-None-Match": etag}
    # A second change within the same second would go unnoticed.
    changed = headers.get("Last-Modified")
    return {"If-Modified-Since": changed} if changed and changed != headers.get("Date") else {}


def _read_local(path: Path, url: str) -> Body | None:
    pages = [path / "index.html", path / "index.json"] if url.endswith("/") else [path]
    try:
        return next((Body(page.read_bytes(), url) for page in pages if page.is_file()), None)
    except OSError as error:
        raise UnreachableError(f"cannot read {path}: {error.strerror}") from None


def _local_pieces(path: Path, url: str) -> Iterator[bytes]:
    if not path.is_file():
        raise BadFileError(f"{url} is listed, but is not there")
    try:
        with path.open("rb") as file:
            yield from iter(lambda: file.read(_PIECE), b"")
    except OSError as error:
        raise AnswerError(f"cannot read {path}: {error.strerror}") from None


def _cause(error: BaseException) -> str:
    """The innermost error in words: requests wraps 'Connection refused' in three others."""
    through = " (through the proxy)" if isinstance(error, requests.exceptions.ProxyError) else ""
    if isinstance(error, requests.exceptions.InvalidURL):
        return "its address, or the proxy's, is not a valid URL"
    while type(error) is not ValueError and (inner := error.__cause__ or error.__context__):
        error = inner
    said = str(getattr(error, "strerror", None) or error) or type(error).__name__
    return without_credentials(said) + through
