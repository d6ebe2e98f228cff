"""Change a catalog by compare-and-swap, then bring its pages up to it."""

import math
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

from orchestrator.errors import FormatError
from orchestrator.index.catalog.document import (
    Catalog,
    Hold,
    catalog_key,
    projects_below,
    read_catalog,
)
from orchestrator.index.pages.channels import indexes
from orchestrator.index.pages.views import next_revision, pages_of
from orchestrator.index.pages.writing import stored_revision, write_pages
from orchestrator.model.base import Document
from orchestrator.model.channels import is_of_commit
from orchestrator.store import documents, layout
from orchestrator.store.base import Store, in_parallel
from orchestrator.text.logs import log

RENDERED = f"{layout.STATE}rendered/"

#: By store and project, the revision at which this process last found a catalog sound.
_sound_at: WeakKeyDictionary[Store, dict[str, int]] = WeakKeyDictionary()

Edit = Callable[[Catalog], Catalog]


class Rendered(Document):
    """How far a project's pages have been written.

    All pages are written up to `revision`. No page shows `holds`, so their copy is here.
    """

    DISPOSABLE = True

    revision: int = 0
    holds: tuple[Hold, ...] = ()


def commit(store: Store, project: str, edit: Edit, *, check_all_pages: bool = False) -> Catalog:
    """Change a project's catalog with `edit`, and write the pages that differ.

    The edit is applied again if another writer came first. Also ends what a crash left undone.
    """
    rendered = read_rendered(store, project)

    def change(stored: Catalog | None) -> Catalog | None:
        catalog = _intact(store, project, stored, rendered)
        edited = edit(catalog)
        return None if edited == catalog else next_revision(edited)

    catalog = documents.update(store, catalog_key(project), Catalog, change)
    if catalog is None:
        return Catalog(project=project)
    _write_pages(store, catalog, rendered.revision, check_all_pages)
    if catalog.revision > rendered.revision:
        _mark_rendered(store, catalog)
    return catalog


def read_intact(store: Store, project: str) -> Catalog:
    """A project's catalog, checked against its pages.

    Raises FormatError for a catalog that is lost, or older than its pages.
    """
    rendered = read_rendered(store, project)
    return _intact(store, project, documents.read(store, catalog_key(project), Catalog), rendered)


def read_all(store: Store) -> dict[str, Catalog]:
    """Every catalog, or an error: a decision made on some of them could be wrong."""
    projects = sorted({*projects_below(store), *projects_below(store, RENDERED)})
    return {project: read_intact(store, project) for project in projects}


def read_sound(store: Store) -> dict[str, Catalog]:
    """Every catalog that can be trusted. The others are passed over with a warning."""
    catalogs = {}
    for project in projects_below(store):
        try:
            catalogs[project] = read_intact(store, project)
        except FormatError as error:
            log.warning(f"passed over the project {project}", error=str(error))
    return catalogs


def read_rendered(store: Store, project: str) -> Rendered:
    """How far the project's pages have been written; revision 0 if none has."""
    return documents.read(store, rendered_key(project), Rendered) or Rendered()


def rendered_key(project: str) -> str:
    """The key that records how far the project's pages have been written."""
    return f"{RENDERED}{project}.json"


def _intact(store: Store, project: str, stored: Catalog | None, rendered: Rendered) -> Catalog:
    """A process reads the pages once. After that it is enough that the revision never falls."""
    catalog, seen = stored or Catalog(project=project), _sound_at.setdefault(store, {})
    public = rendered.revision
    if catalog.revision < seen.get(project, math.inf) or not stored:
        public = max(public, _shown_revision(store, catalog))
    # Another publisher may have written both since the catalog was read.
    if catalog.revision < public and read_catalog(store, project).revision < public:
        raise FormatError(
            f"{catalog_key(project)} is lost, or older than its pages, as when a backup has been "
            "restored; run `nightwheel fsck --repair`"
        )
    seen[project] = catalog.revision
    return catalog


def _shown_revision(store: Store, catalog: Catalog) -> int:
    paths = (f"{index}/{catalog.project}" for index in indexes(catalog.variants))
    return max(in_parallel(partial(stored_revision, store), paths))


def _write_pages(store: Store, catalog: Catalog, since: int, check_all: bool) -> None:
    """There may be thousands of pages of commits, so only `fsck` checks those."""
    behind = {
        f"{index}/{catalog.project}": mark.revision
        for index, mark in catalog.pages.items()
        if mark.revision > since or (check_all and not is_of_commit(index))
    }
    if behind:
        page = pages_of(catalog)
        write_pages(store, behind, lambda path: page(path.rpartition("/")[0]))


def _mark_rendered(store: Store, catalog: Catalog) -> None:
    mark = Rendered(revision=catalog.revision, holds=catalog.holds)
    documents.update(
        store,
        rendered_key(catalog.project),
        Rendered,
        lambda stored: stored if stored and stored.revision >= mark.revision else mark,
    )
