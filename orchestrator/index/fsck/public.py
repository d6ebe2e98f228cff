"""Read the store at its public address without credentials, as an installer does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

import requests
from tenacity import (
    retry,
    retry_if_exception_type,
    stop_after_attempt,
    stop_after_delay,
    wait_random_exponential,
)

from orchestrator.errors import UnreachableError
from orchestrator.index.catalog.document import Catalog, File, catalog_key, read_catalog
from orchestrator.index.catalog.lookup import root_url
from orchestrator.index.fsck.problem import Problem
from orchestrator.index.pages.render import Page, is_page
from orchestrator.index.pages.views import pages_of
from orchestrator.index.pages.writing import content
from orchestrator.model.channels import NIGHTLY
from orchestrator.model.finding import Severity
from orchestrator.store import layout
from orchestrator.store.base import Store, in_parallel
from orchestrator.store.location import open_store

_NO_SUCH_PROJECT = f"{layout.HTML}{NIGHTLY}/cpu/nightwheel-has-no-such-project/"


@dataclass(frozen=True)
class _Fetched:
    status: int
    size: int | None = None
    body: bytes = b""
    content_type: str | None = None


def check_public(store: Store, public_url: str, projects: Sequence[str]) -> list[Problem]:
    """Find what an installer without credentials cannot read at `public_url`, or should not."""
    root = root_url(store, public_url)
    problems: list[Problem] = []
    with requests.Session() as session:
        # Any `auth` keeps requests from taking a password out of ~/.netrc.
        session.auth = lambda request: request
        reader = _PublicReader(root, session)
        for project in projects:
            catalog = read_catalog(store, project)
            found = list(reader.check(catalog))
            # What a publisher or a prune changed in the meantime is not wrong.
            if found and read_catalog(store, project).revision == catalog.revision:
                problems += found
        if projects and reader.exposes(catalog_key(projects[0])):
            message = "anyone can read state/, with its sources and logs; close it"
            problems.append(Problem("public", root + layout.STATE, message))
        # Where nothing can be read, a refusal says no more.
        if projects and not any(problem.severity == "error" for problem in problems):
            problems += reader.check_absence()
    return problems


class _PublicReader:
    def __init__(self, root: str, session: requests.Session) -> None:
        self._root, self._session = root, session
        self._folder = open_store(root) if root.startswith("file:") else None

    def check(self, catalog: Catalog) -> Iterator[Problem]:
        listed = [file for file in catalog.files if not file.unlisted]
        for found in in_parallel(
            partial(self._pages, catalog.project, pages_of(catalog)), catalog.pages
        ):
            yield from found
        for found in in_parallel(self._file, listed):
            yield from found

    def check_absence(self) -> Iterator[Problem]:
        if (status := self._read("GET", _NO_SUCH_PROJECT).status) != 404:
            fault = (
                f"answers {status} for a project that the index lacks, so uv will not ask its next "
                "index; put a CDN in front that answers 404"
            )
            yield Problem("public", self._root + _NO_SUCH_PROJECT, fault, "warning")

    def exposes(self, key: str) -> bool:
        return not self._folder and b'"revision"' in self._read("GET", key).body

    def _pages(self, project: str, page_of: Callable[[str], Page], index: str) -> list[Problem]:
        page, found = page_of(index), []
        for tree in (layout.HTML, layout.JSON):
            key = f"{tree}{index}/{project}/"
            if fault := _page_fault(key, self._read("GET", key), content(page, key)):
                # Installers do not need the JSON pages unless they are given their address.
                severity: Severity = "error" if tree == layout.HTML else "warning"
                found.append(Problem("public", self._root + key, fault, severity))
        return found

    def _file(self, file: File) -> list[Problem]:
        found = []
        for key in (key for key in file.all_keys if key.startswith(layout.PUBLIC)):
            size = file.size if key == file.key else None
            answer = self._read("HEAD", key)
            if answer.status != 200:
                found.append(Problem("public", self._root + quote(key), f"answers {answer.status}"))
            elif size and answer.size not in (None, size):
                fault = f"has {answer.size} bytes, not {size}"
                found.append(Problem("public", self._root + quote(key), fault))
        return found

    def _read(self, method: str, key: str) -> _Fetched:
        if self._folder:
            return _from_folder(self._folder, key)
        try:
            return _request(self._session, method, self._root + quote(key))
        except requests.RequestException as error:
            raise UnreachableError(f"cannot read the public-url {self._root}: {error}") from None


def _page_fault(key: str, answer: _Fetched, wanted: bytes) -> str | None:
    kind = layout.content_type(key).partition(";")[0]
    if answer.status != 200:
        return f"answers {answer.status}; the address that ends in a slash must be public"
    if not is_page(answer.body, wanted):
        return "is not what the catalog gives; a cache may hold an old copy"
    if answer.content_type is not None and not answer.content_type.lower().startswith(kind):
        return f"has the type '{answer.content_type}', and installers need {kind}"
    return None


def _from_folder(folder: Store, key: str) -> _Fetched:
    if not key.endswith("/"):
        entry = folder.stat(key)
        return _Fetched(200, entry.size) if entry else _Fetched(404)
    blob = folder.get(key + layout.index_name(key))
    return _Fetched(200, body=blob.data) if blob else _Fetched(404)


@retry(
    retry=retry_if_exception_type(requests.RequestException),
    wait=wait_random_exponential(multiplier=0.2, max=2),
    stop=stop_after_attempt(4) | stop_after_delay(15),
    reraise=True,
)
def _request(session: requests.Session, method: str, url: str) -> _Fetched:
    plain = {"Accept-Encoding": "identity"} if method == "HEAD" else {}
    answer = session.request(method, url, headers=plain, timeout=15)
    if answer.status_code >= 500 or answer.status_code == 429:
        answer.raise_for_status()
    length = answer.headers.get("Content-Length", "")
    return _Fetched(
        answer.status_code,
        int(length) if length.isdigit() else None,
        answer.content,
        answer.headers.get("Content-Type", ""),
    )
