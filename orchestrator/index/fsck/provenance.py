"""Is each signed file's provenance there, and does its signature hold?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from orchestrator.errors import RefusedError, UsageError
from orchestrator.index.catalog.commit import commit
from orchestrator.index.catalog.document import Catalog, File
from orchestrator.index.fsck.files import faults_among
from orchestrator.index.fsck.problem import Problem, Repairable
from orchestrator.store import documents, layout
from orchestrator.store.base import Blob, Store

if TYPE_CHECKING:
    from orchestrator.verify.signing import PublicKey

_UNKNOWN_KEY = (
    "was signed with a key that is not known here; if that was yours, add its public key to "
    "provenance.public-keys"
)


def check_provenance(
    store: Store, catalogs: Mapping[str, Catalog], *, keys: Sequence[PublicKey]
) -> Iterator[Repairable]:
    """Find provenance that is missing, damaged, or signed with none of the keys."""
    any_signed = False
    for catalog in catalogs.values():
        signed = [file for file in catalog.files if file.signed and not file.unlisted]
        any_signed |= bool(signed)
        yield from faults_among(store, catalog.project, signed, partial(_check, store, keys))
    if any_signed and not keys:
        message = "no signature was checked, for want of provenance.key or provenance.public-keys"
        yield Problem("provenance", layout.FILES, message, "warning"), None


def _check(store: Store, keys: Sequence[PublicKey], file: File) -> Repairable | None:
    """A repair never signs: it would vouch for whatever somebody had put into the store."""
    key, copy_key = file.provenance_key, file.provenance_copy_key
    public, copy = store.get(key), store.get(copy_key)
    fault = _fault(public, file, keys)
    if public and copy and public.data == copy.data:
        copy_fault = fault
    else:
        copy_fault = _fault(copy, file, keys)
        if not fault and not copy_fault and not keys:
            return Problem("provenance", key, "differs from its spare copy"), None
    if not fault and not copy_fault:
        return None
    if not fault:
        mend = partial(store.copy, key, copy_key)
        return Problem("provenance", copy_key, str(copy_fault), "warning"), mend
    if not copy_fault:
        return Problem("provenance", key, fault), partial(store.copy, copy_key, key)
    if _UNKNOWN_KEY in (fault, copy_fault):
        mend_or_not = None if public else partial(store.copy, copy_key, key)
        return Problem("provenance", key, fault), mend_or_not
    message = (
        f"{fault}, and it has no sound copy; a repair leaves the file without provenance. "
        "Rebuild its job for a signed one"
    )
    return Problem("provenance", key, message), partial(_give_up, store, file)


def _fault(bundle: Blob | None, file: File, keys: Sequence[PublicKey]) -> str | None:
    if not bundle:
        return "is missing"
    if keys:
        from orchestrator.verify import signing

        try:
            signing.check(bundle.data, keys, file.filename, file.sha256)
        except signing.UnknownKeyError:
            return _UNKNOWN_KEY
        except (RefusedError, UsageError) as error:
            return f"is damaged: {error}"
    return None


def _give_up(store: Store, file: File) -> None:
    documents.set_aside(store, file.provenance_key)
    store.delete(file.provenance_key)
    store.delete(file.provenance_copy_key)

    def edit(catalog: Catalog) -> Catalog:
        return catalog.with_files(
            f.replace(signed=False) for f in catalog.files if f.key == file.key
        )

    commit(store, file.name.project, edit)
