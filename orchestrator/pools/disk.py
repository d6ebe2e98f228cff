"""Free space where a pool builds."""

import shutil

from orchestrator.model.pool import PoolSettings
from orchestrator.runner.workspace import work_root
from orchestrator.words import size


def free_space(pool: PoolSettings) -> tuple[bool, str]:
    """Whether there is enough to start a job, and how much, in words."""
    root = work_root(pool)
    existing = next(folder for folder in (root, *root.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    words = f"{size(free)} free in {root}"
    if free >= pool.min_free_disk:
        return True, words
    return False, f"only {words}, and min-free-disk is {size(pool.min_free_disk)}"
