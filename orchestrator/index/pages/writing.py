"""Bring the public part of the store up to the journal.

A page is replaced conditionally and only by a higher revision, so writers may overtake each other.
A page of another index is replaced only once all that it lists has been taken in.

A bucket gets a large page once, at its address, and copies it to the page's other keys. A copy has
no condition, so a slow one can bring an older page back. Its writer therefore looks at the original
again, and leaves a note meanwhile, by which the next run does that if the writer is killed.
"""

import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial

from orchestrator.errors import FormatError, RefusedError
from orchestrator.index.catalog import Catalog, Head, keys_of
from orchestrator.index.journal import Entry, Index, read_index
from orchestrator.index.pages.render import Page, is_foreign, is_ours, revision_of
from orchestrator.index.pages.views import constraints_files, pages_of, root_of
from orchestrator.index.pins import needs_first
from orchestrator.model.base import now
from orchestrator.model.channels import is_of_commit
from orchestrator.model.run_id import RunId
from orchestrator.store import layout
from orchestrator.store.base import (
    ABSENT,
    ConflictError,
    MissingKeyError,
    Store,
    StoreError,
    in_parallel,
)
from orchestrator.store.documents import on_conflict_again

#: A page gives its revision within so many bytes.
_START = 500
_MOST_PASSES = 5
#: Sending so few bytes again costs less than the requests of copying them.
_SENT_AGAIN = 64 << 10
_COPYING = f"{layout.STATE}copying/"
#: After this long, no request of a note's writer is still under way.
_LONGEST_COPYING = timedelta(hours=1)
FOREIGN = (
    "is a page of another index, and is never overwritten; take that index in with "
    "`nightwheel publish --from-index URL`, or give Nightwheel a store of its own"
)
_SET_ASIDE = f"{layout.STATE}taken-in/"


def show(store: Store, index: Index, entries: Sequence[Entry]) -> None:
    """Write the pages and constraints files that these entries change, and delete what they end.

    A need reaches its page before its dependents and leaves after them. Bytes are deleted last.
    """
    head, order = index.head, needs_first(index.head.projects)
    for project in reversed(order) if entries[-1].withdraws else order:
        edits = (entry.catalogs[project] for entry in entries if project in entry.catalogs)
        if changed := {name for edit in edits for name in edit.pages}:
            _show_project(store, index[project], changed)
    roots = {name for entry in entries for name in entry.roots}
    revisions = {name: head.roots[name].revision for name in roots & head.roots.keys()}
    write_pages(store, revisions, partial(root_of, head))
    _delete_pages(store, roots - head.roots.keys())
    if nights := {run_id for entry in entries for run_id in entry.nights}:
        write_constraints(store, head, nights)
    deleted = (edit.deleted for entry in entries for edit in entry.catalogs.values())
    keys = (key for files in deleted for name in files for key in keys_of(files[name], name))
    in_parallel(store.delete, keys)


def require_writable(store: Store, entry: Entry, revision: int, *, taking_in: bool) -> None:
    """Refuse to append an entry if a page that it changes is foreign, or ahead of the journal.

    Entries were then lost, and the index could give a name that they had a second hash.
    """
    paths = [f"{name}/{project}" for project, edit in entry.catalogs.items() for name in edit.pages]
    revisions = dict(zip(paths, in_parallel(partial(stored_revision, store), paths), strict=True))
    if not taking_in:
        require_ours(store, [*(path for path in paths if not revisions[path]), *entry.roots])
    for path, shown in revisions.items():
        if shown >= revision:
            if read_index(store).head.revision >= revision:
                raise ConflictError("another writer came first")
            raise FormatError(
                f"{layout.HTML}{path}/ is newer than the journal, so {layout.JOURNAL} has lost "
                "entries; restore that folder, or else run `nightwheel fsck --repair`"
            )


def require_ours(store: Store, paths: Iterable[str]) -> None:
    """Raise RefusedError if another index has a page at one of these paths."""
    for key in foreign_pages(store, paths):
        raise RefusedError(f"{key} in the store {store.location} {FOREIGN}")


def foreign_pages(store: Store, paths: Iterable[str]) -> dict[str, bytes]:
    """By key, the pages of another index at these paths."""
    keys = [key for path in paths for key in page_keys(store, path) if not is_copy(key)]
    pages = zip(keys, in_parallel(store.get, keys), strict=True)
    return {key: page.data for key, page in pages if page and is_foreign(page.data)}


def page_keys(store: Store, path: str) -> list[str]:
    """The keys of `<channel>/<variant>` or of `<channel>/<variant>/<project>`.

    The copy for proxies that append `simple/` lies at the same depth, so that its links hold.
    """
    folders = [f"{layout.HTML}{path}/", f"{layout.JSON}{path}/"]
    if not is_of_commit(path):
        channel, variant, project = f"{path}/".split("/", 2)
        folders.append(f"{layout.HTML}{channel}-{variant}/simple/{project}")
    return [folder + layout.index_name(folder) for folder in folders] + folders * store.slash_keys


def is_copy(key: str) -> bool:
    """Whether a page's key is that of its copy below `simple/`."""
    return "-" in key.split("/")[1]


