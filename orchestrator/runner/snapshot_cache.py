"""The snapshots that this machine has fetched, so that its other jobs need not fetch them."""

import hashlib
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from orchestrator.runner.workbench import Workbench
from orchestrator.runner.workspace import cache_root, link_or_copy
from orchestrator.store.base import Store

#: Beyond either, the snapshots that have been unused for longest go. The newest always stays.
_MOST_BYTES = 5_000_000_000
_KEPT_SECONDS = 3 * 86400


def kept_at(store: Store, bench: Workbench, key: str) -> Path | None:
    """Where this machine keeps the snapshot as the store now has it; None if it has none."""
    if not (entry := store.stat(key)):
        return None
    name = hashlib.sha256(f"{store.location}\n{key}\n{entry.stamp}".encode()).hexdigest()
    return cache_root(bench.pool) / "snapshots" / f"{name}.tar.gz"


def fetch_once(bench: Workbench, kept: Path, file: Path, download: Callable[[], object]) -> None:
    """Make `file` from the kept copy, or by `download`, for which this machine's other jobs wait.

    A cache that cannot be read or written costs only the download.
    """
    with ExitStack() as stack:
        with suppress(OSError):
            # Snapshots share locks, so that these stay few.
            stack.enter_context(bench.turn(kept.parent / "locks" / kept.name[:2]))
            link_or_copy(kept, file)
            kept.touch()
            return
        file.unlink(missing_ok=True)
        download()
        with suppress(OSError):
            link_or_copy(file, kept.with_name(f"{bench.workspace.owner}.part")).replace(kept)
        with suppress(OSError):
            _trim(kept)


def _trim(newest: Path) -> None:
    others = {path: path.stat() for path in newest.parent.glob("*.*") if path != newest}
    size = newest.stat().st_size
    for path, found in sorted(others.items(), key=lambda each: -each[1].st_mtime):
        size += found.st_size
        if size > _MOST_BYTES or found.st_mtime < time.time() - _KEPT_SECONDS:
            path.unlink(missing_ok=True)
