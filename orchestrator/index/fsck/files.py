"""Are the files that the catalogs list there, and the nightlies that they pin?"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

from orchestrator.index.catalog import tags
from orchestrator.index.catalog.document import Catalog, File, Yank, read_catalog
from orchestrator.index.catalog.pins import PinnedProject
from orchestrator.index.fsck.problem import Problem, Repairable
from orchestrator.index.publishing.intake import read_metadata
from orchestrator.index.publishing.yank import withdraw, yank
from orchestrator.model.base import now
from orchestrator.store import layout
from orchestrator.store.base import Entry, MissingKeyError, Store, in_parallel

_WHEEL = re.compile(rf"{layout.FILES}[0-9a-f]{{64}}/([^/]+\.(?:whl|tar\.gz))")
_DAMAGED = "it is damaged"

#: The wheels under `files/`, by project and key.
Stored = dict[str, dict[str, Entry]]


def stored_wheels(store: Store) -> Stored:
    """Every wheel and sdist under `files/`, whether a catalog has it or not."""
    found: Stored = {}
    for entry in store.list(layout.FILES):
        with suppress(ValueError):
            if match := _WHEEL.fullmatch(entry.key):
                found.setdefault(tags.parse(match[1]).project, {})[entry.key] = entry
    return found


def check_files(
    store: Store, catalogs: Mapping[str, Catalog], *, stored: Stored, quick: bool
) -> Iterator[Repairable]:
    """Find listed files that are missing or damaged, and stored ones that no catalog has."""
    for project, catalog in catalogs.items():
        entries = stored.get(project, {})
        listed = [file for file in catalog.files if not file.unlisted]
        results = in_parallel(partial(_check_file, store, entries, quick), listed)
        faulty = {f.filename: found for f, found in zip(listed, results, strict=True) if found}
        # A prune may have removed a file in the meantime.
        for file in read_catalog(store, project).files if faulty else ():
            if file.filename in faulty and not file.unlisted:
                yield faulty[file.filename]
        for key in sorted(entries.keys() - {file.key for file in catalog.files}):
            message = "is in no catalog: its publish is running, was interrupted or was refused"
            yield Problem("orphan", key, message, "warning"), None


def check_pins(store: Store, catalogs: Mapping[str, Catalog]) -> Iterator[Repairable]:
    """Find live wheels that pin a nightly which is yanked or not listed."""
    # The catalogs were read one by one, perhaps beside a publisher, so a fault must show twice.
    if not (suspects := _broken_pins(catalogs)):
        return
    again = _broken_pins({project: read_catalog(store, project) for project in catalogs})
    for key in sorted(suspects.keys() & again.keys()):
        why = f"pins {again[key]}, which is yanked or not listed"
        yield Problem("pin", key, why), partial(_yank_with_need, store, key.rpartition("/")[2], why)


def _yank_with_need(store: Store, filename: str, why: str) -> None:
    """If it falls with a yanked need, then undoing that yank brings it back."""
    project = tags.parse(filename).project
    file = read_catalog(store, project).by_name()[filename]
    for name in file.pins:
        for need in PinnedProject(read_catalog(store, name)).files_for(file):
            if need.yanked and not need.replaced:
                withdraw(store, [need.filename], need.yanked.reason, lambda same: same)
    if read_catalog(store, project).by_name()[filename].live:
        yank(store, [filename], why)


def _broken_pins(catalogs: Mapping[str, Catalog]) -> dict[str, str]:
    needs = {project: PinnedProject(catalog) for project, catalog in catalogs.items()}
    return {
        file.key: f"{project}=={version}"
        for catalog in catalogs.values()
        for file in catalog.files
        for project, version in file.pins.items()
        if file.live and project in needs and needs[project].lacking(file, catalog.variants)
    }


def _check_file(
    store: Store, entries: Mapping[str, Entry], quick: bool, file: File
) -> Repairable | None:
    if fault := _fault(store, file, entries.get(file.key) or store.stat(file.key), quick):
        message = (
            f"{fault}; a repair yanks and unlists it. Rebuild its job, or publish the same wheel "
            "and undo the yank"
        )
        unlist = partial(withdraw, store, [file.filename], _DAMAGED, _taken_out)
        return Problem("file", file.key, message), unlist
    blob = store.get(file.metadata_key)
    if blob and hashlib.sha256(blob.data).hexdigest() == file.metadata_sha256:
        return None
    problem = Problem("metadata", file.metadata_key, "is not its wheel's" if blob else "is missing")
    return problem, lambda: store.put(file.metadata_key, read_metadata(store, file, file.key))


def _taken_out(file: File) -> File:
    """Without the yank, reports would take it for a wheel that retention has pruned."""
    return file.unlist(now()).replace(yanked=file.yanked or Yank.made(_DAMAGED))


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
