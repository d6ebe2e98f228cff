"""The store's variants and projects, and the root pages that list them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from orchestrator.errors import FormatError
from orchestrator.index.catalog.commit import commit, read_sound
from orchestrator.index.catalog.document import Catalog
from orchestrator.index.catalog.pins import needs_first
from orchestrator.index.pages.channels import indexes, is_standing
from orchestrator.index.pages.render import Page, revision_of, root_page
from orchestrator.index.pages.survey import Survey
from orchestrator.index.pages.writing import page_keys, stored_revision, write_pages
from orchestrator.model.base import Document
from orchestrator.model.channels import NIGHTLY
from orchestrator.store import documents, layout
from orchestrator.store.base import ABSENT, ConflictError, Store, in_parallel
from orchestrator.text.logs import log

REGISTRY = f"{layout.STATE}index.json"


class Registry(Document):
    """The projects and variants that the index has.

    A variant is `declared` first, and joins `variants` once every catalog has pages for it. The
    root pages are written up to the revision `rendered`.
    """

    revision: int = 1
    rendered: int = 0
    declared: tuple[str, ...] = ("cpu",)
    variants: tuple[str, ...] = ("cpu",)
    projects: tuple[str, ...] = ()


def read_registry(store: Store) -> Registry:
    """The store's registry; that of an empty index if there is none."""
    return documents.read(store, REGISTRY, Registry) or Registry()


def sound_registry(store: Store) -> Registry:
    """The registry for a publisher. A damaged one is made anew, or it would stop every project."""
    try:
        return read_registry(store)
    except documents.DamagedError as error:
        log.warning("making the list of projects and variants anew", error=str(error))
        rebuild_registry(store, read_sound(store))
        return read_registry(store)


def rebuild_registry(store: Store, catalogs: Mapping[str, Catalog]) -> None:
    """Give the registry all that the catalogs have, in a revision above that of any root page."""
    variants = {variant for catalog in catalogs.values() for variant in catalog.variants}
    blob, old = store.get(REGISTRY), Registry()
    try:
        old = documents.decode(REGISTRY, blob.data, Registry) if blob else old
    except documents.DamagedError:
        documents.set_aside(store, REGISTRY)
    keys = (key for index in indexes(variants) for key in page_keys(store, index))
    shown = (revision_of(page.data) for page in in_parallel(store.get, keys) if page)
    new = old.replace(revision=max(old.revision, *shown, 0) + 1)
    with suppress(ConflictError):  # another publisher has just done the same
        store.put(REGISTRY, documents.encode(new), expect=blob.etag if blob else ABSENT)
    declare_variants(store, variants)
    register(store, catalogs.values())


def declare_variants(store: Store, variants: Iterable[str]) -> Registry:
    """Give every project its pages under each variant that is new."""
    _require_current(store, registry := sound_registry(store))
    if new := set(variants) - set(registry.declared):
        registry = _extend(store, "declared", new)
    if registry.declared == registry.variants:
        return registry
    for project in needs_first(read_sound(store)):
        _add_pages(store, project, registry)
    # A released sdist or pure wheel is listed under every variant, and so under these too.
    joining = set(registry.declared) - set(registry.variants)
    _write_roots(store, lambda _, variant: variant in joining)
    return _extend(store, "variants", registry.declared)


def register(
    store: Store,
    catalogs: Iterable[Catalog],
    *,
    check_all_pages: bool = False,
    survey: Survey | None = None,
) -> None:
    """Put projects on the root pages. Call it after their catalogs are written."""
    known = {catalog.project: catalog.variants for catalog in catalogs if catalog.revision}
    registry = _extend(store, "projects", known)
    for project, variants in known.items():
        # Whoever declared a variant just now may not have seen this catalog.
        if not set(registry.declared) <= set(variants):
            _add_pages(store, project, registry)
    if check_all_pages or registry.rendered < registry.revision:
        page = root_page(registry.projects, registry.revision)
        roots = dict.fromkeys(indexes(registry.variants), page.revision)
        write_pages(
            store, survey.doubtful(roots, lambda _: page) if survey else roots, lambda _: page
        )
        _update(store, lambda stored: {"rendered": max(stored.rendered, page.revision)})


def further_roots(catalogs: Iterable[Catalog]) -> dict[str, Page]:
    """The root page of each index that is not a standing one.

    A project never leaves such an index, so the number of projects serves as the revision.
    """
    projects: dict[str, list[str]] = {}
    for catalog in catalogs:
        for index in (index for index in catalog.pages if not is_standing(index)):
            projects.setdefault(index, []).append(catalog.project)
    return {index: root_page(sorted(names), len(names)) for index, names in projects.items()}


def write_roots(store: Store, channel: str) -> None:
    """Bring the root pages of `test`, of `release` or of a commit up to the catalogs."""
    _write_roots(store, lambda each, _: each == channel)


def _write_roots(store: Store, is_wanted: Callable[[str, str], bool]) -> None:
    pages = further_roots(read_sound(store).values())
    ours = {i: page.revision for i, page in pages.items() if is_wanted(*i.rsplit("/", 1))}
    write_pages(store, ours, pages.__getitem__)


@contextmanager
def despite_damage(what: str) -> Iterator[None]:
    """Log a document that cannot be read, and go on: one project must not stop the others.

    The warning says whether it is damaged or newer, and in neither case is it written.
    """
    try:
        yield
    except FormatError as error:
        log.warning(f"passed over {what}", error=str(error))


def _require_current(store: Store, registry: Registry) -> None:
    """Projects and variants that came after a backup would otherwise be forgotten."""
    shown = stored_revision(store, f"{NIGHTLY}/cpu")
    if registry.revision < shown and read_registry(store).revision < shown:
        raise FormatError(
            f"{REGISTRY} is lost, or older than the pages, as when a backup has been restored; "
            "run `nightwheel fsck --repair`"
        )


def _add_pages(store: Store, project: str, registry: Registry) -> None:
    with despite_damage(f"the pages of {project}"):
        commit(store, project, lambda catalog: catalog.with_variants(registry.declared))


def _extend(store: Store, field: str, names: Iterable[str]) -> Registry:
    wanted = set(names)

    def changes(stored: Registry) -> dict[str, object]:
        merged = tuple(sorted(wanted.union(getattr(stored, field))))
        same = merged == getattr(stored, field)
        return {} if same else {field: merged, "revision": stored.revision + 1}

    return _update(store, changes)


def _update(store: Store, changes: Callable[[Registry], dict[str, object]]) -> Registry:
    def change(stored: Registry | None) -> Registry | None:
        registry = stored or Registry()
        update = changes(registry)
        return registry.replace(**update) if update else None

    return documents.update(store, REGISTRY, Registry, change) or Registry()
