"""Check the journal's entries against their spare copies, and go on from entries that are lost."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial

from packaging.version import Version

from orchestrator.errors import RefusedError
from orchestrator.index import journal, tags
from orchestrator.index.apply import apply
from orchestrator.index.catalog import File, Yank
from orchestrator.index.draft import Draft
from orchestrator.index.fsck.files import stored_files
from orchestrator.index.fsck.problems import Problem, Repairable
from orchestrator.index.imports import described_with_pins, night_in, variants_in
from orchestrator.index.intake import read_metadata
from orchestrator.index.invariants import Names
from orchestrator.index.journal import Entry
from orchestrator.index.pages.writing import stored_revision
from orchestrator.model.base import now
from orchestrator.model.run_id import RunId
from orchestrator.store import documents, layout
from orchestrator.store.base import Entry as Listed
from orchestrator.store.base import Store, in_parallel
from orchestrator.text.logs import log

_LOST = (
    "; a repair lists the stored files that no catalog has as yanked. Undo those yanks where you "
    "want the files, and repeat any other change that is missing"
)


def check_entries(store: Store) -> Iterator[Repairable]:
    """Find the entries of which a copy is damaged or missing."""
    shown = journal.read_checkpoint(store).entry
    keys = (e.key for prefix in (layout.JOURNAL_COPIES, layout.JOURNAL) for e in store.list(prefix))
    names = (key.rpartition("/")[2].removesuffix(".json") for key in keys)
    numbers = range(1, max([shown, *map(int, filter(str.isdecimal, names))]) + 1)
    faults = in_parallel(lambda n: [_fault(store, key) for key in layout.journal_entry(n)], numbers)
    lost = [number for number, both in zip(numbers, faults, strict=True) if all(both)]
    go_on = partial(_go_on_without, store, lost)
    for number, (fault, spare_fault) in zip(numbers, faults, strict=True):
        key, spare = layout.journal_entry(number)
        if fault and spare_fault:
            message = f"{fault}, and its spare copy {spare_fault}{_LOST}"
            yield Problem("catalog", key, message), go_on
        elif fault:
            yield Problem("catalog", key, fault), partial(_copy, store, spare, key)
        # The spare copy of an entry that the pages do not show yet is still to be written.
        elif spare_fault and (number <= shown or store.stat(spare)):
            yield Problem("catalog", spare, spare_fault), partial(_copy, store, key, spare)


def check_for_lost_end(store: Store) -> Iterator[Repairable]:
    """Find whether the journal has lost its last entries, which only a page's revision can show."""
    keys = (entry.key.removeprefix(layout.HTML) for entry in store.list(layout.HTML))
    paths = [key.removesuffix("/index.html") for key in keys if key.endswith("/index.html")]
    revisions = dict(zip(paths, in_parallel(partial(stored_revision, store), paths), strict=True))
    path = max(revisions, key=revisions.__getitem__, default=None)
    if path and revisions[path] > journal.read_index(store).head.revision:
        message = f"is newer than the journal, which may have lost entries{_LOST}"
        mend = partial(_recover, store, above=revisions[path])
        yield Problem("catalog", f"{layout.HTML}{path}/index.html", message), mend


def _fault(store: Store, key: str) -> str | None:
    try:
        blob = store.get(key)
        return None if blob and documents.decode(key, blob.data, Entry) else "is missing"
    except documents.DamagedError as error:
        return f"is damaged ({error.how})"


def _copy(store: Store, sound: str, other: str) -> None:
    documents.set_aside(store, other)
    store.copy(sound, other)


def _go_on_without(store: Store, lost: Iterable[int]) -> None:
    """Put an entry that changes nothing in the place of each lost one."""
    for number in lost:
        earlier = journal.read_entry(store, number - 1) or journal.read_checkpoint(store)
        void = Entry(at=now(), offset=earlier.offset, variants=earlier.variants)
        for key in layout.journal_entry(number):
            documents.set_aside(store, key)
            documents.write(store, key, void)
    _recover(store, above=0)


def _recover(store: Store, above: int) -> None:
    """Write the whole index as a new entry, whose revision exceeds `above`.

    Stored files that no catalog has are added, so that their names stay taken. They are yanked,
    since nothing tells whether they had been withdrawn.
    """
    stored = stored_files(store)
    catalogs = journal.read_index(store).catalogs().values()
    known = {file.key for catalog in catalogs for file in catalog.files}
    names = [tags.parse(key.rpartition("/")[2]) for key in stored]
    ours = {(name.project, Version(name.version.public)) for name in names}
    strays = sorted((e for key, e in stored.items() if key not in known), key=lambda e: e.modified)
    found = list(filter(None, in_parallel(partial(_read_file, store, ours), strays)))

    def change(draft: Draft) -> None:
        draft.restates = True
        draft.edit_head(offset=max(draft.head.offset, above - draft.head.entry))
        names = Names(draft)
        # Of two files with one name, the one that was stored first is the one that was listed.
        files = {file.name: file for file in reversed(found) if not names.fault(file)}
        draft.put(reversed(files.values()))

    apply(store, change)


def _read_file(store: Store, ours: set[tuple[str, Version]], listed: Listed) -> File | None:
    _, sha256, filename = listed.key.split("/")
    name = tags.parse(filename)
    night = night_in(name.version) or RunId(listed.modified.date())
    file = File(
        filename=filename,
        version=str(name.version),
        sha256=sha256,
        size=listed.size,
        uploaded=listed.modified,
        night=night,
        used=night,
        yanked=Yank(at=now(), kind="recovered"),
    )
    try:
        metadata = read_metadata(store, file, file.key)
    except RefusedError as error:
        log.warning("not recovered", key=file.key, reason=str(error))
        return None
    store.put(file.metadata_key, metadata)
    with suppress(ValueError):
        file = file.replace(variants=tuple(map(str, variants_in(name.version) or ())) or None)

    def is_ours(project: str, version: Version) -> bool:
        return project != name.project and (project, Version(version.public)) in ours

    signed = any(map(store.stat, file.provenance_keys))
    return described_with_pins(file.replace(signed=signed), metadata, is_ours)
