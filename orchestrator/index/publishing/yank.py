"""Yank a file after the wheels that pin it, and undo that in the other order."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from orchestrator.errors import RefusedError, UsageError, suggestion
from orchestrator.index.catalog.commit import commit, read_all
from orchestrator.index.catalog.complete import restore_complete, with_complete
from orchestrator.index.catalog.document import Catalog, File, Note, Yank
from orchestrator.index.catalog.pins import PinnedProject, needs_first
from orchestrator.index.pages.constraints import write_constraints
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes

Catalogs = Mapping[str, Catalog]


def yank(store: Store, filename: str, reason: str = "") -> list[str]:
    """Yank a file, and the wheels that cannot install without it.

    Returns the files that it yanked, in that order: `filename` is the last.
    """

    def yanked(file: File) -> File:
        own = file.yanked if file.yanked and not file.yanked.because_of else None
        mark = Yank.made(reason, replaced_by=own and own.replaced_by)
        return file if own and mark.reason in ("", own.reason) else file.replace(yanked=mark)

    return [*withdraw(store, filename, reason, yanked), filename]


def withdraw(store: Store, filename: str, reason: str, edit: Callable[[File], File]) -> list[str]:
    """Yank what cannot do without a file, then `edit` the file. Returns the others' names."""
    catalogs = read_all(store)
    root = _find(catalogs, filename)
    require_conditional_writes(store)
    done: list[str] = []
    # The second pass finds a dependent that was published during the first.
    for current in (catalogs, None):
        current = current or read_all(store)
        marks, after = _cascade(current, root, reason)
        edits = {name: partial(_mark, mark) for name, mark in marks.items()}
        for project in reversed(needs_first(current)):
            leaving = set(current[project].complete) - set(after[project].complete)
            commit(store, project, partial(_edited, {**edits, filename: edit}, leaving))
        done += reversed(marks)
    write_constraints(store)
    return done


def undo_yank(store: Store, filename: str, reason: str = "") -> list[str]:
    """Take back a yank.

    Also restores the wheels that were yanked for pinning it. Returns all, `filename` first.
    """
    catalogs = read_all(store)
    root = _find(catalogs, filename)
    if root.yanked and (missing := _missing_pins(root, _needs(catalogs), catalogs)):
        raise RefusedError(
            f"{filename} pins {' and '.join(missing)}, which is yanked or gone; undo that first"
        )
    require_conditional_writes(store)
    restore = partial(_restore, Note.made(reason))
    restored = [root]
    for project in needs_first(catalogs):
        restored += _freed(catalogs[project], restored, catalogs)
        edits = {file.filename: restore for file in restored}
        catalogs[project] = commit(store, project, partial(_edited, edits, ()))
    restore_complete(store, catalogs)
    write_constraints(store)
    return [file.filename for file in restored]


def _find(catalogs: Catalogs, filename: str) -> File:
    files = {name: f for catalog in catalogs.values() for name, f in catalog.by_name().items()}
    if filename not in files:
        alike = [name for name in files if name[:4].lower() == filename[:4].lower()][-500:]
        raise UsageError(f"the index has no file '{filename}'{suggestion(filename, alike)}")
    return files[filename]


def _cascade(catalogs: Catalogs, root: File, reason: str) -> tuple[dict[str, Yank], Catalogs]:
    """The yanks that must come first, and the catalogs as they will be."""
    after = dict(catalogs)
    own = after[root.name.project]
    after[own.project] = own.with_files(
        [root.replace(yanked=root.yanked or Yank.made(reason), unlisted=None)]
    )
    why = ": ".join(filter(None, [f"needs {root.filename}, which is yanked", reason]))
    mark = Yank.made(why, because_of=root.filename)
    falling = {own.project: {root.filename}}
    marks: dict[str, Yank] = {}
    for project in needs_first(catalogs):
        if stranded := _stranded(after[project], falling, after):
            marks |= dict.fromkeys((file.filename for file in stranded), mark)
            falling.setdefault(project, set()).update(file.filename for file in stranded)
        after[project] = with_complete(
            after[project].with_files(file.replace(yanked=mark) for file in stranded), after
        )
    return marks, after


def _stranded(catalog: Catalog, falling: Mapping[str, set[str]], catalogs: Catalogs) -> list[File]:
    needs = [PinnedProject(catalogs[project]) for project in falling]
    return [
        file
        for file in catalog.files
        if file.live
        and any(
            last.filename in falling[need.project]
            for need in needs
            if need.project in file.pins
            for last in need.stranding(file, catalog.variants)
        )
    ]


def _freed(catalog: Catalog, restored: Iterable[File], catalogs: Catalogs) -> list[File]:
    back = {(file.name.project, file.public_version) for file in restored}
    waiting = [
        file
        for file in catalog.files
        if file.yanked and file.yanked.because_of
        if any((need, pin.partition("+")[0]) in back for need, pin in file.pins.items())
    ]
    needs = _needs(catalogs) if waiting else {}
    return [file for file in waiting if not _missing_pins(file, needs, catalogs)]


def _needs(catalogs: Catalogs) -> dict[str, PinnedProject]:
    return {project: PinnedProject(catalog) for project, catalog in catalogs.items()}


def _missing_pins(file: File, needs: Mapping[str, PinnedProject], catalogs: Catalogs) -> list[str]:
    variants = catalogs[file.name.project].variants
    return [
        f"{project}=={version}"
        for project, version in file.pins.items()
        if project not in needs
        or needs[project].lacking(file, variants)
        or needs[project].stranding(file, variants)
    ]


def _mark(mark: Yank, file: File) -> File:
    return file.replace(yanked=file.yanked or mark)


def _restore(note: Note, file: File) -> File:
    return file.replace(yanked=None, restored=note) if file.yanked else file


def _edited(
    edits: Mapping[str, Callable[[File], File]], leaving: Iterable[str], catalog: Catalog
) -> Catalog:
    files = (edits[file.filename](file) for file in catalog.files if file.filename in edits)
    complete = tuple(version for version in catalog.complete if version not in leaving)
    return catalog.with_files(files).replace(complete=complete)
