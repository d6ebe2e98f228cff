"""Read a URL: over HTTP as pip would, from a folder, or through a store."""

import re
import shutil
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import unquote, urlsplit

import requests
import tenacity

from orchestrator.errors import UnreachableError
from orchestrator.network.index_settings import IndexSettings
from orchestrator.network.sessions import CONNECTIONS, DiskCache, Trust, open_session
from orchestrator.network.urls import local_path, masked, split_credentials
from orchestrator.store.base import Store

T = TypeVar("T")

LARGEST_DOCUMENT = 256 << 20
_PASSING = frozenset({408, 425, 429, 500, 502, 503, 504, 520, 522, 524, 527})
_RETRY_SECONDS = 60


class DeniedError(UnreachableError):
    """The server wants other credentials, so asking again will not help."""


class BadFileError(UnreachableError):
    """A listed file is not there, or is not what its name says."""


class _BusyError(requests.RequestException):
    def __init__(self, response: requests.Response) -> None:
        super().__init__(f"HTTP {response.status_code}")
        asked = response.headers.get("Retry-After", "")
        self.pause = min(int(asked), _RETRY_SECONDS) if asked.isdecimal() else 0


@dataclass(frozen=True)
class Body:
    """`url` is where redirects ended. For a range, `start` and `total` place it in the file."""

    data: bytes
    url: str
    start: int = 0
    total: int = 0


class Fetcher:
    """Safe to share among threads. Only `admit` sees passwords; no other URL holds one."""

    def __init__(self, settings: IndexSettings, *, cache: bool = True) -> None:
        self.cache = DiskCache() if cache else None
        self._settings = settings
        trust = Trust(settings)
        self._pages, self._files = open_session(trust, self.cache), open_session(trust, None)
        self._credentials: dict[str, tuple[str, str]] = {}
        self._stores: dict[str, Store] = {}
        self._slots = threading.Semaphore(CONNECTIONS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pages.close()
        self._files.close()

    def admit(self, url: str) -> str:
        """`url` without its credentials, which from now on go to that server alone."""
        bare, credentials = split_credentials(url)
        if credentials:
            self._credentials[bare.partition("{")[0].partition("%7B")[0]] = credentials
        return bare

    def mount(self, root: str, store: Store) -> None:
        """Read documents below the URL `root` from `store`, which may not be public."""
        self._stores[root] = store

    def get(self, url: str, *, accept: str = "*/*", cached: bool = True) -> Body | None:
        """A page or a small file; None if it is not there. A cached copy is revalidated."""
        if path := local_path(url):
            return _read_local(path, url)
        for root, store in self._stores.items():
            if url.startswith(root):
                key = unquote(url.removeprefix(root))
                blob = store.get(key + "index.html" * key.endswith("/"))
                return Body(blob.data, url) if blob else None
        headers = {"Accept": accept, "Cache-Control": "max-age=0"}
        return self._request(self._pages if cached else self._files, url, headers, self._whole)

    def get_range(self, url: str, span: str) -> Body | None:
        """The bytes `span` (`0-99`, `-100`), or None if the server will not give a part."""
        headers = {"Range": f"bytes={span}", "Accept-Encoding": "identity"}
        return self._request(self._files, url, headers, self._part, refusals=(400, 405, 416, 501))

    def save(self, url: str, to: Path) -> None:
        def write(response: requests.Response) -> Path:
            with to.open("wb") as file:
                file.writelines(response.iter_content(1 << 20))
            return to

        source = local_path(url)
        if source and source.is_file():
            shutil.copyfile(source, to)
        elif source or not self._request(self._files, url, {"Accept-Encoding": "identity"}, write):
            raise BadFileError(f"{url} is listed, but is not there")

    def _request(
        self,
        session: requests.Session,
        url: str,
        headers: Mapping[str, str],
        read: Callable[[requests.Response], T],
        refusals: tuple[int, ...] = (),
    ) -> T | None:
        proxy = self._settings.proxy

        def attempt() -> T | None:
            with (
                self._slots,
                session.get(
                    url,
                    headers=headers,
                    auth=self._auth(url),
                    proxies={"http": proxy, "https": proxy} if proxy else None,
                    timeout=self._settings.timeout,
                    stream=True,
                ) as response,
            ):
                found = response.status_code not in refusals and _is_there(response, url)
                return read(response) if found else None

        try:
            return self._retrying()(attempt)
        except (requests.RequestException, ValueError) as error:
            raise UnreachableError(f"cannot read {url}: {_cause(error)}") from None

    def _whole(self, response: requests.Response) -> Body:
        data = bytearray()
        with _within(10 * self._settings.timeout, response):
            for piece in response.iter_content(1 << 18):
                data += piece
                if len(data) > LARGEST_DOCUMENT:
                    raise ValueError(f"it is larger than {LARGEST_DOCUMENT >> 20} MiB")
        return Body(bytes(data), split_credentials(response.url)[0])

    def _part(self, response: requests.Response) -> Body | None:
        place = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
        if response.status_code != 206 or not place:
            return None
        return replace(self._whole(response), start=int(place[1]), total=int(place[2]))

    def _auth(self, url: str) -> tuple[str, str] | None:
        """Those of the longest admitted URL that `url` lies below, else any of its server's."""
        server = urlsplit(url)[:2]
        known = [base for base in list(self._credentials) if urlsplit(base)[:2] == server]
        best = max(known, key=lambda base: (url.startswith(base), len(base)), default=None)
        return self._credentials[best] if best else None

    def _retrying(self) -> tenacity.Retrying:
        backoff = tenacity.wait_random_exponential(multiplier=0.25, max=8)

        def pause(state: tenacity.RetryCallState) -> float:
            error = state.outcome.exception() if state.outcome else None
            return max(backoff(state), error.pause if isinstance(error, _BusyError) else 0)

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(requests.RequestException),
            wait=pause,
            stop=tenacity.stop_after_attempt(self._settings.retries + 1)
            | tenacity.stop_after_delay(_RETRY_SECONDS),
            reraise=True,
        )


