"""A working folder as a source: what belongs to it, copied and hashed."""

import hashlib
import os
import shutil
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from orchestrator.config.site import DEFAULT_STORE
from orchestrator.plan.git import Repository
from orchestrator.system.paths import long_path, short_path

_NEVER = {".git", "__pycache__", DEFAULT_STORE}
# What earlier builds leave where no .gitignore says so; a stale module would get into the wheel.
_LEFTOVERS = (
    *("build/lib", "build/lib.*", "build/temp.*", "build/bdist.*", "dist/*.whl", "dist/*.tar.gz"),
    "dist/logs",
    *("*.egg-info", ".tox", ".nox", ".*_cache"),
)


def copy_folder(folder: Path, to: Path, without: Collection[Path]) -> str:
    """Copy the source files and return a hash of them. Of `without`, only what git tracks stays."""
    digest = hashlib.sha256()
    folder, to, without = long_path(folder), long_path(to), [*map(long_path, without)]
    to.mkdir(parents=True)
    for file in sorted(_files(folder, without)):
        name = file.relative_to(folder)
        (to / name).parent.mkdir(parents=True, exist_ok=True)
        digest.update(os.fsencode(name.as_posix()) + b"\0" + _copy(file, to / name, folder))
    return digest.hexdigest()


def _files(folder: Path, without: Collection[Path]) -> Iterator[Path]:
    for path in _known_to_git(folder, without) or _walk(folder, without):
        if _NEVER.intersection(path.relative_to(folder).parts):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():  # a submodule
            yield from _files(path, without) if (path / ".git").exists() else ()


def _known_to_git(root: Path, without: Collection[Path]) -> set[Path]:
    """What git tracks, and what it does not ignore."""

    def listed(*which: str) -> list[Path]:
        names = (Repository(short_path(root)).ask("ls-files", "-z", *which) or "").split("\0")
        return [root / name for name in names if name]

    @cache
    def is_kept(path: Path) -> bool:
        return path == root or (is_kept(path.parent) and not _is_left_out(path, root, without))

    return {*listed("--cached"), *filter(is_kept, listed("--others", "--exclude-standard"))}


def _walk(root: Path, without: Collection[Path]) -> set[Path]:
    found, waiting = set(), [root]
    while waiting:
        for path in waiting.pop().iterdir():
            if _is_left_out(path, root, without):
                continue
            if path.is_dir() and not path.is_symlink():
                waiting.append(path)
            else:
                found.add(path)
    return found


def _is_left_out(path: Path, root: Path, without: Collection[Path]) -> bool:
    name = path.relative_to(root).as_posix()
    is_leftover = any(fnmatchcase(name, glob) for glob in _LEFTOVERS)
    return is_leftover or path.name in _NEVER or path in without or (path / "pyvenv.cfg").is_file()


def _copy(file: Path, to: Path, root: Path) -> bytes:
    """Returns what identifies the copy. A link that leaves the source is replaced by its file."""
    if file.is_symlink():
        target = Path(os.path.realpath(file))
        if target.is_relative_to(root):
            link = os.path.relpath(target, file.parent)
            to.symlink_to(link)
            return os.fsencode(link)
        if not target.is_file():
            return b""
    shutil.copy2(file, to)
    with to.open("rb") as copied:
        executable = to.stat().st_mode & 0o100
        return hashlib.file_digest(copied, "sha256").digest() + bytes([executable])
