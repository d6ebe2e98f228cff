"""Hold the shared compiler cache to its size."""

from itertools import accumulate

from orchestrator.model.site import CompilerCacheSettings
from orchestrator.store import layout
from orchestrator.store.base import Entry, Store, in_parallel


def trim(
    store: Store, settings: CompilerCacheSettings | None, *, dry_run: bool = False
) -> list[Entry]:
    """Delete the oldest archives until the rest fit `max-size`, and return the deleted ones.

    One that is too large by itself goes first, so that it does not cost all the others.
    """
    if settings is None:
        return []
    limit = settings.max_size
    archives = sorted(
        store.list(layout.COMPILER_CACHE), key=lambda e: (e.size <= limit, e.modified), reverse=True
    )
    totals = accumulate(archive.size for archive in archives)
    over = [archive for archive, total in zip(archives, totals, strict=True) if total > limit]
    if not dry_run:
        in_parallel(store.delete, (archive.key for archive in over))
    return over
