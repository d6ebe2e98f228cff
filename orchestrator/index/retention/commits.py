"""A commit's index ends when it lists nothing any more."""

from collections.abc import Mapping

from orchestrator.index.catalog.commit import commit
from orchestrator.index.catalog.document import Catalog
from orchestrator.model.channels import is_of_commit
from orchestrator.store import layout
from orchestrator.store.base import Store, delete_below


def close_empty_commits(store: Store, catalogs: Mapping[str, Catalog]) -> None:
    """Delete the pages of such indexes, and then have the catalogs forget them."""
    listed = (file for catalog in catalogs.values() for file in catalog.files if not file.unlisted)
    in_use = {channel for file in listed for channel in file.channels}
    empty = {
        project: set(filter(is_of_commit, map(_channel, catalog.pages))) - in_use
        for project, catalog in catalogs.items()
    }
    closing = set().union(*empty.values())
    for channel in closing:
        for tree in (layout.HTML, layout.JSON):
            delete_below(store, f"{tree}{channel}/")

    def forget(catalog: Catalog) -> Catalog:
        pages = {i: mark for i, mark in catalog.pages.items() if _channel(i) not in closing}
        return catalog.replace(pages=pages)

    for project in filter(empty.__getitem__, catalogs):
        commit(store, project, forget)


def _channel(index: str) -> str:
    return index.rpartition("/")[0]
