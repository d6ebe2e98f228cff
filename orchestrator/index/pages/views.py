"""What each page of a catalog shows."""

import hashlib
from collections.abc import Callable
from urllib.parse import quote

from orchestrator.index.catalog.document import Catalog, File, PageMark
from orchestrator.index.pages.channels import files_by_index, is_standing
from orchestrator.index.pages.render import Link, Page, project_page
from orchestrator.index.publishing.replacement import shown
from orchestrator.model.channels import COMPLETE

#: Its page rises with every change in a further channel, so that it betrays an older catalog.
_WITNESS = f"{COMPLETE}/cpu"


def pages_of(catalog: Catalog) -> Callable[[str], Page]:
    """What gives the project's page in any `<channel>/<variant>` in which it has one."""
    files = files_by_index(catalog)

    def page(index: str) -> Page:
        # Links are relative, so that a mirror or a copy of the store works as it is.
        root = "../" * (index.count("/") + 3)
        links = [_link(file, root) for file in shown(files[index])]
        return project_page(catalog.project, links, catalog.pages[index].revision)

    return page


def next_revision(catalog: Catalog) -> Catalog:
    """The catalog one revision higher, as is each of its pages whose content has changed."""
    revision = catalog.revision + 1
    marks = {}
    for index, files in files_by_index(catalog).items():
        digest, last = _digest(shown(files)), catalog.pages.get(index)
        same = last and last.digest == digest
        mark = last or PageMark(revision=revision, digest=digest)
        marks[index] = mark if same else mark.replace(revision=revision, digest=digest)
    if any(mark.revision == revision and not is_standing(i) for i, mark in marks.items()):
        marks[_WITNESS] = marks[_WITNESS].replace(revision=revision)
    return catalog.replace(revision=revision, pages=marks)


def _digest(files: list[File]) -> str:
    rows = [(file.filename, file.yanked and file.yanked.reason) for file in files]
    return hashlib.sha256(ascii(rows).encode()).hexdigest()[:32]


def _link(file: File, root: str) -> Link:
    return Link(
        filename=file.filename,
        url=root + quote(file.key),
        version=file.version,
        sha256=file.sha256,
        # An sdist's requirements are known only once it is built.
        metadata_sha256=None if file.is_sdist else file.metadata_sha256,
        requires_python=file.requires_python,
        size=file.size,
        uploaded=file.uploaded,
        yanked=file.yanked.reason if file.yanked else None,
    )
