"""Read the store at its public address without credentials, as an installer does."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from urllib.parse import quote

from orchestrator.errors import UnreachableError
from orchestrator.index.catalog import Catalog, File
from orchestrator.index.fsck.problems import Problem
from orchestrator.index.journal import read_catalog
from orchestrator.index.lookup import root_url
from orchestrator.index.pages.render import Page
from orchestrator.index.pages.views import pages_of
from orchestrator.index.pages.writing import content
from orchestrator.model.channels import NIGHTLY
from orchestrator.model.finding import Severity
from orchestrator.network.fetch import Fetcher, Reply
from orchestrator.store import layout
from orchestrator.store.base import Store, in_parallel
from orchestrator.store.documents import uncompressed
from orchestrator.store.location import open_store
from orchestrator.store.migrations.index import without_older_attribute

_NO_SUCH_PROJECT = f"{layout.HTML}{NIGHTLY}/cpu/nightwheel-has-no-such-project/"


def check_public(store: Store, public_url: str, projects: Sequence[str]) -> list[Problem]:
    """Find what an installer without credentials cannot read at `public_url`, or should not."""
    root = root_url(store, public_url)
    problems: list[Problem] = []
    with Fetcher.anonymous() as fetcher:
        reader = _PublicReader(root, fetcher)
        for project in projects:
            catalog = read_catalog(store, project)
            found = list(reader.check(catalog))
            # What a publisher or a prune changed in the meantime is not wrong.
            if found and read_catalog(store, project).entry == catalog.entry:
                problems += found
        if problems and len(reader.statuses) == 1 and 200 not in reader.statuses:
            message = (
                f"answers {min(reader.statuses)} for every page and file; check `public-url`, "
                f"and that the bucket's policy lets anyone read {', '.join(layout.PUBLIC)}"
            )
            problems = [Problem("public", root, message)]
        if projects and reader.exposes(layout.INDEX_HEAD):
            message = "anyone can read state/, with its sources and logs; close it"
            problems.append(Problem("public", root + layout.STATE, message))
        # If the pages cannot be read, the answer for a missing one tells nothing.
        if projects and not any(problem.severity == "error" for problem in problems):
            problems += reader.check_absence()
    return problems


class _PublicReader:
    def __init__(self, root: str, fetcher: Fetcher) -> None:
        self._root, self._fetcher = root, fetcher
        self._folder = open_store(root) if root.startswith("file:") else None
        self.statuses: set[int] = set()

    def check(self, catalog: Catalog) -> Iterator[Problem]:
        listed = [file for file in catalog.files if not file.unlisted]
        pages = partial(self._pages, catalog.project, pages_of(catalog))
        for found in (*in_parallel(pages, catalog.pages), *in_parallel(self._file, listed)):
            yield from found

    def check_absence(self) -> Iterator[Problem]:
        if (status := self._read("GET", _NO_SUCH_PROJECT).status) != 404:
            fault = (
                f"answers {status} for a project that the index lacks, so uv will not ask its next "
                "index; put a CDN in front that answers 404"
            )
            yield Problem("public", self._root + _NO_SUCH_PROJECT, fault, "warning")

    def exposes(self, key: str) -> bool:
        return not self._folder and b'"format"' in uncompressed(self._read("GET", key).body)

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
        found, metadata = [], [file.metadata_key] * file.has_metadata
        for key in (file.key, *metadata, *file.provenance_keys[: file.signed]):
            size = file.size if key == file.key else None
            answer = self._read("HEAD", key)
            if answer.status != 200:
                found.append(Problem("public", self._root + quote(key), f"answers {answer.status}"))
            elif size and answer.size not in (None, size):
                fault = f"has {answer.size} bytes, not {size}"
                found.append(Problem("public", self._root + quote(key), fault))
        return found

    def _read(self, method: str, key: str) -> Reply:
        try:
            if self._folder:
                reply = _from_folder(self._folder, key)
            else:
                reply = self._fetcher.ask(self._root + quote(key), head=method == "HEAD")
        except UnreachableError as error:
            raise UnreachableError(f"cannot read the public-url {self._root}: {error}") from None
        self.statuses.add(reply.status)
        return reply


def _page_fault(key: str, answer: Reply, wanted: bytes) -> str | None:
    kind = layout.content_type(key).partition(";")[0]
    if answer.status != 200:
        return f"answers {answer.status}; the address that ends in a slash must be public"
    if without_older_attribute(answer.body) != wanted:  # the store may not be migrated yet
        return "is not what the catalog gives; a cache may hold an old copy"
    if answer.content_type is not None and not answer.content_type.lower().startswith(kind):
        return f"has the type '{answer.content_type}', and installers need {kind}"
    return None


def _from_folder(folder: Store, key: str) -> Reply:
    if not key.endswith("/"):
        entry = folder.stat(key)
        return Reply(200, entry.size) if entry else Reply(404)
    blob = folder.get(key + layout.index_name(key))
    return Reply(200, body=blob.data) if blob else Reply(404)
