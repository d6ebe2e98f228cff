"""`fsck`: its checks in order, each relying on the repairs before it, and the checks of pages."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.errors import FormatError, RefusedError
from orchestrator.index import journal
from orchestrator.index.apply import apply
from orchestrator.index.cascade import yank_for_needs
from orchestrator.index.catalog import Catalog, File, Head
from orchestrator.index.draft import Draft, Request
from orchestrator.index.fsck import entries, files
from orchestrator.index.fsck.problems import DocumentKind, Problem, Repairable, check_documents
from orchestrator.index.journal import Index, read_index
from orchestrator.index.pages import third_party
from orchestrator.index.pages.render import Page, is_foreign
from orchestrator.index.pages.views import constraints_files, pages_of, root_of
from orchestrator.index.pages.writing import (
    FOREIGN,
    content,
    foreign_pages,
    is_copy,
    page_keys,
    write_constraints,
)
from orchestrator.model.channels import NIGHTLY, RELEASE, TEST
from orchestrator.store import documents, layout
from orchestrator.store.base import ABSENT, Blob, ConflictError, Store, in_parallel
from orchestrator.store.probe import require_conditional_writes

if TYPE_CHECKING:
    from orchestrator.verify.signing import PublicKey


@dataclass(frozen=True, kw_only=True)
class Checked:
    """The result of `fsck`: how many projects and listed files it saw, and what is wrong."""

    projects: int
    files: int
    problems: list[Problem]

    @property
    def errors(self) -> list[Problem]:
        """The problems that are errors and have not been repaired."""
        return [p for p in self.problems if p.severity == "error" and not p.repaired]

    @property
    def ok(self) -> bool:
        """Whether no error remains."""
        return not self.errors


def _write_catalog(store: Store, key: str) -> None:
    store.delete(key)
    catalog = journal.read_catalog(store, key.removeprefix(layout.CATALOG).removesuffix(".json"))
    if catalog.entry:
        documents.write(store, key, catalog)


def _write_head(store: Store, key: str) -> None:
    """Write an empty checkpoint, so that `apply` redoes all pages and then the checkpoint."""
    documents.write(store, key, Head())
    apply(store, lambda _: None)


INDEX_KINDS = (
    DocumentKind(layout.INDEX_HEAD, Head, _write_head, "catalog"),
    DocumentKind(f"{layout.CATALOG}*.json", Catalog, _write_catalog, "catalog"),
    DocumentKind(f"{layout.REQUESTS}*.json", Request),
    DocumentKind(third_party.WRITTEN, third_party.WrittenPages),
)


def fsck(
    store: Store,
    *,
    repair: bool = False,
    quick: bool = False,
    public_url: str | None = None,
    others: Sequence[DocumentKind] = (),
    keys: Sequence["PublicKey"] = (),
    beyond: Callable[[Store, Index], Iterable[Repairable]] = lambda *_: (),
) -> Checked:
    """Compare the journal, files and pages of a store.

    Without `repair` it writes nothing. With `quick` it reads no wheel. `others` are the kinds
    of document that lie in the store and are not the index's own. `keys` are those whose
    signatures count. `beyond` is a check that asks other indexes.
    """
    handle = partial(_handle, store, repair)
    problems = handle(entries.check_entries(store))
    problems += handle(check_documents(store, INDEX_KINDS))
    try:
        read_index(store).catalogs()
    except FormatError:
        if all(problem.repaired for problem in problems):
            raise
        return Checked(projects=0, files=0, problems=problems)
    problems += handle(entries.check_for_lost_end(store))
    if repair:
        apply(store, lambda _: None)  # finishes what a killed writer left undone
    for check in (
        partial(files.check_files, stored=files.stored_files(store), quick=quick),
        partial(files.check_provenance, keys=keys),
        _check_pins,
        partial(_check_pages, repair=repair),
        _check_for_other_index,
        _check_constraints,
    ):
        problems += handle(check(store, read_index(store)))
    problems += handle(check_documents(store, others))
    problems += handle(beyond(store, read_index(store)))
    catalogs = read_index(store).catalogs()
    if public_url:
        from orchestrator.index.fsck.public import check_public

        problems += check_public(store, public_url, list(catalogs))
    listed = sum(not file.unlisted for catalog in catalogs.values() for file in catalog.files)
    return Checked(projects=len(catalogs), files=listed, problems=problems)


def _handle(store: Store, repair: bool, found: Iterable[Repairable]) -> list[Problem]:
    problems, done = [], set()
    for problem, mend in list(found):
        if repair and mend:
            require_conditional_writes(store)
            try:
                if mend not in done:
                    mend()
                done.add(mend)
                problem = replace(problem, repaired=True)
            except (FormatError, RefusedError, ConflictError) as error:
                problem = replace(problem, message=f"{problem.message}; not repaired: {error}")
        problems.append(problem)
    return problems


def _check_pins(store: Store, index: Index) -> Iterator[Repairable]:
    """Find live files that lack a need. Only a store of an earlier format can have any."""

    def lacking(draft: Draft) -> list[File]:
        pins = draft.pins()
        return [file for file in draft.all_files() if file.live and pins.unmet(file)]

    def yank_them(draft: Draft) -> None:
        pins = draft.pins()
        draft.put([file.replace(yanked=yank_for_needs(pins, file)) for file in lacking(draft)])

    pins, mend = index.pins(), partial(apply, store, yank_them)
    for file in lacking(Draft(index)):
        pin = pins.unmet(file)[0]
        message = f"pins {pin}, which is yanked or not listed in `{pin.channel}`"
        yield Problem("pin", file.key, message), mend


def _check_pages(store: Store, index: Index, repair: bool) -> Iterator[Repairable]:
    """Find the pages that differ from what the index gives. Newer ones are not judged."""
    # A page from before the journal has no copy below `simple/` until it changes, or is repaired.
    wrong = partial(_wrong_pages, store, 0 if repair else index.head.offset)
    for project, catalog in index.catalogs().items():
        page = pages_of(catalog)
        found = wrong({f"{name}/{project}": page(name) for name in catalog.pages})
        if found and read_index(store)[project].entry == catalog.entry:
            yield from found
    found = wrong({name: root_of(index.head, name) for name in index.head.roots})
    if found and read_index(store).head.roots == index.head.roots:
        yield from found


def _wrong_pages(store: Store, uncopied: int, pages: Mapping[str, Page]) -> list[Repairable]:
    wanted = {
        key: content(page, key)
        for path, page in pages.items()
        for key in page_keys(store, path)
        if page.revision > uncopied or not is_copy(key)
    }

    def fault(key: str, blob: Blob | None) -> Repairable:
        if blob and is_foreign(blob.data):
            return Problem("page", key, FOREIGN), None
        problem = Problem("page", key, "is not what the catalog gives" if blob else "is missing")
        return problem, partial(store.put, key, wanted[key], expect=blob.etag if blob else ABSENT)

    stored = zip(wanted, in_parallel(store.get, wanted), strict=True)
    return [fault(key, blob) for key, blob in stored if not blob or blob.data != wanted[key]]


def _check_for_other_index(store: Store, index: Index) -> Iterator[Repairable]:
    """Find the pages of an index that has not been taken in, where ours would go."""
    ours = {f"{name}/{p}" for name, root in index.head.roots.items() for p in root.projects}
    ours |= index.head.roots.keys()
    roots = {f"{name}/{v}" for name in (NIGHTLY, TEST, RELEASE) for v in index.head.variants}
    keys = (entry.key for root in roots for entry in store.list(f"{layout.HTML}{root}/"))
    folders = {key.removesuffix("index.html") for key in keys if key.endswith(("/", "/index.html"))}
    paths = {f.removeprefix(layout.HTML)[:-1] for f in folders if f.count("/") in (3, 4)}
    for key in foreign_pages(store, sorted(paths - ours)):
        # A single project's page is in nobody's way until that project is published.
        yield Problem("page", key, FOREIGN, "error" if key.count("/") == 3 else "warning"), None


def _check_constraints(store: Store, index: Index) -> Iterator[Repairable]:
    head = index.head
    wanted, mend = constraints_files(head, head.nights), partial(_write_constraints, store)
    stored = (blob and blob.data for blob in in_parallel(store.get, wanted))
    wrong = [key for key, data in zip(wanted, stored, strict=True) if data != wanted[key]]
    if wrong and read_index(store).head.nights == head.nights:
        for key in wrong:
            yield Problem("constraints", key, "is not what the catalogs give"), mend


def _write_constraints(store: Store) -> None:
    head = read_index(store).head
    write_constraints(store, head, head.nights)
