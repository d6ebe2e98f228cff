"""Rebuild a catalog from the stored wheels, its pages, and whatever is left of it."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from email.message import Message
from functools import partial
from typing import Any
from urllib.parse import unquote

from orchestrator.errors import RefusedError
from orchestrator.index.catalog import tags
from orchestrator.index.catalog.commit import Rendered, commit, read_rendered, rendered_key
from orchestrator.index.catalog.document import Catalog, File, Note, catalog_key, read_catalog
from orchestrator.index.catalog.lookup import recall_removals, record_removal, removed_files
from orchestrator.index.catalog.shown import yank_shown
from orchestrator.index.fsck.files import Stored
from orchestrator.index.pages.render import links_of, revision_of
from orchestrator.index.pages.views import next_revision
from orchestrator.index.publishing.imports import exact_pins, night_in, variants_in
from orchestrator.index.publishing.intake import described, read_metadata, read_stamp
from orchestrator.index.publishing.replacement import yank_replaced
from orchestrator.model.base import now
from orchestrator.model.channels import COMPLETE, NIGHTLY, RELEASE, TEST, is_of_commit, of_commit
from orchestrator.model.run_id import RunId
from orchestrator.model.target import SDIST_SUFFIX
from orchestrator.store import documents, layout
from orchestrator.store.base import ABSENT, Entry, Store, in_parallel
from orchestrator.text.logs import log

_PAGE = re.compile(
    r"\w+/(?P<channel>commit/\w+|(?!commit/)\w+)/(?P<variant>[^/]+)/(?P<project>[^/]+)/[^/]*"
)


@dataclass
class _Pages:
    """What a project's surviving pages say. `links` are by a file's key, then channel and variant.

    `variants` are those that have a page in `nightly`.
    """

    revision: int = 0
    links: dict[str, dict[tuple[str, str], Any]] = field(default_factory=dict)
    variants: set[str] = field(default_factory=set)
    complete: set[str] = field(default_factory=set)


def recover(store: Store, project: str, stored: Stored) -> None:
    """Replace a lost or damaged catalog with one rebuilt from the project's wheels and pages.

    Raises NewerFormatError, before it writes, if a later version wrote what is left.
    """
    key = catalog_key(project)
    blob = store.get(key)
    old, rendered = _remains(store, project)
    recall_removals(store, project)
    pages = _read_pages(store, project)
    files = _recover_files(store, old, pages, stored)
    versions = {file.public_version for file in files if file.live}
    complete = sorted(pages.complete & versions)
    catalog = old.replace(
        revision=max(old.revision, rendered.revision, pages.revision),
        pages={},
        files=tuple(files),
        holds=tuple(dict.fromkeys((*old.holds, *rendered.holds))),
        required=dict.fromkeys(complete, ()) | old.required,
        complete=tuple(complete),
    ).with_variants([*pages.variants, *(variant for f in files for variant in f.variants or ())])
    catalog = _unlist_unseen(_without_deleted(store, catalog, pages, stored), pages)
    documents.set_aside(store, key)
    store.put(key, documents.encode(next_revision(catalog)), expect=blob.etag if blob else ABSENT)
    documents.write(store, rendered_key(project), rendered)
    commit(store, project, lambda unchanged: unchanged)


def _remains(store: Store, project: str) -> tuple[Catalog, Rendered]:
    old, rendered = Catalog(project=project), Rendered()
    with suppress(documents.DamagedError):
        old = read_catalog(store, project)
    with suppress(documents.DamagedError):
        rendered = read_rendered(store, project)
    return old, rendered


def _read_pages(store: Store, project: str) -> _Pages:
    pages, listed = _Pages(), {}
    # The JSON pages come last, so the HTML ones count only where those are lost or damaged.
    for channel, variant, key, data in _stored_pages(store, project):
        pages.revision = max(pages.revision, revision_of(data))
        if revision_of(data):
            with suppress(ValueError, LookupError, TypeError):
                links = json.loads(data)["files"] if key.startswith(layout.JSON) else links_of(data)
                listed[channel, variant] = {unquote(k["url"]).lstrip("./"): k for k in links}
    for (channel, variant), by_key in listed.items():
        for key, link in by_key.items():
            if channel != COMPLETE or key.endswith(SDIST_SUFFIX):
                pages.links.setdefault(key, {})[channel, variant] = link
            if channel == COMPLETE:
                pages.complete.add(tags.parse(key.rpartition("/")[2]).version.public)
        if channel == NIGHTLY:
            pages.variants.add(variant)
    return pages


def _stored_pages(store: Store, project: str) -> Iterator[tuple[str, str, str, bytes]]:
    for entry in (*store.list(layout.HTML), *store.list(layout.JSON)):
        match = _PAGE.fullmatch(entry.key)
        if match and match["project"] == project and (blob := store.get(entry.key)):
            yield match["channel"], match["variant"], entry.key, blob.data


def _recover_files(store: Store, old: Catalog, pages: _Pages, stored: Stored) -> list[File]:
    """Of two files with one name the one that was listed wins, or else the first stored."""
    ours = {
        (project, tags.parse(key.rpartition("/")[2]).version.public)
        for project, entries in stored.items()
        for key in entries
    }
    files = old.by_name()
    entries = stored.get(old.project, {}).values()
    for entry in sorted(entries, key=lambda entry: (entry.key not in pages.links, entry.modified)):
        filename = entry.key.rpartition("/")[2]
        removed = removed_files(store, old.project, tags.parse(filename).version)
        if filename not in files and filename not in removed:
            try:
                files[filename] = _read_file(store, entry, ours)
            except RefusedError as error:
                log.warning("not recovered", key=entry.key, reason=str(error))
    known = old.by_name()
    wheels = {file.public_version: file for file in files.values() if not file.is_sdist}
    for file in [file for file in files.values() if file.is_sdist and file.filename not in known]:
        # An sdist names no run, so it goes with its wheels.
        wheel = wheels.get(file.version, file)
        files[file.filename] = file.replace(
            night=wheel.night, used=wheel.used, channel=wheel.channel
        )
    recovered = (_as_listed(file, pages, file.filename in known) for file in files.values())
    signed = in_parallel(partial(_with_provenance, store), recovered)
    return sorted(signed, key=lambda file: (file.uploaded, file.filename))


def _with_provenance(store: Store, file: File) -> File:
    keys = (file.provenance_key, file.provenance_copy_key)
    return file.replace(signed=file.signed or any(map(store.stat, keys)))


def _read_file(store: Store, entry: Entry, ours: set[tuple[str, str]]) -> File:
    _, sha256, filename = entry.key.split("/")
    name = tags.parse(filename)
    night = night_in(name.version) or RunId(entry.modified.date())
    file = File(
        filename=filename,
        version=str(name.version),
        sha256=sha256,
        size=entry.size,
        uploaded=entry.modified,
        night=night,
        used=night,
    )
    metadata = read_metadata(store, file, file.key)
    store.put(file.metadata_key, metadata)
    with suppress(ValueError):
        file = file.replace(variants=tuple(map(str, variants_in(name.version) or ())) or None)
    pins = {
        project: str(version)
        for project, version in exact_pins(name, b"" if file.is_sdist else metadata)
        if project != name.project and (project, version.public) in ours
    }
    file = file if file.is_sdist else _with_run(file, read_stamp(store, file))
    return described(file, metadata).replace(pins=pins)


def _with_run(file: File, stamped: Message) -> File:
    with suppress(ValueError):
        run_id = RunId.parse(stamped.get("Nightwheel-Run", ""))
        channel = {
            "nightly": NIGHTLY,
            "release": TEST,
            "commit": of_commit(stamped.get("Nightwheel-Commit", "").strip()),
        }[run_id.purpose]
        return file.replace(night=run_id, used=run_id, channel=channel)
    return file


def _in_channels(file: File, shown_in: set[str], known: bool) -> File:
    commits = sorted(filter(is_of_commit, shown_in))
    if not known and shown_in.isdisjoint((NIGHTLY, COMPLETE)):
        channel = commits[0] if commits else TEST
        first = RunId.first(file.night.day, "commit" if commits else "release")
        night = file.night if file.night.purpose == first.purpose else first
        file = file.replace(channel=channel, night=night, used=night)
    elif not known and not file.is_nightly:
        # Somebody has published it as a nightly.
        night = RunId(file.night.day)
        file = file.replace(channel=NIGHTLY, night=night, used=night)
    today = RunId.first(now().date(), "commit")
    lent = {
        channel: file.lent.get(channel, today) for channel in commits if channel != file.channel
    }
    promoted = RELEASE in shown_in and not file.promoted
    note = Note.made("").replace(by="somebody") if promoted else file.promoted
    return file.replace(lent=lent, promoted=note)


def _as_listed(file: File, pages: _Pages, known: bool) -> File:
    if not (links := pages.links.get(file.key)):
        return file
    under, link = {variant for _, variant in links}, next(iter(links.values()))
    file = _in_channels(file, {channel for channel, _ in links}, known)
    if not known:
        everywhere = file.variants is None and under >= pages.variants
        file = file.replace(
            variants=None if everywhere else tuple(sorted(under)),
            uploaded=datetime.fromisoformat(link["upload-time"]),
        )
    if not link["yanked"]:
        return file.replace(yanked=None, unlisted=None, deleting=False)
    same = file.yanked and (file.yanked.reason or True) == link["yanked"]
    return file.replace(yanked=file.yanked if same else yank_shown(link["yanked"]), unlisted=None)


def _without_deleted(store: Store, catalog: Catalog, pages: _Pages, stored: Stored) -> Catalog:
    """A file that is neither stored nor shown was pruned after a backup. Its name stays taken."""
    known = {*stored.get(catalog.project, ()), *pages.links}
    record_removal(store, (file for file in catalog.files if file.key not in known))
    return catalog.replace(files=tuple(file for file in catalog.files if file.key in known))


def _unlist_unseen(catalog: Catalog, pages: _Pages) -> Catalog:
    """A file that its surviving pages do not show was replaced, pruned, or never listed."""
    unseen = [
        file
        for file in catalog.files
        if file.live and file.key not in pages.links
        if not (file.is_sdist and file.is_nightly) or file.version in pages.complete
    ]
    ranked = yank_replaced(catalog, {file.filename: "" for file in unseen})
    files = ranked.by_name()
    return ranked.with_files(
        file.unlist(now())
        for file in unseen
        if files[file.filename].live and any(map(file.is_under, pages.variants))
    )
