"""Refuses a store that ignores conditional writes, on which writers would undo each other."""

from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from orchestrator.errors import NightwheelError
from orchestrator.store import layout
from orchestrator.store.base import ABSENT, ConflictError, Store

_WRONG = {"If-None-Match": ABSENT, "If-Match": f'"{"0" * 32}"'}
_passed: WeakSet[Store] = WeakSet()


def require_conditional_writes(store: Store) -> None:
    """Make sure that the store honours conditional writes, by trying some that must lose.

    Only the first call for a store makes requests.
    """
    if store in _passed:
        return
    if Path(store.location).name.startswith("."):
        # Such as the default store, which lies in the working folder and so often in a repository.
        store.put(".gitignore", b"*\n")
    store.put(layout.PROBE, b"Conditional writes must not replace this.\n")
    for header, expect in _WRONG.items():
        with suppress(ConflictError):
            store.put(layout.PROBE, b"Replaced.\n", expect=expect)
            raise NightwheelError(
                f"the store {store.location} ignores conditional writes ({header}), so two "
                "publishers could lose each other's wheels; use AWS S3, MinIO or a folder"
            )
    _passed.add(store)
