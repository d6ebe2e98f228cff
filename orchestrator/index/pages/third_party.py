"""Pages for other people's projects, which link to their own index."""

import hashlib
from collections.abc import Collection, Mapping, Sequence

from pydantic import Field

from orchestrator.index.journal import read_index
from orchestrator.index.pages.render import Link, is_ours, project_page, revision_of
from orchestrator.index.pages.views import indexes
from orchestrator.index.pages.writing import page_keys, write_pages
from orchestrator.model.base import Document
from orchestrator.store import documents, layout
from orchestrator.store.base import Store

WRITTEN = f"{layout.STATE}third-party.json"


class WrittenPages(Document):
    """The digest of each project's page, by variant, and the index that they link to."""

    DISPOSABLE = True

    index: str = ""
    digests: dict[str, dict[str, str]] = Field(default={})


def link_to(store: Store, project: str, links: Mapping[str, Sequence[Link]]) -> None:
    """Give a third-party project pages that link to its files elsewhere.

    Only pages that changed are written. `links` is by variant. A project of our own is left alone.
    """
    if project in read_index(store).head.projects:
        return
    written = _read(store).digests.get(project, {})
    pages = {variant: project_page(project, found, 0) for variant, found in links.items()}
    digests = {variant: hashlib.sha256(page.json).hexdigest() for variant, page in pages.items()}
    changed = [variant for variant in pages if digests[variant] != written.get(variant)]
    paths = {f"{index}/{project}": 0 for index in indexes(changed)}
    write_pages(store, paths, lambda path: pages[path.split("/")[1]])
    _record(store, project, written | digests)


def unlink(store: Store, projects: Collection[str]) -> None:
    """Remove these projects' third-party pages, if they have any."""
    for project, variants in _read(store).digests.items():
        if project not in projects:
            continue
        paths = [f"{index}/{project}" for index in indexes(variants)]
        for key in (key for path in paths for key in page_keys(store, path)):
            if (page := store.get(key)) and is_ours(page.data) and not revision_of(page.data):
                store.delete(key)
        _record(store, project, {})


def keep_to(store: Store, index: str, refreshed: Collection[str]) -> None:
    """If the site now names another index, remove the pages that still link to the earlier one."""
    if (written := _read(store)).index != index:
        unlink(store, written.digests.keys() - refreshed)
        documents.update(
            store, WRITTEN, WrittenPages, lambda stored: stored and stored.replace(index=index)
        )


def _read(store: Store) -> WrittenPages:
    return documents.read(store, WRITTEN, WrittenPages) or WrittenPages()


def _record(store: Store, project: str, digests: dict[str, str]) -> None:
    def change(stored: WrittenPages | None) -> WrittenPages:
        stored = stored or WrittenPages()
        merged = stored.digests | {project: digests}
        return stored.replace(digests={name: found for name, found in merged.items() if found})

    documents.update(store, WRITTEN, WrittenPages, change)
