"""Turns the catalogs of formats 1 and 2 into the first entry of the journal, and its checkpoints.

Every page keeps its revision, so nothing has to be rendered again.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime

from packaging.metadata import parse_email
from packaging.utils import canonicalize_name

from orchestrator.errors import FormatError
from orchestrator.model.requirements import readable_requirements
from orchestrator.store import documents
from orchestrator.store.base import ABSENT, ConflictError, Store, delete_below, in_parallel
from orchestrator.store.migrations import plain
from orchestrator.store.migrations.plain import Json

_REGISTRY, _CONSTRAINTS, _CATALOGS = "state/index.json", "state/constraints.json", "state/catalog/"
_RENDERED, _REMOVED = "state/rendered/", ("state/removed/", "removed/")
_FIRST_ENTRY, _ITS_SPARE = "journal/0000000001.json", "state/journal/0000000001.json"
_REVISION = re.compile(rb'nightwheel:revision" content="(\d+)')
#: pip 22.3 to 23.1 misread it.
_OLDER_ATTRIBUTE = re.compile(rb' data-dist-info-metadata="[^"]*"')


def fence(store: Store) -> None:
    """Give the new format, and nothing else, to what older releases read before they write.

    They then refuse the store as newer, and can no longer change what `migrate` reads. An index
    that needs a repair is refused first, because only they can repair it from its pages.
    """
    _require_one_history(store)
    if (fault := next(_faults(store), None)) and not store.stat(_FIRST_ENTRY):
        raise FormatError(
            f"{fault}, so the store cannot be upgraded; first run `nightwheel fsck --repair` "
            "with the release that wrote it"
        )
    # Catalogs come first: one that is newer stops every command that deletes files.
    plain.convert(store, plain.keys_below(store, _CATALOGS))
    for key in (_REGISTRY, _CONSTRAINTS):
        plain.convert(store, [key])
        with suppress(ConflictError):
            store.put(key, plain.encode({}), expect=ABSENT)


def migrate(store: Store) -> None:
    """Convert the index's documents. It is called after `fence`, and after every run's steps.

    It may be killed, run on two machines at once, and run again on a store that it has finished.
    If the journal is there, `state/` is a restored backup, and the journal knows more.
    """
    # Read these first: another machine deletes them once it has converted every catalog.
    rendered = _read_below(store, _RENDERED)
    catalogs = _read_below(store, _CATALOGS)
    if catalogs and not store.stat(_FIRST_ENTRY):
        entry, requests = _first_entry(store, catalogs)
        in_parallel(lambda key: store.put(key, plain.encode(requests[key])), requests)
        with suppress(ConflictError):
            store.put(_FIRST_ENTRY, plain.encode(entry), expect=ABSENT)
    if any("entry" not in catalog for catalog in catalogs.values()):
        _drop_older_attribute(store)
        _write_checkpoints(store, rendered)
    elif not catalogs:
        store.put(_REGISTRY, plain.encode({}))
    for prefix in (*_REMOVED, _RENDERED):
        delete_below(store, prefix)


def without_older_attribute(page: bytes) -> bytes:
    """A page as the migration leaves it."""
    return _OLDER_ATTRIBUTE.sub(b"", page)


def _require_one_history(store: Store) -> None:
    """Refuse a store that was upgraded, taken back to an older release, and changed by that one.

    Its catalogs would pass for a restored backup, and the journal would replace them.
    """
    first, begun = plain.read(store, _FIRST_ENTRY), store.stat(_FIRST_ENTRY)
    if not first or not begun:
        return
    known = max([begun.modified, *_times(first.fields.get("catalogs", {}).values())])
    older = (each for each in _read_below(store, _CATALOGS).values() if "entry" not in each)
    if any(moment > known for moment in _times(older)):
        raise FormatError(
            "an earlier release has changed the index since this store was first upgraded, and "
            "its journal lacks those changes; to keep them, move journal/ and state/journal/ out "
            "of the store"
        )


def _times(catalogs: Iterable[Json]) -> Iterator[datetime]:
    """When their files were uploaded, yanked, restored and promoted, and their holds set."""
    for catalog in catalogs:
        with suppress(*plain.DAMAGE):
            files = catalog.get("files", ())
            notes = [file.get(n) for file in files for n in ("yanked", "restored", "promoted")]
            times = [note["at"] for note in (*notes, *catalog.get("holds", ())) if note]
            yield from map(datetime.fromisoformat, [*times, *(file["uploaded"] for file in files)])


def _read_below(store: Store, prefix: str) -> dict[str, Json]:
    """The documents that can be read, by the rest of their keys."""
    found = plain.read_all(store, plain.keys_below(store, prefix)).items()
    return {key.removeprefix(prefix).removesuffix(".json"): each.fields for key, each in found}


def _faults(store: Store) -> Iterator[str]:
    """What is damaged, lost, or older than the pages."""
    catalogs = plain.read_all(store, plain.keys_below(store, _CATALOGS))
    prefixes = (_CATALOGS, _RENDERED, "whl/nightly/cpu/")
    names = (entry.key.removeprefix(p) for p in prefixes for entry in store.list(p))
    projects = {name.partition("/")[0].removesuffix(".json") for name in names}
    for project in sorted(projects - {"", "index.html"}):
        found = catalogs.get(key := f"{_CATALOGS}{project}.json")
        catalog = found.fields if found else None
        if found and catalog:
            documents.refuse_newer(key, found.format)
        try:
            variants = (catalog or {}).get("variants", ["cpu"])
            pages = (f"whl/{index}/{project}/index.html" for index in _standing(variants))
            starts = in_parallel(lambda page: store.get_start(page, 500), pages)
            shown = [int(m[1]) for page in starts if page and (m := _REVISION.search(page.data))]
            if catalog:
                _edit(catalog, {})
            if max(shown, default=0) > (catalog or {}).get("revision", 0) or (
                not catalog and store.stat(key)
            ):
                yield f"{key} is damaged, lost, or older than its pages"
        except plain.DAMAGE:
            yield f"{key} is damaged"
    if store.stat(_CONSTRAINTS) and not plain.read(store, _CONSTRAINTS):
        yield f"{_CONSTRAINTS} is damaged"


def _standing(variants: Iterable[str]) -> list[str]:
    return [f"{channel}/{variant}" for variant in variants for channel in ("nightly", "complete")]


def _first_entry(store: Store, catalogs: dict[str, Json]) -> tuple[Json, dict[str, Json]]:
    """The entry that states the whole index, and by key the private requests that it refers to."""
    requests: dict[str, Json] = {}
    registry, constraints = (plain.read(store, key) for key in (_REGISTRY, _CONSTRAINTS))
    revision = registry.fields.get("revision", 1) if registry else 1
    declared = (catalog.get("variants", ()) for catalog in catalogs.values())
    variants = sorted(
        {"cpu"}.union(*declared, registry.fields.get("declared", ()) if registry else ())
    )
    edits = {project: _edit(catalog, requests) for project, catalog in catalogs.items()}
    _add_removed_names(store, edits)
    _add_extra_pins(store, edits)
    listed: dict[str, list[str]] = {}
    for project in sorted(edits):
        for index in edits[project]["pages"]:
            listed.setdefault(index, []).append(project)
    nights = constraints.fields.get("nights", {}) if constraints else {}
    files = [file for edit in edits.values() for file in edit["files"]]
    discarded = (f["night"] for f in files if f.get("yanked", {}).get("kind") == "discarded")
    entry = {
        # Not the clock, so that every machine and every reader works out the same entry.
        "at": max((file["uploaded"] for file in files), default="1970-01-01T00:00:00Z"),
        "offset": max(revision, len(edits), *(c.get("revision", 0) for c in catalogs.values())),
        "variants": variants,
        "catalogs": edits,
        "projects": {project: _project(edit) for project, edit in edits.items()},
        "roots": {
            index: {
                "revision": revision if index in _standing(variants) else len(projects),
                "projects": projects,
            }
            for index, projects in listed.items()
        },
        "nights": {run: _night(night, edits, variants) for run, night in nights.items()},
        "discarded": {run: [] for run in discarded},
    }
    return entry, requests


def _edit(catalog: Json, requests: dict[str, Json]) -> Json:
    def note(old: Json, *kept: str) -> Json:
        request = {"by": old["by"], "reason": old.get("reason", "")}
        note_id = hashlib.sha256(json.dumps([request, old["at"]]).encode()).hexdigest()[:32]
        requests[f"state/requests/{note_id}.json"] = request
        return {"at": old["at"], "id": note_id} | {name: old[name] for name in kept}

    def file(stored: Json) -> Json:
        old = {name: value for name, value in stored.items() if value is not None}
        new = {name: old[name] for name in old if name not in ("times_unlisted", "deleting")}
        new |= {name: note(old[name]) for name in ("promoted", "restored") if old.get(name)}
        if old.get("yanked"):
            new["yanked"] = note(old["yanked"]) | _yank(old["yanked"], "unlisted" in old)
        is_damaged = old.get("promoted") or new.get("yanked", {}).get("kind") == "damaged"
        if old.get("deleting") or (old.get("unlisted") and is_damaged):
            new["damaged"] = True
        return new

    kept = {
        name: catalog[name]
        for name in ("required", "complete", "planned", "dropped")
        if name in catalog
    }
    return kept | {
        "files": list(map(file, catalog.get("files", ()))),
        "holds": [note(hold, "specifier") for hold in catalog.get("holds", ())],
        "pages": dict(catalog.get("pages", {})),
    }


def _yank(old: Json, is_unlisted: bool) -> Json:
    """Formats 1 and 2 kept only the sentence. The kind and the typed reason give it again."""
    sentence, need, successor = old.get("reason", ""), old.get("because_of"), old.get("replaced_by")
    if successor and not successor.endswith((".whl", ".tar.gz")):
        successor = None  # a repair took it from a reason that a person had typed
    links = {"replaced_by": successor} if successor else {}
    for kind, applies, start, more in (
        ("replaced", successor, f"replaced by {successor}", links),
        ("outdated", successor, "it was built again from other source", links),
        ("stranded", need, f"needs {need}, which is yanked", {"because_of": need}),
        ("damaged", is_unlisted, "it is damaged", {}),
    ):
        if applies and f"{sentence}: ".startswith(f"{start}: "):
            return {"kind": kind, "reason": sentence[len(start) + 2 :]} | more
    if is_unlisted and re.match(r"the run \S+ was discarded", sentence):
        return {"kind": "discarded"}
    return {"reason": sentence} | links


def _add_removed_names(store: Store, edits: dict[str, Json]) -> None:
    """Add the deleted names. An unreadable list points to entry 0, which bars its whole version."""
    for prefix in _REMOVED:
        lists = _read_below(store, prefix)
        for key in plain.keys_below(store, prefix):
            project, _, version = key.removeprefix(prefix).removesuffix(".json").partition("/")
            found = lists.get(f"{project}/{version}", {"sealed": True})
            if edit := edits.get(project):
                present = {file["filename"] for file in edit["files"]}
                hashes = found.get("hashes", {}).items()
                edit.setdefault("deleted", {}).update(h for h in hashes if h[0] not in present)
                edit.setdefault("removed", {}).setdefault(version, [1] + [0] * ("sealed" in found))


def _add_extra_pins(store: Store, edits: dict[str, Json]) -> None:
    """Add the pins of extras, which older catalogs lack, from each different METADATA."""
    files = [file for edit in edits.values() for file in edit["files"]]
    ours = {(p, f["version"].partition("+")[0]) for p, edit in edits.items() for f in edit["files"]}
    wheels = [file for file in files if file["filename"].endswith(".whl")]
    distinct = {file.get("metadata_sha256"): file for file in wheels}

    def pins_in_extras(file: Json) -> dict[str, str]:
        blob = store.get(f"files/{file['sha256']}/{file['filename']}.metadata")
        fields = parse_email(blob.data if blob else b"")[0]
        return {
            project: pin.version
            for requirement in readable_requirements(fields.get("requires_dist", ()))
            if "extra" in str(requirement.marker)
            if (project := canonicalize_name(requirement.name)) != canonicalize_name(fields["name"])
            for pin in requirement.specifier
            if pin.operator == "==" and (project, pin.version.partition("+")[0]) in ours
        }

    found = dict(zip(distinct, in_parallel(pins_in_extras, distinct.values()), strict=True))
    for file in wheels:
        pins, always = found[file.get("metadata_sha256")], file.get("pins", ())
        if extra_pins := {project: pins[project] for project in pins if project not in always}:
            file["extra_pins"] = extra_pins


def _project(edit: Json) -> Json:
    def pinned(name: str) -> list[str]:
        return sorted({project for file in edit["files"] for project in file.get(name, ())})

    return {"entry": 1, "needs": pinned("pins"), "extras": pinned("extra_pins")}


def _night(night: Json, edits: dict[str, Json], variants: list[str]) -> Json:
    live_under, in_complete = {}, []
    for project, version in sorted(night.get("versions", {}).items()):
        edit = edits.get(project, {"files": []})
        live = [
            file.get("variants") or variants
            for file in edit["files"]
            if file["version"].partition("+")[0] == version and file["filename"].endswith(".whl")
            if file.keys().isdisjoint(("yanked", "unlisted", "channel"))
        ]
        live_under[project] = sorted(set().union(*live))
        in_complete += [project] * (version in edit.get("complete", ()))
    return night | {"live_under": live_under, "in_complete": in_complete}


def _drop_older_attribute(store: Store) -> None:
    def drop(key: str) -> None:
        if (page := store.get(key)) and _OLDER_ATTRIBUTE.search(page.data):
            with suppress(ConflictError):  # a newer page has taken its place
                store.put(key, without_older_attribute(page.data), expect=page.etag)

    in_parallel(drop, [entry.key for entry in store.list("whl/")], plain.AT_ONCE)


def _write_checkpoints(store: Store, rendered: dict[str, Json]) -> None:
    """Put the index as of the first entry in the place of the old documents.

    The empty list of nights stays, since older releases must find it newer than they are.
    """
    found = plain.read(store, _FIRST_ENTRY) or plain.read(store, _ITS_SPARE)
    if not found:
        raise documents.DamagedError(_FIRST_ENTRY, "it cannot be read")
    entry = found.fields
    store.put(_ITS_SPARE, plain.encode(entry))
    head = {name: entry[name] for name in entry if name not in ("at", "catalogs")} | {"entry": 1}
    # If a writer was killed before its pages, an empty head has the next one write them.
    is_shown = all(
        mark["revision"] <= rendered.get(project, {}).get("revision", 0)
        for project, edit in entry["catalogs"].items()
        for mark in edit["pages"].values()
    )
    store.put(_REGISTRY, plain.encode(head if is_shown else {}))
    store.put(_CONSTRAINTS, plain.encode({}))
    for project, edit in entry["catalogs"].items():
        catalog = {name: edit[name] for name in edit if name != "deleted"}
        fields = catalog | {"project": project, "entry": 1, "changes": 1}
        store.put(f"{_CATALOGS}{project}.json", plain.encode(fields))
