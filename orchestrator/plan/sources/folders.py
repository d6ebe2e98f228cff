"""Choose and copy the files of a `path` source."""

import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from orchestrator.config.site import DEFAULT_STORE
from orchestrator.errors import UsageError
from orchestrator.plan.sources.git import Repository
from orchestrator.system.files import sha256_of
from orchestrator.system.paths import long_path, short_path

_NEVER = {".git", "__pycache__", DEFAULT_STORE}
# What earlier builds leave where no .gitignore says so; a stale module would get into the wheel.
_LEFTOVERS = (
    *("build/lib", "build/lib.*", "build/temp.*", "build/bdist.*", "dist/*.whl", "dist/*.tar.gz"),
    "dist/logs",
    *("*.egg-info", ".tox", ".nox", ".*_cache"),
)


class Folder:
    """The files of a `path` source: in a repository those that git tracks, elsewhere all.

    Of `without`, only what git tracks stays. `left_out` has the names to report, by the reason.
    """

    def __init__(self, folder: Path, without: Collection[Path]) -> None:
        self._root = long_path(folder)
        self._without = [long_path(path) for path in without if path != folder]
        self._is_kept = cache(self._keeps)
        self.left_out: defaultdict[str, list[str]] = defaultdict(list)

    def copy(self, to: Path) -> str:
        """Copy the files, and return a hash of them."""
        digest = hashlib.sha256()
        to.mkdir(parents=True)
        for file in sorted(self._files(self._root)):
            name = file.relative_to(self._root)
            is_linked = any((self._root / part).is_symlink() for part in (name, *name.parents))
            target = Path(os.path.realpath(file)) if is_linked else file
            if not target.is_relative_to(self._root) and not self._tracks(target):
                self._leave_out(file, "links that lead outside the source")
                continue
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            if file.is_symlink() and target.is_relative_to(self._root):
                (to / name).symlink_to(link := os.path.relpath(target, file.parent))
                content = os.fsencode(link)
            else:
                copied = Path(shutil.copy2(file, to / name))
                content = bytes.fromhex(sha256_of(copied)) + bytes([copied.stat().st_mode & 0o100])
            digest.update(os.fsencode(name.as_posix()) + b"\0" + content)
        return digest.hexdigest()

    def _files(self, folder: Path) -> Iterator[Path]:
        tracked = _listed(folder, "--cached")
        others = [*filter(self._is_kept, _listed(folder, "--others", "--exclude-standard"))]
        if not tracked and (folder / ".git").is_dir():
            raise UsageError(
                f"git tracks no file in {short_path(folder)}; `git add` those that are to be built"
            )
        for path in others if tracked else ():
            self._leave_out(path, "files that git does not track; `git add` or ignore them")
        # If a repository around the folder tracks nothing in it, untracked files count too.
        for path in tracked or others or self._walk(folder):
            if _NEVER.intersection(path.relative_to(folder).parts):
                continue
            if path.is_symlink() or path.is_file():
                yield path
            elif (path / ".git").exists():
                yield from self._files(path)
            elif path.is_dir():
                self._leave_out(path, "submodules that are not checked out")

    def _walk(self, folder: Path) -> Iterator[Path]:
        """The files below a folder. A repository in it is yielded as one path."""
        for path in filter(self._is_kept, folder.iterdir()):
            is_plain = path.is_dir() and not path.is_symlink() and not (path / ".git").exists()
            yield from self._walk(path) if is_plain else [path]

    def _keeps(self, path: Path) -> bool:
        if path == self._root:
            return True
        name = path.relative_to(self._root).as_posix()
        is_leftover = any(fnmatchcase(name, glob) for glob in _LEFTOVERS)
        is_ours = path.name in _NEVER or path in self._without
        return self._is_kept(path.parent) and not (
            is_leftover or is_ours or (path / "pyvenv.cfg").is_file()
        )

    def _tracks(self, file: Path) -> bool:
        """Whether a file outside the folder, such as a shared licence, is its repository's."""
        return file.is_file() and bool(_listed(self._root, "--", f":(literal){short_path(file)}"))

    def _leave_out(self, path: Path, why: str) -> None:
        self.left_out[why].append(path.relative_to(self._root).as_posix())


def _listed(folder: Path, *which: str) -> list[Path]:
    names = (Repository(short_path(folder)).ask("ls-files", "-z", *which) or "").split("\0")
    return [folder / name for name in dict.fromkeys(names) if name]
