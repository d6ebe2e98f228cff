"""The stores that releases wrote, and a folder store's documents as plain JSON."""

import json
from pathlib import Path

from orchestrator.system.files import unpack_tar


def old_site(number, folder):
    """Unpack the site of that format, with its recipes and store. See write_store.py.

    Format 2 also has its sources, and in shown.json what the release said of it.
    """
    unpack_tar(Path(__file__).with_name(f"format-{number}.tar.xz"), folder)
    return folder


def edit(file, change, **top):
    """`change` alters the document in place; `top` are keys to set."""
    document = json.loads(file.read_bytes())
    change(document)
    file.write_text(json.dumps(document | top), encoding="utf-8")


def contents(store):
    """The bytes of every key, less locks and partial writes."""
    files = (file for file in store.rglob("*") if file.is_file() and ".work" not in file.parts)
    return {file.relative_to(store).as_posix(): file.read_bytes() for file in files}
