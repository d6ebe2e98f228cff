"""Is everything that is derived from the catalogs what they would give now?"""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from orchestrator.errors import FormatError
from orchestrator.index.catalog.commit import commit
from orchestrator.index.catalog.document import Catalog, read_catalog
from orchestrator.index.catalog.pins import needs_first
from orchestrator.index.catalog.registry import (
    REGISTRY,
    further_roots,
    read_registry,
    rebuild_registry,
)
from orchestrator.index.fsck.problem import Problem, Repairable
from orchestrator.index.pages import constraints
from orchestrator.index.pages.channels import indexes
from orchestrator.index.pages.render import Page, is_page, revision_of, root_page
from orchestrator.index.pages.views import pages_of
from orchestrator.index.pages.writing import content, page_keys
from orchestrator.store import documents
from orchestrator.store.base import Store, in_parallel
from orchestrator.text.words import some

#: What each wrong key holds; None if it is missing.
Wrong = dict[str, bytes | None]


def check_registry(store: Store, catalogs: Mapping[str, Catalog]) -> Iterator[Repairable]:
    """Find what is wrong with the registry and the root pages."""
    try:
        registry = read_registry(store)
    except documents.DamagedError:
        yield Problem("catalog", REGISTRY, "is damaged"), partial(rebuild_registry, store, catalogs)
        return
    page = root_page(registry.projects, registry.revision)
    wrong = _wrong(store, dict.fromkeys(indexes(registry.variants), page)) if catalogs else {}
    rebuild = partial(rebuild_registry, store, catalogs)
    variants = _variants(catalogs)
    if lacking := (catalogs.keys() - registry.projects) | (variants - set(registry.variants)):
        yield Problem("catalog", REGISTRY, f"lacks {', '.join(sorted(lacking))}"), rebuild
    else:
        yield from ((_page_problem(key, data), rebuild) for key, data in wrong.items())


def check_pages(store: Store, catalogs: Mapping[str, Catalog]) -> Iterator[Repairable]:
    """Find the project pages that differ from what their catalogs give."""
    variants = _variants(catalogs)
    with suppress(documents.DamagedError):
        variants.update(read_registry(store).variants)
    for project in needs_first(catalogs):
        catalog = read_catalog(store, project)
        page = pages_of(catalog)
        wrong = _wrong(store, {f"{index}/{project}": page(index) for index in catalog.pages})
        for index in indexes(sorted(variants - set(catalog.variants))):
            wrong[page_keys(store, f"{index}/{project}")[0]] = None
        # Pages that a publisher is writing just now are not wrong.
        if wrong and read_catalog(store, project).revision == catalog.revision:
            rewrite = partial(commit, store, project, partial(_outdated, wrong, variants))
            yield from ((_page_problem(key, data), rewrite) for key, data in wrong.items())
    roots = further_roots(catalogs.values())
    for key, data in _wrong(store, roots).items():
        page_there = roots["/".join(key.split("/")[1:-1])]
        # One that names more projects is newer than these catalogs, or has a damaged one's.
        if data is None or revision_of(data) <= page_there.revision:
            yield _page_problem(key, data), partial(store.put, key, content(page_there, key))


def check_nights(store: Store, catalogs: Mapping[str, Catalog]) -> Iterator[Repairable]:
    """Find whether the record of each night's versions is damaged, or older than its files."""
    learn = partial(_learn_nights, store, catalogs)
    try:
        known = constraints.read_nights(store)
    except documents.NewerFormatError as error:
        yield Problem("constraints", error.key, error.how), None
    except documents.DamagedError as error:
        yield Problem("constraints", error.key, "is damaged"), learn
    else:
        public = constraints.nights_on_files(store)
        # A run may have added a night since the record was read.
        if public.keys() - known.keys() and (
            lacking := public.keys() - constraints.read_nights(store)
        ):
            message = f"lacks {some(sorted(lacking), 3)}"
            yield Problem("constraints", constraints.NIGHTS, message), learn


def check_constraints(store: Store, _: Mapping[str, Catalog]) -> Iterator[Repairable]:
    """Find the constraints files that differ from what the catalogs give."""
    # The documents that it reads have checks of their own.
    with suppress(FormatError):
        rewrite = partial(constraints.write_constraints, store)
        for key in constraints.stale_constraints(store):
            yield Problem("constraints", key, "is not what the catalogs give"), rewrite


def _variants(catalogs: Mapping[str, Catalog]) -> set[str]:
    return {variant for catalog in catalogs.values() for variant in catalog.variants}


def _learn_nights(store: Store, catalogs: Mapping[str, Catalog]) -> None:
    """The public files also tell on which nights a wheel was reused, which retention goes by."""
    try:
        constraints.read_nights(store)
    except documents.DamagedError:
        documents.set_aside(store, constraints.NIGHTS)
        store.delete(constraints.NIGHTS)
    public = constraints.nights_on_files(store)
    complete = {(name, version) for name, each in catalogs.items() for version in each.complete}
    found = {
        night: constraints.NightVersions(
            versions=versions, complete=bool(versions) and complete.issuperset(versions.items())
        )
        for night, versions in public.items()
    }

    def as_used(catalog: Catalog) -> Catalog:
        last = {public[night].get(catalog.project): night for night in sorted(public)}
        return catalog.with_files(
            file.replace(used=max(file.used, last[file.public_version]))
            for file in catalog.files
            if file.live and file.public_version in last
        )

    for project in catalogs:
        commit(store, project, as_used)
    constraints.change_nights(store, lambda known: found | known)


def _wrong(store: Store, pages: Mapping[str, Page]) -> Wrong:
    wanted = {k: content(page, k) for path, page in pages.items() for k in page_keys(store, path)}
    found = (blob.data if blob else None for blob in in_parallel(store.get, wanted))
    pairs = zip(wanted, found, strict=True)
    return {key: data for key, data in pairs if not is_page(data, wanted[key])}


def _page_problem(key: str, data: bytes | None) -> Problem:
    return Problem("page", key, "is missing" if data is None else "is not what the catalog gives")


def _highest(wrong: Wrong) -> int:
    return max((revision_of(data) for data in wrong.values() if data), default=0)


def _outdated(wrong: Wrong, variants: set[str], catalog: Catalog) -> Catalog:
    """Makes the wrong pages new in a revision that is above whatever they claim to be."""
    stale = {"/".join(key.split("/")[1:-2]) for key in wrong}
    marks = {
        i: mark.replace(digest="") if i in stale else mark for i, mark in catalog.pages.items()
    }
    revision = max(catalog.revision, _highest(wrong))
    return catalog.replace(pages=marks, revision=revision).with_variants(variants)
