"""Find out what a stranger can read of a store, even before it holds anything."""

import uuid

import requests

from orchestrator.store.base import Store


def refusal(store: Store, root: str, folder: str) -> str | None:
    """Why a reader without credentials gets no file of that folder at `root`; None if they do.

    It writes a small file there, asks for it, and deletes it.
    """
    token = uuid.uuid4().hex
    key = f"{folder}probe-{token}.txt"
    store.put(key, token.encode())
    try:
        # Any `auth` keeps requests from taking a password out of ~/.netrc.
        answer = requests.get(root + key, auth=lambda request: request, timeout=10)
    except requests.RequestException as error:
        return f"does not answer this machine ({type(error).__name__})"
    finally:
        store.delete(key)
    if not answer.ok:
        return f"answers {answer.status_code}"
    return None if answer.content == token.encode() else "does not serve this store"
