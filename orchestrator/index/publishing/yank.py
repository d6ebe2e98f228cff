"""Yank files after the wheels that pin them, and undo that in the other order."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from orchestrator.errors import RefusedError, UsageError, suggestion
from orchestrator.index.catalog import tags
from orchestrator.index.catalog.commit import commit, read_intact, read_sound
from orchestrator.index.catalog.complete import restore_complete, with_complete
from orchestrator.index.catalog.document import Catalog, File, Note, Yank
from orchestrator.index.catalog.pins import PinnedProject, needs_first
from orchestrator.index.pages.constraints import write_constraints
from orchestrator.index.publishing.replacement import without_superseded
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes
from orchestrator.text.words import some

Catalogs = Mapping[str, Catalog]


def yank(
    store: Store, filenames: Sequence[str], reason: str = "", *, dry_run: bool = False
) -> list[str]:
    """Yank files, and the wheels that cannot install without them.

    Returns the files that it yanked, in that order: `filenames` are the last.
    """

    def yanked(file: File) -> File:
        own = file.yanked if file.yanked and not file.yanked.because_of else None
        mark = Yank.made(reason, replaced_by=own and own.replaced_by)
        return file if own and mark.reason in ("", own.reason) else file.replace(yanked=mark)

    return [*withdraw(store, filenames, reason, yanked, dry_run=dry_run), *filenames]


def withdraw(
    store: Store,
    filenames: Sequence[str],
    reason: str,
    edit: Callable[[File], File],
    *,
    dry_run: bool = False,
) -> list[str]:
    """Yank what cannot do without these files, then `edit` them. Returns the others' names."""
    catalogs = read_sound(store)
    roots = _find(store, catalogs, filenames)
    if dry_run:
        return [*reversed(_cascade(catalogs, roots, reason)[0])]
    require_conditional_writes(store)
    done: list[str] = []
    # The second pass finds a dependent that was published during the first.
    for current in (catalogs, None):
        current = current or read_sound(store)
        marks, after = _cascade(current, roots, reason)
        edits = {name: partial(_mark, mark) for name, mark in marks.items()}
        for project in reversed(needs_first(current)):
            leaving = set(current[project].complete) - set(after[project].complete)
            commit(
                store,
                project,
                partial(_edited, {**edits, **dict.fromkeys(filenames, edit)}, leaving),
            )
        done += reversed(marks)
    write_constraints(store)
    return done


def undo_yank(
    store: Store, filenames: Sequence[str], reason: str = "", *, dry_run: bool = False
) -> list[str]:
    """Take back yanks, also of the wheels that were yanked for pinning these files.

    Returns them all, `filenames` first.
    """
    catalogs = read_sound(store)
    restored = _find(store, catalogs, filenames)
    if gone := [file.filename for file in restored if file.unlisted]:
        raise RefusedError(
            f"{some(gone, 3)} is no longer on the pages, so an undo would not bring it back; "
            "rebuild its job, or first list it again with `hold` or `publish`"
        )
    restore = partial(_restore, Note.made(reason))
    order = needs_first(catalogs)
    for project in order:
        for root in (file for file in restored if file.name.project == project and file.yanked):
            if root.pins and (
                missing := _missing_pins(root, _needs(catalogs, root.pins), catalogs)
            ):
                pins = " and ".join(missing)
                raise RefusedError(
                    f"{root.filename} pins {pins}, which is yanked or gone; undo that first"
                )
        freed = _freed(catalogs[project], restored, catalogs)
        restored += (file for file in freed if file.filename not in filenames)
        edits = {file.filename: restore for file in restored}
        catalogs[project] = _edited(edits, (), catalogs[project])
    if not dry_run:
        require_conditional_writes(store)
        for project in order:
            catalogs[project] = commit(store, project, partial(_edited, edits, ()))
        restore_complete(store, catalogs)
        write_constraints(store)
    return [file.filename for file in restored]


def _find(store: Store, catalogs: Catalogs, filenames: Sequence[str]) -> list[File]:
    files = {name: f for catalog in catalogs.values() for name, f in catalog.by_name().items()}
    for filename in (filename for filename in filenames if filename not in files):
        with suppress(ValueError):
            read_intact(store, tags.parse(filename).project)  # says so if that is the cause
        alike = [name for name in files if name[:4].lower() == filename[:4].lower()][-500:]
        raise UsageError(f"the index has no file '{filename}'{suggestion(filename, alike)}")
    return [files[filename] for filename in filenames]


def _cascade(
    catalogs: Catalogs, roots: Sequence[File], reason: str
) -> tuple[dict[str, Yank], Catalogs]:
    """The yanks that must come first, and the catalogs as they will be."""
    after = dict(catalogs)
    own = Yank.made(reason)
    # By project and file name, the one of `roots` that each falls with.
    falling: dict[str, dict[str, str]] = {}
    for root in roots:
        falling.setdefault(root.name.project, {})[root.filename] = root.filename
    for project, names in falling.items():
        named = (file for file in roots if file.filename in names)
        after[project] = after[project].with_files(
            file.replace(yanked=file.yanked or own, unlisted=None) for file in named
        )
    marks: dict[str, Yank] = {}
    for project in needs_first(catalogs):
        stranded = _stranded(after[project], falling, after)
        for name, cause in stranded.items():
            why = ": ".join(filter(None, [f"needs {cause}, which is yanked", reason]))
            marks[name] = Yank.made(why, because_of=cause)
            falling.setdefault(project, {})[name] = cause
        fallen = (
            f.replace(yanked=marks[f.filename])
            for f in after[project].files
            if f.filename in stranded
        )
        after[project] = with_complete(after[project].with_files(fallen), after)
    return marks, after


def _stranded(
    catalog: Catalog, falling: Mapping[str, Mapping[str, str]], catalogs: Catalogs
) -> dict[str, str]:
    needs = [PinnedProject(catalogs[project]) for project in falling]
    return {
        file.filename: falling[need.project][last.filename]
        for file in catalog.files
        if file.live
        for need in needs
        if need.project in file.pins
        for last in need.stranding(file, catalog.variants)
        if last.filename in falling[need.project]
    }


def _freed(catalog: Catalog, restored: Iterable[File], catalogs: Catalogs) -> list[File]:
    back = {(file.name.project, file.public_version) for file in restored}
    waiting = [
        file
        for file in catalog.files
        if file.yanked and file.yanked.because_of
        if any((need, pin.partition("+")[0]) in back for need, pin in file.pins.items())
    ]
    needs = _needs(catalogs, {need for file in waiting for need in file.pins})
    return without_superseded(
        catalog, (file for file in waiting if not _missing_pins(file, needs, catalogs))
    )


def _needs(catalogs: Catalogs, projects: Iterable[str]) -> dict[str, PinnedProject]:
    return {
        project: PinnedProject(catalogs[project]) for project in projects if project in catalogs
    }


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
