"""Hash, link, write, unpack and remove files, in ways that hold on every system."""

import hashlib
import io
import math
import os
import posixpath
import shutil
import stat
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from orchestrator.system.paths import long_path, name_mistake

#: Zip, and so a wheel, has no date before 1980.
EARLIEST_DATE = 315_619_200


class ForbiddenNameError(tarfile.TarError):
    """A sound archive holds a file whose name this system does not allow."""


def unpack_tar(archive: Path, root: Path, check: Callable[[], None] = lambda: None) -> None:
    """Unpack a tar archive, writing nothing outside `root`.

    `check` is called between members, and may raise to stop. Raises TarError and EOFError.
    """
    root = long_path(root)
    root.mkdir()
    with tarfile.open(archive) as tar:
        # `_inside` is the filter: tarfile's own came only with Python 3.11.4.
        tar.extraction_filter = lambda member, _: member
        tar.extractall(root, _inside(tar, root.resolve(), check))


def _inside(
    tar: tarfile.TarFile, root: Path, check: Callable[[], None]
) -> Iterator[tarfile.TarInfo]:
    owner = root.stat()
    for member in tar:
        check()
        if mistake := name_mistake(member.name):
            raise ForbiddenNameError(f"{member.name!r} cannot be unpacked here: {mistake}")
        # Windows takes a long path as it stands, so there `./` would be a folder.
        member.name = posixpath.normpath(member.name)
        names = (member.name, member.linkname) if member.islnk() else (member.name,)
        if member.isdev() or not all((root / n).resolve().is_relative_to(root) for n in names):
            raise tarfile.TarError(f"{member.name} lies outside the source")
        # git refuses a repository that belongs to another user.
        member.uid, member.gid, member.uname, member.gname = owner.st_uid, owner.st_gid, "", ""
        member.mode = member.mode & 0o755 | (0o700 if member.isdir() else 0o600)
        member.mtime = max(member.mtime, EARLIEST_DATE)
        yield member


def sha256_of(file: Path) -> str:
    """The SHA-256 of a file, in hexadecimal."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class RangedFile(io.RawIOBase):
    """A seekable file of known size, whose bytes come from `read_at(offset, count)`.

    That may return fewer bytes than were asked for. Wrap the file in `io.BufferedReader`.
    """

    def __init__(self, size: int, read_at: Callable[[int, int], bytes]) -> None:
        self._size, self._read_at, self._offset = size, read_at, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = max(offset + (0, self._offset, self._size)[whence], 0)
        return self._offset

    def readinto(self, buffer: Any) -> int:
        count = min(len(buffer), self._size - self._offset)
        data = self._read_at(self._offset, count) if count > 0 else b""
        buffer[: len(data)] = data
        self._offset += len(data)
        return len(data)


def link_or_copy(file: Path, to: Path) -> Path:
    """Give a file a second path, by a hard link where that is possible."""
    to.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(file.resolve(), to)
    except OSError:
        shutil.copyfile(file, to)
    return to


def write_privately(file: Path, *pieces: bytes) -> None:
    """Write a file that only this user can read. No reader ever sees a part of it."""
    partial = file.with_suffix(f".{os.urandom(6).hex()}")
    try:
        with open(partial, "wb", 1 << 16, opener=_open_privately) as stream:
            stream.writelines(pieces)
        partial.replace(file)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def _open_privately(name: str, flags: int) -> int:
    with suppress(FileNotFoundError):
        return os.open(name, flags, 0o600)
    Path(name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    return os.open(name, flags, 0o600)


def remove_tree(root: Path) -> None:
    """Remove a folder as far as possible, with what git, Go and Bazel make read-only."""
    root = long_path(root)
    shutil.rmtree(root, ignore_errors=True)
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in (*folders, *files)):
            # A file may be a hard link into a cache, and only Windows cares for its mode.
            if not path.is_symlink() and (path.is_dir() or os.name == "nt"):
                with suppress(OSError):
                    path.chmod(stat.S_IRWXU)
    shutil.rmtree(root, ignore_errors=True)


def trim_cache(entries: Iterable[Path], days: int, most_bytes: float = math.inf) -> None:
    """Remove the files and folders of a cache that were last touched more than `days` ago.

    Beyond `most_bytes` of files the oldest go too, but never the newest. What cannot be removed
    is passed over, since other processes use and trim the same cache.
    """
    found = {}
    for path in entries:
        with suppress(OSError):
            found[path] = path.stat()
    total, oldest = 0, time.time() - days * 86400
    for place, path in enumerate(sorted(found, key=lambda path: -found[path].st_mtime)):
        total += found[path].st_size
        if found[path].st_mtime < oldest or (place and total > most_bytes):
            with suppress(OSError):
                remove_tree(path) if path.is_dir() else path.unlink()


def make_room(root: Path, name: str) -> Path:
    """Clear the path `name` below `root` for something else, make its parent, and return it.

    Raises ValueError if a link or a file on the way puts it anywhere else.
    """
    place = root / name
    if not place.parent.resolve().is_relative_to(root.resolve()):
        raise ValueError(f"a link leads '{name}' out of the source")
    if any(parent.is_file() for parent in place.parents):
        raise ValueError(f"a file of the source is in the way of '{name}'")
    if place.is_symlink() or place.is_file():
        place.unlink()
    else:
        remove_tree(place)
    place.parent.mkdir(parents=True, exist_ok=True)
    return place
