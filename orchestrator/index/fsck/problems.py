"""What `fsck` finds, and the check that every document can be read."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal

from orchestrator.model.base import Document
from orchestrator.model.finding import Severity
from orchestrator.store import documents
from orchestrator.store.base import Store, in_parallel

ProblemKind = Literal[
    "catalog",
    "file",
    "metadata",
    "orphan",
    "pin",
    "page",
    "constraints",
    "public",
    "document",
    "provenance",
]


@dataclass(frozen=True)
class Problem:
    """One thing that `fsck` found wrong. `key` is a key of the store, or a URL."""

    kind: ProblemKind
    key: str
    message: str
    severity: Severity = "error"
    repaired: bool = False


#: A problem, and what repairs it. Problems may share a repair.
Repairable = tuple[Problem, Callable[[], object] | None]


@dataclass(frozen=True)
class DocumentKind:
    """The documents whose keys match a glob. `mend` repairs one, after a copy was set aside.

    By default a damaged one is deleted, to be made again when it is needed.
    """

    keys: str
    model: type[Document]
    mend: Callable[[Store, str], None] = lambda store, key: store.delete(key)
    problem: ProblemKind = "document"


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
        documents.set_aside(store, key)
        kind.mend(store, key)

    try:
        if blob := store.get(key):
            documents.decode(key, blob.data, kind.model)
    except documents.NewerFormatError as error:
        return Problem(kind.problem, key, error.how), None
    except documents.DamagedError as error:
        return Problem(kind.problem, key, f"is damaged ({error.how})"), mend
    return None
