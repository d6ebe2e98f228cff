"""Check what lies under `files/`: each listed file, its METADATA and its provenance."""

import hashlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from orchestrator.errors import RefusedError, UsageError
from orchestrator.index import tags
from orchestrator.index.apply import apply
from orchestrator.index.cascade import yank_for_needs
from orchestrator.index.catalog import File, Yank
from orchestrator.index.changes import restore
from orchestrator.index.draft import Draft
from orchestrator.index.fsck.problems import Problem, Repairable
from orchestrator.index.intake import read_metadata
from orchestrator.index.journal import Index, read_index
from orchestrator.model.base import now
from orchestrator.store import documents, layout
from orchestrator.store.base import Blob, Entry, MissingKeyError, Store, in_parallel

if TYPE_CHECKING:
    from orchestrator.verify.signing import PublicKey

_FILE = re.compile(rf"{layout.FILES}[0-9a-f]{{64}}/([^/]+\.(?:whl|tar\.gz|zip))")


def stored_files(store: Store) -> dict[str, Entry]:
    """Every wheel and sdist under `files/` by its key, whether a catalog has it or not."""
    found = {}
    for entry in store.list(layout.FILES):
        with suppress(ValueError):
            if (match := _FILE.fullmatch(entry.key)) and tags.parse(match[1]):
                found[entry.key] = entry
    return found


def check_files(
    store: Store, index: Index, *, stored: Mapping[str, Entry], quick: bool
) -> Iterator[Repairable]:
    """Find listed files that are damaged, damaged ones that are sound again, and strays."""
    files = [file for catalog in index.catalogs().values() for file in catalog.files]
    checked = [file for file in files if not file.unlisted or file.damaged]
    yield from _faults(store, checked, partial(_check_file, store, stored, quick))
    for key in sorted(stored.keys() - {file.key for file in files}):
        if store.stat(key):
            message = "is in no catalog: its publish is running, was interrupted or was refused"
            yield Problem("orphan", key, message, "warning"), None


def check_provenance(
    store: Store, index: Index, *, keys: Sequence["PublicKey"]
) -> Iterator[Repairable]:
    """Find provenance that is missing, damaged, or signed with none of the keys."""
    files = (file for catalog in index.catalogs().values() for file in catalog.files)
    signed = [file for file in files if file.signed and not file.unlisted]
    yield from _faults(store, signed, partial(_check_provenance, store, keys))
    if signed and not keys:
        message = "no signature was checked, for want of provenance.key or provenance.public-keys"
        yield Problem("provenance", layout.FILES, message, "warning"), None


def _faults(
    store: Store, files: Sequence[File], check: Callable[[File], Repairable | None]
) -> Iterator[Repairable]:
    """What a check finds in these files, less those that a prune has unlisted meanwhile."""
    results, index = in_parallel(check, files), read_index(store)
    catalog = cache(lambda project: index[project].by_name())
    for file, found in zip(files, results, strict=True):
        current = catalog(file.name.project).get(file.filename) if found else None
        if found and current and current.unlisted == file.unlisted:
            yield found


def _check_file(
    store: Store, stored: Mapping[str, Entry], quick: bool, file: File
) -> Repairable | None:
    entry = stored.get(file.key) or store.stat(file.key)
    fault = _fault(store, file, entry, quick and not file.damaged)
    if file.damaged:
        back = Problem("file", file.key, "is sound again, and still unlisted; a repair lists it")
        return None if fault else (back, partial(_put_back, store, file))
    if fault:
        message = (
            f"{fault}; a repair yanks and unlists it. Rebuild its job, or put the file back and "
            "repair again"
        )
        return Problem("file", file.key, message), partial(_change, store, file, _take_out)
    blob = store.get(file.metadata_key)
    if not file.has_metadata or (
        blob and hashlib.sha256(blob.data).hexdigest() == file.metadata_sha256
    ):
        return None
    problem = Problem("metadata", file.metadata_key, "is not its wheel's" if blob else "is missing")
    return problem, lambda: store.put(file.metadata_key, read_metadata(store, file, file.key))


