"""Look at a folder store's documents as plain JSON, and change them as another version would."""

import json


def edit(file, change, **top):
    """`change` alters the document in place; `top` are keys to set."""
    document = json.loads(file.read_bytes())
    change(document)
    file.write_text(json.dumps(document | top), encoding="utf-8")


def contents(store):
    """The bytes of every key, less locks and partial writes."""
    files = (file for file in store.rglob("*") if file.is_file() and ".work" not in file.parts)
    return {file.relative_to(store).as_posix(): file.read_bytes() for file in files}


def formats(store):
    """The format of every document, by key."""
    return {
        key: json.loads(data)["format"]
        for key, data in contents(store).items()
        if key.startswith(("state/", "status/projects/")) and key.endswith(".json")
    }
