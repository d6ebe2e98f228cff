"""Can every document be read?

Catalogs, the registry and the nights' versions have checks of their own.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

from orchestrator.index.catalog.commit import RENDERED, Rendered, commit
from orchestrator.index.catalog.document import read_catalog
from orchestrator.index.catalog.lookup import REMOVED, Removed
from orchestrator.index.catalog.registry import despite_damage
from orchestrator.index.fsck.problem import Problem, Repairable
from orchestrator.index.pages import third_party
from orchestrator.model.base import Document
from orchestrator.store import documents
from orchestrator.store.base import Store, in_parallel


def drop(store: Store, key: str) -> None:
    """The repair of a document that is made again when it is needed."""
    store.delete(key)


@dataclass(frozen=True)
class DocumentKind:
    """The documents whose keys match a glob. `mend` repairs one, after a copy was set aside.

    `check_mendable` raises FormatError if the document must be left as it is.
    """

    keys: str
    model: type[Document]
    mend: Callable[[Store, str], None] = drop
    check_mendable: Callable[[Store, str], None] = lambda store, key: None


def check_documents(store: Store, kinds: Iterable[DocumentKind]) -> Iterator[Repairable]:
    """Find the documents of these kinds that are damaged, or newer than this version."""
    for kind in kinds:
        if "*" in kind.keys:
            listed = store.list(kind.keys.partition("*")[0])
            keys = [entry.key for entry in listed if fnmatchcase(entry.key, kind.keys)]
        else:
            keys = [kind.keys]
        yield from filter(None, in_parallel(partial(_check, store, kind), keys))


def _check(store: Store, kind: DocumentKind, key: str) -> Repairable | None:
    def mend() -> None:
        kind.check_mendable(store, key)
        documents.set_aside(store, key)
        kind.mend(store, key)

    try:
        if blob := store.get(key):
            documents.decode(key, blob.data, kind.model)
    except documents.NewerFormatError as error:
        return Problem("document", key, error.how), None
    except documents.DamagedError as error:
        return Problem("document", key, f"is damaged ({error.how})"), mend
    return None


def _render_again(store: Store, key: str) -> None:
    store.delete(key)
    with despite_damage("its pages"):
        commit(store, key.removeprefix(RENDERED).removesuffix(".json"), lambda same: same)


def _require_our_catalog(store: Store, key: str) -> None:
    with suppress(documents.DamagedError):
        read_catalog(store, key.removeprefix(RENDERED).removesuffix(".json"))


def _seal(store: Store, key: str) -> None:
    """Which names were taken is no longer known, so the version gets no further file."""
    blob = store.get(key)
    left = re.findall(
        r'"([^"]+\.whl)":"([0-9a-f]{64})"', blob.data.decode(errors="replace") if blob else ""
    )
    documents.write(store, key, Removed(hashes=dict(left), sealed=True))


INDEX_KINDS = (
    DocumentKind(f"{REMOVED}*.json", Removed, _seal),
    DocumentKind(f"{RENDERED}*.json", Rendered, _render_again, _require_our_catalog),
    DocumentKind(third_party.WRITTEN, third_party.WrittenPages),
)
