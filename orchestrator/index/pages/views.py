"""What each page of a catalog shows."""

import hashlib
from urllib.parse import quote

from orchestrator.index.catalog.document import Catalog, File, PageMark
from orchestrator.index.pages.channels import files_in, indexes
from orchestrator.index.pages.render import Link, Page, project_page
from orchestrator.index.publishing.replacement import shown

# Links are relative, so that a mirror or a copy of the store works as it is.
_ROOT = "../../../../"


def files_on(catalog: Catalog, index: str) -> list[File]:
    """What the project's page in `<channel>/<variant>` shows."""
    return shown(files_in(catalog, index))


def page_of(catalog: Catalog, index: str) -> Page:
    """The project's page in `<channel>/<variant>`."""
    links = [_link(file) for file in files_on(catalog, index)]
    return project_page(catalog.project, links, catalog.pages[index].revision)


def next_revision(catalog: Catalog) -> Catalog:
    """The catalog one revision higher, as is each of its pages whose content has changed."""
    revision = catalog.revision + 1
    marks = {}
    for index in indexes(catalog.variants):
        digest, last = _digest(files_on(catalog, index)), catalog.pages.get(index)
        same = last and last.digest == digest
        mark = last or PageMark(revision=revision, digest=digest)
        marks[index] = mark if same else mark.replace(revision=revision, digest=digest)
    return catalog.replace(revision=revision, pages=marks)


def _digest(files: list[File]) -> str:
    rows = [(file.filename, file.yanked and file.yanked.reason) for file in files]
    return hashlib.sha256(ascii(rows).encode()).hexdigest()[:32]


def _link(file: File) -> Link:
    return Link(
        filename=file.filename,
        url=_ROOT + quote(file.key),
        version=file.version,
        sha256=file.sha256,
        # An sdist's requirements are known only once it is built.
        metadata_sha256=None if file.is_sdist else file.metadata_sha256,
        requires_python=file.requires_python,
        size=file.size,
        uploaded=file.uploaded,
        yanked=file.yanked.reason if file.yanked else None,
    )
