"""Change a catalog by compare-and-swap, then bring its pages up to it."""

import math
import threading
from collections.abc import Callable, Iterable
from functools import cache, partial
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
from orchestrator.index.pages.render import Page
from orchestrator.index.pages.survey import MANY_PAGES, Survey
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
_first_survey: WeakKeyDictionary[Store, Survey] = WeakKeyDictionary()
_surveying = threading.Lock()
_AT_ONCE = 16

Edit = Callable[[Catalog], Catalog]


class Rendered(Document):
    """How far a project's pages have been written.

    All pages are written up to `revision`. No page shows `holds`, so their copy is here.
    """

    DISPOSABLE = True

    revision: int = 0
    holds: tuple[Hold, ...] = ()


def commit(
    store: Store,
    project: str,
    edit: Edit,
    *,
    check_all_pages: bool = False,
    survey: Survey | None = None,
) -> Catalog:
    """Change a project's catalog with `edit`, and write the pages that differ.

    The edit is applied again if another writer came first. Also ends what a crash left undone.
    Pages that a `survey` shows to be current are not asked for.
    """
    rendered = read_rendered(store, project)

    def change(stored: Catalog | None) -> Catalog | None:
        catalog = _intact(store, project, stored, rendered)
        edited = edit(catalog)
        return None if edited is catalog or edited == catalog else next_revision(edited)

    catalog = documents.update(store, catalog_key(project), Catalog, change)
    if catalog is None:
        return Catalog(project=project)
    _write_pages(store, catalog, rendered.revision, check_all_pages, survey)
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
    for project, found in read_each(store).items():
        if isinstance(found, Catalog):
            catalogs[project] = found
        else:
            log.warning(f"passed over the project {project}", error=str(found))
    return catalogs


def read_each(
    store: Store, projects: Iterable[str] | None = None
) -> dict[str, Catalog | FormatError]:
    """What `read_intact` gives or raises for these projects, or for all that have a catalog.

    Two listings stand in for the requests for what this process has already read.
    """
    listed = {e.key: e for prefix in (RENDERED, layout.CATALOG) for e in store.list(prefix)}

    def read(project: str) -> Catalog | FormatError:
        mark, entry = listed.get(rendered_key(project)), listed.get(catalog_key(project))
        try:
            rendered = documents.read_listed(store, mark, Rendered) if mark else None
            stored = documents.read_listed(store, entry, Catalog) if entry else None
            if not stored:
                return read_intact(store, project)
            return _intact(store, project, stored, rendered or Rendered())
        except FormatError as error:
            return error

    if projects is None:
        names = (
            key.removeprefix(layout.CATALOG) for key in listed if key.startswith(layout.CATALOG)
        )
        projects = (name.removesuffix(".json") for name in names if name.endswith(".json"))
    projects = list(projects)
    return dict(zip(projects, in_parallel(read, projects, _AT_ONCE), strict=True))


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
        public = max(public, _shown_revision(store, catalog, is_first=project not in seen))
    # Another publisher may have written both since the catalog was read.
    if catalog.revision < public and read_catalog(store, project).revision < public:
        raise FormatError(
            f"{catalog_key(project)} is lost, or older than its pages, as when a backup has been "
            "restored; run `nightwheel fsck --repair`"
        )
    seen[project] = catalog.revision
    return catalog


def _shown_revision(store: Store, catalog: Catalog, *, is_first: bool) -> int:
    """The highest revision among the pages that may not be this catalog's own."""
    standing = indexes(catalog.variants)
    paths = {
        f"{i}/{catalog.project}": catalog.pages[i].revision for i in standing if i in catalog.pages
    }
    if is_first and len(paths) == len(standing) >= MANY_PAGES:
        with _surveying:
            survey = _first_survey.get(store) or _first_survey.setdefault(store, Survey(store))
        asked = list(survey.doubtful(paths, _renderer(catalog)))
    else:
        asked = [f"{index}/{catalog.project}" for index in standing]
    return max(in_parallel(partial(stored_revision, store), asked), default=0)


def _renderer(catalog: Catalog) -> Callable[[str], Page]:
    pages = cache(partial(pages_of, catalog))
    return lambda path: pages()(path.rpartition("/")[0])


def _write_pages(
    store: Store, catalog: Catalog, since: int, check_all: bool, survey: Survey | None
) -> None:
    """There may be thousands of pages of commits, so only `fsck` checks those."""
    behind = {
        f"{index}/{catalog.project}": mark.revision
        for index, mark in catalog.pages.items()
        if mark.revision > since or (check_all and not is_of_commit(index))
    }
    render = _renderer(catalog)
    write_pages(store, survey.doubtful(behind, render) if survey else behind, render)


def _mark_rendered(store: Store, catalog: Catalog) -> None:
    mark = Rendered(revision=catalog.revision, holds=catalog.holds)
    documents.update(
        store,
        rendered_key(catalog.project),
        Rendered,
        lambda stored: stored if stored and stored.revision >= mark.revision else mark,
    )
