"""Where pages lie, and how one is replaced: conditionally, and only by a higher revision."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from orchestrator.index.pages.render import Page, revision_of
from orchestrator.store import layout
from orchestrator.store.base import ABSENT, MissingKeyError, Store, in_parallel
from orchestrator.store.documents import on_conflict_again

#: A page gives its revision within so many bytes.
_START = 500


def page_keys(store: Store, path: str) -> list[str]:
    """The keys of `<channel>/<variant>` or of `<channel>/<variant>/<project>`."""
    keys = [f"{layout.HTML}{path}/index.html", f"{layout.JSON}{path}/index.json"]
    return keys + [f"{layout.HTML}{path}/", f"{layout.JSON}{path}/"] * store.slash_keys


def content(page: Page, key: str) -> bytes:
    """The form of the page, JSON or HTML, that belongs at this key."""
    return page.json if key.startswith(layout.JSON) else page.html


def stored_revision(store: Store, path: str) -> int:
    """The revision that a page says it has, from its first bytes; 0 if there is no such page."""
    with suppress(MissingKeyError):
        return revision_of(store.read_part(page_keys(store, path)[0], 0, _START))
    return 0


def write_pages(store: Store, revisions: dict[str, int], render: Callable[[str], Page]) -> None:
    """Bring each path up to its revision. `render` is called only for those that are behind.

    Revision 0 is for pages that no catalog gives: they replace each other and nothing else.
    """

    def write(path: str) -> None:
        page = cache(partial(render, path))
        for key in page_keys(store, path):
            on_conflict_again()(_replace, store, key, revisions[path], page)

    in_parallel(write, revisions)


def _replace(store: Store, key: str, revision: int, page: Callable[[], Page]) -> None:
    stored = store.get_start(key, _START)
    if stored is None or revision_of(stored.data) < max(revision, 1):
        store.put(key, content(page(), key), expect=stored.etag if stored else ABSENT)