def _fault(store: Store, file: File, entry: Entry | None, quick: bool) -> str | None:
    if entry is None:
        return "is missing"
    if entry.size != file.size:
        return f"has {entry.size} bytes, not {file.size}"
    if quick:
        return None
    digest = hashlib.sha256()
    try:
        for piece in store.stream(file.key):
            digest.update(piece)
    except MissingKeyError:
        return "is missing"
    return None if digest.hexdigest() == file.sha256 else f"has the SHA-256 {digest.hexdigest()}"


def _change(store: Store, file: File, edit: Callable[[Draft, File], None]) -> None:
    """Apply an edit to the file's entry as it is by then, if it still has one."""

    def change(draft: Draft) -> None:
        if current := draft[file.name.project].by_name().get(file.filename):
            edit(draft, current)

    apply(store, change)


def _take_out(draft: Draft, file: File) -> None:
    """Unlist a damaged file. It is yanked too, or reports would call it pruned."""
    yank = file.yanked or Yank(at=now(), kind="damaged")
    draft.put([file.replace(unlisted=now(), damaged=True, yanked=yank)])


def _put_back(store: Store, file: File) -> None:
    if file.has_metadata:
        store.put(file.metadata_key, read_metadata(store, file, file.key))
    _change(store, file, _list_again)


def _list_again(draft: Draft, file: File) -> None:
    draft.put([file := file.replace(unlisted=None, damaged=False)])
    if file.yanked and file.yanked.kind == "damaged":
        if yank := yank_for_needs(draft.pins(), file):
            draft.put([file.replace(yanked=yank)])
        else:
            restore(draft, [file], "")


@dataclass(frozen=True)
class _Fault:
    """What is wrong with a bundle. One of an `unknown_key` may well be sound."""

    message: str
    unknown_key: bool = False


def _check_provenance(store: Store, keys: Sequence["PublicKey"], file: File) -> Repairable | None:
    """Check a bundle and its spare. A repair never signs: it might vouch for planted bytes."""
    key, spare_key = file.provenance_keys
    public, spare = store.get(key), store.get(spare_key)
    fault = _bundle_fault(public, file, keys)
    same = public and spare and public.data == spare.data
    spare_fault = fault if same else _bundle_fault(spare, file, keys)
    if not fault:
        if spare_fault:
            problem = Problem("provenance", spare_key, spare_fault.message, "warning")
            return problem, partial(store.copy, key, spare_key)
        differs = Problem("provenance", key, "differs from its spare copy")
        return None if same or keys else (differs, None)
    problem = Problem("provenance", key, fault.message)
    from_spare = partial(store.copy, spare_key, key)
    if not spare_fault:
        return problem, from_spare
    if fault.unknown_key or spare_fault.unknown_key:
        return problem, None if public else from_spare
    message = (
        f"{fault.message}, and it has no sound copy; a repair leaves the file without provenance. "
        "Rebuild its job for a signed one"
    )
    return Problem("provenance", key, message), partial(_give_up_provenance, store, file)


def _bundle_fault(bundle: Blob | None, file: File, keys: Sequence["PublicKey"]) -> _Fault | None:
    if not bundle:
        return _Fault("is missing")
    if keys:
        from orchestrator.verify import signing

        try:
            signing.check(bundle.data, keys, file.filename, file.sha256)
        except signing.UnknownKeyError:
            return _Fault(
                "was signed with a key that is not known here; if that was yours, add its public "
                "key to provenance.public-keys",
                unknown_key=True,
            )
        except (RefusedError, UsageError) as error:
            return _Fault(f"is damaged: {error}")
    return None


def _give_up_provenance(store: Store, file: File) -> None:
    documents.set_aside(store, file.provenance_keys[0])
    for key in file.provenance_keys:
        store.delete(key)
    _change(store, file, lambda draft, current: draft.put([current.replace(signed=False)]))
