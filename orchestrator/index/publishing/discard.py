"""Take the wheels of one run off the pages, after those that pin them."""

from functools import partial

from orchestrator.errors import RefusedError
from orchestrator.index.catalog.commit import commit, read_all
from orchestrator.index.catalog.complete import restore_complete, with_complete
from orchestrator.index.catalog.document import Catalog, File, Yank
from orchestrator.index.catalog.pins import PinnedProject, needs_first
from orchestrator.index.pages import constraints
from orchestrator.model.base import now
from orchestrator.model.run_id import RunId
from orchestrator.store import layout
from orchestrator.store.base import Store, delete_below
from orchestrator.store.probe import require_conditional_writes
from orchestrator.text.words import some


def discard_wheels(store: Store, run_id: RunId, reason: str, *, dry_run: bool) -> list[File]:
    """Unlist what the run built, and what cannot install without that. Dependents come first.

    The files stay in their catalogs until retention deletes them, so their names stay taken.
    """
    catalogs = read_all(store)
    nights = {
        night: named for night, named in constraints.read_nights(store).items() if night != run_id
    }
    mark = Yank.made(": ".join(filter(None, [f"the run {run_id} was discarded", reason])))
    edit = partial(_without_run, run_id, nights, mark)
    after = dict(catalogs)
    for project in needs_first(catalogs):
        after[project] = with_complete(edit(after, catalogs[project]), after)
    order = needs_first(catalogs)[::-1]
    leaving = [
        file
        for project in order
        for file, then in zip(catalogs[project].files, after[project].files, strict=True)
        if then.unlisted and not file.unlisted
    ]
    if released := [file.filename for file in leaving if file.promoted]:
        raise RefusedError(
            f"{some(released, 3)} is promoted, and a release stays; `nightwheel yank` withdraws it"
        )
    if held := [file.filename for file in leaving if catalogs[file.name.project].is_held(file)]:
        raise RefusedError(f"{some(held, 3)} is held; `nightwheel hold --release` ends a hold")
    if dry_run:
        return leaving
    require_conditional_writes(store)

    def unless_promoted(stored: Catalog) -> Catalog:
        if any(file.promoted and file.night == run_id for file in stored.files):
            raise RefusedError(f"{run_id} was promoted just now, and a release stays")
        return with_complete(edit(after, stored), after)

    for project in order:
        commit(store, project, unless_promoted)
    restore_complete(store, read_all(store))
    delete_below(store, f"{layout.CONSTRAINTS}{run_id}/")
    constraints.change_nights(store, lambda known: {n: known[n] for n in known if n != run_id})
    constraints.write_constraints(store)
    return leaving


def _without_run(
    run_id: RunId,
    nights: constraints.Nights,
    mark: Yank,
    others: dict[str, Catalog],
    catalog: Catalog,
) -> Catalog:
    own = {file.filename: file for file in catalog.files if file.night == run_id}
    last_named = {nights[night].versions.get(catalog.project): night for night in sorted(nights)}
    pinned = {need for file in catalog.files for need in file.pins if need in others}
    needs = {project: PinnedProject(others[project]) for project in pinned}

    def is_stranded(file: File) -> bool:
        mine = (needs[project] for project in file.pins if project in needs)
        return any(need.lacking(file, catalog.variants) for need in mine)

    def without(file: File) -> File:
        if run_id in file.lent.values():
            file = file.replace(lent={c: run for c, run in file.lent.items() if run != run_id})
        if file.used == run_id:
            file = file.replace(
                used=max(file.night, last_named.get(file.public_version, file.night))
            )
        if file.yanked and file.yanked.replaced_by in own and file.filename not in own:
            file = file.replace(yanked=_once_not_replaced(file.yanked, own))
        if file.unlisted or not (file.filename in own or (file.live and is_stranded(file))):
            return file
        # The yank keeps it from being installed if a hold should list it again.
        return file.unlist(now()).replace(yanked=mark)

    planned = None if catalog.planned == run_id else catalog.planned
    return catalog.with_files(map(without, catalog.files)).replace(planned=planned)


def _once_not_replaced(mark: Yank, leaving: dict[str, File]) -> Yank | None:
    """The yank that a replaced file keeps: a person's, or what would have befallen it since."""
    if not mark.reason.startswith(f"replaced by {mark.replaced_by}"):
        return mark.replace(replaced_by=None)
    later: Yank | None = mark
    while later and later.replaced_by in leaving:
        later = leaving[later.replaced_by].yanked
    return later if later and (later.because_of or later.replaced_by) else None
