"""Keep the byte code of a build's requirements, which Python would compile anew for each job."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from orchestrator.runner.venv import BuildVenv
from orchestrator.runner.workspace import cache_root, remove_tree

_KEPT_SECONDS = 7 * 86400


@contextmanager
def kept(venv: BuildVenv) -> Iterator[None]:
    """Give an environment the byte code of an earlier one with the same Python and versions.

    If there was none, a build that succeeds leaves its own. Python ignores byte code that does
    not fit its source, so a cache that is stale or cannot be written costs only the compiling.
    """
    bench = venv.place.bench
    name = hashlib.sha256(ascii((str(venv.place.python), venv.versions())).encode()).hexdigest()
    folder = cache_root(bench.pool) / "bytecode" / name[:32]
    is_new = not folder.is_dir()
    if not is_new:
        with suppress(OSError):
            folder.touch()
            _link(folder, Path(venv.root))
    yield
    if is_new:
        part = folder.with_name(bench.workspace.owner)
        with suppress(OSError):
            _link(Path(venv.root), part)
            part.rename(folder)
            _trim(folder.parent)
        remove_tree(part)


def _link(source: Path, target: Path) -> None:
    """Across file systems this fails, and there uv's copies of the sources would not fit either."""
    for folder in source.rglob("__pycache__"):
        if not (copy := target / folder.relative_to(source)).exists():
            shutil.copytree(folder, copy, copy_function=os.link)


def _trim(cache: Path) -> None:
    for folder in cache.iterdir():
        if folder.stat().st_mtime < time.time() - _KEPT_SECONDS:
            remove_tree(folder)