def _is_there(response: requests.Response, url: str) -> bool:
    status = response.status_code
    if status in (200, 203, 206):
        return True
    # Reading it also frees the connection, and the cache's temporary file.
    body = b"".join(islice(response.iter_content(4096), 16))
    if b"<Code>NoSuchBucket</Code>" in body:
        raise UnreachableError(f"cannot read {url}: there is no such bucket")
    if status in _PASSING:
        raise _BusyError(response)
    # A bucket says 403 for a key that it lacks; an index says it of a wrong password.
    hidden = "Authorization" not in response.request.headers or b"<Code>AccessDenied<" in body
    if status in (404, 410) or (status == 403 and hidden):
        return False
    if status in (401, 403, 407):
        raise DeniedError(
            f"cannot read {url}: HTTP {status}; give valid credentials in the URL or in .netrc"
        )
    raise UnreachableError(f"cannot read {url}: HTTP {status}")


@contextmanager
def _within(seconds: float, response: requests.Response) -> Iterator[None]:
    """The time-out is between bytes, and would never end an answer that only trickles."""

    def cut() -> None:
        with suppress(OSError, RuntimeError, ValueError):
            response.raw.shutdown()

    deadline, timer = time.monotonic() + seconds, threading.Timer(seconds, cut)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        if time.monotonic() >= deadline:
            raise ValueError(f"its answer took more than {seconds:g} seconds")


def _read_local(path: Path, url: str) -> Body | None:
    pages = [path / "index.html", path / "index.json"] if url.endswith("/") else [path]
    try:
        return next((Body(page.read_bytes(), url) for page in pages if page.is_file()), None)
    except OSError as error:
        raise UnreachableError(f"cannot read {path}: {error.strerror}") from None


def _cause(error: BaseException) -> str:
    """The innermost error: requests wraps 'Connection refused' in three others."""
    through = " (through the proxy)" if isinstance(error, requests.exceptions.ProxyError) else ""
    if isinstance(error, requests.exceptions.InvalidURL):
        return "its address, or the proxy's, is not a valid URL"
    while type(error) is not ValueError and (inner := error.__cause__ or error.__context__):
        error = inner
    return masked(str(getattr(error, "strerror", None) or error) or type(error).__name__) + through