def content(page: Page, key: str) -> bytes:
    """The form of the page, JSON or HTML, that belongs at this key."""
    return page.json if key.startswith(layout.JSON) else page.html


def write_pages(
    store: Store,
    revisions: Mapping[str, int],
    render: Callable[[str], Page],
    taken_in: Collection[bytes] = (),
) -> None:
    """Bring each path up to its revision. `render` is called only for those that are behind.

    Revision 0 is for third-party pages, which replace each other and nothing else. A foreign page
    stays, unless it is among `taken_in`.
    """

    def write(path: str) -> None:
        page = cache(partial(render, path))
        replace = partial(_replace, store, revisions[path], page, taken_in)
        keys, copies = page_keys(store, path), list[str]()
        for key in sorted(keys, key=lambda key: key != _original(path, key)):
            may_copy = store.slash_keys and key != _original(path, key)
            copies += [key] * on_conflict_again()(replace, key, may_copy=may_copy)
        if copies:
            store.put(note := f"{_COPYING}{uuid.uuid4().hex}/{path}", b"")
            for key in _copy(store, path, copies):
                on_conflict_again()(replace, key, may_copy=False)
            store.delete(note)

    in_parallel(write, revisions)


def finish_copies(store: Store) -> None:
    """Copy the pages again whose writers may have been killed while they did that."""
    for note in list(store.list(_COPYING)) if store.slash_keys else ():
        path = note.key.removeprefix(_COPYING).partition("/")[2]
        keys = page_keys(store, path) if "/" in path else ()
        copies = (key for key in keys if key != _original(path, key))
        _copy(store, path, [key for key in copies if _our_etag(store, key) is not None])
        if now() - note.modified > _LONGEST_COPYING:
            store.delete(note.key)


def write_constraints(store: Store, head: Head, run_ids: Collection[RunId]) -> None:
    """Write the constraints files of these nights, and the latest ones.

    They have no revision, so a writer looks at the journal again, and mends what it has outdated.
    """

    def write(key: str, text: bytes | None) -> object:
        return store.put(key, text) if text else store.delete(key)

    written: dict[str, bytes | None] = {}
    for _ in range(_MOST_PASSES):
        wanted = constraints_files(head, run_ids)
        if not (due := wanted.items() - written.items()):
            return
        in_parallel(lambda item: write(*item), sorted(due, key=lambda item: item[0]))
        written, head = wanted, read_index(store).head


def _show_project(store: Store, catalog: Catalog, changed: set[str]) -> None:
    pages, project = cache(partial(pages_of, catalog)), catalog.project
    present = sorted(changed & catalog.pages.keys())
    revisions = {f"{name}/{project}": catalog.pages[name].revision for name in present}
    write_pages(store, revisions, lambda path: pages()(path.rpartition("/")[0]))
    _delete_pages(store, [f"{name}/{project}" for name in changed - catalog.pages.keys()])


def _delete_pages(store: Store, paths: Collection[str]) -> None:
    in_parallel(store.delete, [key for path in sorted(paths) for key in page_keys(store, path)])


def stored_revision(store: Store, path: str) -> int:
    """The revision that a page says it has, from its first bytes; 0 if there is no such page."""
    with suppress(MissingKeyError):
        return revision_of(store.read_part(f"{layout.HTML}{path}/index.html", 0, _START))
    return 0


def _original(path: str, key: str) -> str:
    """The key that a bucket's installers read for a page, in the form that belongs at `key`."""
    return f"{key.partition('/')[0]}/{path}/"


def _our_etag(store: Store, key: str) -> str | None:
    """The etag of our page at this key, ABSENT if there is none, and None if it is another's."""
    stored = store.get_start(key, _START)
    return ABSENT if not stored else stored.etag if is_ours(stored.data) else None


def _copy(store: Store, path: str, keys: Sequence[str]) -> list[str]:
    """Copy the page to these keys, or delete them with it, until it stays the same.

    Returns those that must be sent, since the original is another's or the service copies none.
    """
    left = []
    for original in dict.fromkeys(_original(path, key) for key in keys):
        copies, seen, done = [key for key in keys if _original(path, key) == original], None, False
        while (etag := _our_etag(store, original)) not in (None, seen):
            seen, done = etag, False
            try:
                in_parallel(partial(store.copy, original) if etag else store.delete, copies)
                done = True
            except (MissingKeyError, StoreError) as error:
                if isinstance(error, StoreError) and error.passing:
                    raise
        left += [] if done else copies
    return left


def _replace(
    store: Store,
    revision: int,
    page: Callable[[], Page],
    taken_in: Collection[bytes],
    key: str,
    *,
    may_copy: bool,
) -> bool:
    """Write the page if the key is behind. Returns whether that is left to a copy instead."""
    stored = store.get_start(key, _START)
    if (
        stored
        and not is_ours(stored.data)
        and (stored := store.get(key))
        and is_foreign(stored.data)
    ):
        if stored.data not in taken_in:
            return False
        store.put(_SET_ASIDE + key + layout.index_name(key) * key.endswith("/"), stored.data)
    if stored is None or revision_of(stored.data) < max(revision, 1):
        data = content(page(), key)
        if may_copy and len(data) > _SENT_AGAIN:
            return True
        store.put(key, data, expect=stored.etag if stored else ABSENT)
    return False
