"""What a project's pages offer to installers, for when its catalog cannot be trusted."""

import json
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from orchestrator.index.catalog import tags
from orchestrator.index.catalog.document import Catalog, File, Yank
from orchestrator.model.channels import NIGHTLY
from orchestrator.model.run_id import RunId
from orchestrator.store import layout
from orchestrator.store.base import Store


def catalog_shown(
    store: Store, project: str, variants: Iterable[str], channel: str = NIGHTLY
) -> Catalog:
    """The files on the project's pages under these variants. It has no pins, so never store it."""
    files: dict[str, File] = {}
    for variant in sorted(set(variants)):
        page = store.get(f"{layout.JSON}{channel}/{variant}/{project}/index.json")
        with suppress(ValueError, LookupError, TypeError):
            for file in map(_file, json.loads(page.data)["files"] if page else ()):
                under = files.get(file.filename, file).variants or ()
                files[file.filename] = file.replace(variants=(*under, variant), channel=channel)
    return Catalog(project=project, files=tuple(files.values()))


def yank_shown(shown: str | bool) -> Yank:
    """The yank that a JSON page's `yanked` stands for. A page does not say whose it is."""
    reason = shown if isinstance(shown, str) else ""
    words = [word.rstrip(":,") for word in reason.split()]
    return Yank.made(
        reason,
        replaced_by=words[2] if words[:2] == ["replaced", "by"] and words[2:] else None,
        because_of=words[1] if words[:1] == ["needs"] and ", which is yanked" in reason else None,
    ).replace(by="somebody")


def _file(link: dict[str, Any]) -> File:
    uploaded = datetime.fromisoformat(link["upload-time"])
    return File(
        filename=link["filename"],
        version=str(tags.parse(link["filename"]).version),
        sha256=link["hashes"]["sha256"],
        size=link["size"],
        uploaded=uploaded,
        night=RunId(uploaded.date()),
        used=RunId(uploaded.date()),
        yanked=yank_shown(link["yanked"]) if link["yanked"] else None,
    )
