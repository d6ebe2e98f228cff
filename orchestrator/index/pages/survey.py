"""Which pages are as they should be, told from a listing instead of a request for each."""

import weakref
from collections.abc import Callable
from functools import partial

from orchestrator.index.pages.channels import STANDING
from orchestrator.index.pages.render import Page
from orchestrator.index.pages.writing import page_keys
from orchestrator.store import layout
from orchestrator.store.base import Store, in_parallel, is_content_etag, s3_etag

#: With fewer pages than this for each project, asking for each costs less than the listings.
MANY_PAGES = 8


class Survey:
    """The standing pages, as one listing of each channel showed them.

    A page counts only if its etag is that of the very bytes that it should have. Where a store
    makes its etags otherwise, none does, and each is asked for its revision.
    """

    def __init__(self, store: Store) -> None:
        self._keys = partial(page_keys, weakref.proxy(store))
        prefixes = [f"{form}{each}/" for form in (layout.HTML, layout.JSON) for each in STANDING]
        listings = in_parallel(lambda prefix: list(store.list(prefix)), prefixes)
        self._stamps = {entry.key: entry.stamp for listing in listings for entry in listing}
        self._current: set[tuple[str, int]] = set()

    def doubtful(self, revisions: dict[str, int], render: Callable[[str], Page]) -> dict[str, int]:
        """Those of the paths that were not seen to be at exactly their revision."""
        return {path: n for path, n in revisions.items() if not self._shows(path, n, render)}

    def _shows(self, path: str, revision: int, render: Callable[[str], Page]) -> bool:
        stamps = {key: self._stamps.get(key, "") for key in self._keys(path)}
        if (path, revision) not in self._current and all(map(is_content_etag, stamps.values())):
            page = render(path)
            html, json = s3_etag(page.html), s3_etag(page.json)
            if all(s == (json if k.startswith(layout.JSON) else html) for k, s in stamps.items()):
                self._current.add((path, revision))
        return (path, revision) in self._current
