"""Hash a file, tell its encoding, and unpack an archive safely."""

import codecs
import hashlib
import posixpath
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

from orchestrator.system.paths import long_path, name_mistake

#: Zip, and so a wheel, has no date before 1980.
_EARLIEST = 315_619_200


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
        member.mtime = max(member.mtime, _EARLIEST)
        yield member


def sha256_of(file: Path) -> str:
    """The SHA-256 of a file, in hexadecimal."""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def encoding_of(start: bytes) -> str:
    """The codec of a text file: UTF-8, or the UTF-16 that PowerShell saves.

    Either drops the byte order mark.
    """
    wide = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return "utf-16" if wide else "utf-8-sig"
