"""Judge a source distribution: its name, its layout and its PKG-INFO."""

import gzip
import posixpath
import tarfile
import zlib
from typing import IO

from packaging.metadata import parse_email
from packaging.utils import (
    InvalidSdistFilename,
    canonicalize_name,
    canonicalize_version,
    parse_sdist_filename,
)

from orchestrator.errors import RefusedError

_LARGEST_METADATA = 32 << 20


def sdist_metadata(filename: str, content: IO[bytes]) -> bytes:
    """The PKG-INFO of a sound sdist. Raises RefusedError for one that installers cannot use."""
    try:
        project, version = parse_sdist_filename(filename)
        with tarfile.open(fileobj=content, mode="r|gz") as archive:
            names, metadata = _contents(archive)
    except InvalidSdistFilename as error:
        raise RefusedError(str(error)) from None
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise RefusedError(f"it cannot be read as a tar.gz archive: {error}") from None
    if len({name.partition("/")[0] for name in names}) != 1 or metadata is None:
        raise RefusedError("it must hold one folder, with a PKG-INFO of at most 32 MiB")
    if not {name.partition("/")[2] for name in names} & {"pyproject.toml", "setup.py"}:
        raise RefusedError("it holds neither pyproject.toml nor setup.py")
    fields = parse_email(metadata)[0]
    said = fields.get("name", "").strip(), fields.get("version", "").strip()
    if (canonicalize_name(said[0]), canonicalize_version(said[1])) != (
        project,
        canonicalize_version(version),
    ):
        raise RefusedError(f"its PKG-INFO is that of {' '.join(said)}")
    return metadata


def _contents(archive: tarfile.TarFile) -> tuple[set[str], bytes | None]:
    names, metadata = set(), None
    for member in archive:
        name = posixpath.normpath(member.name)
        link = posixpath.join(posixpath.dirname(name) if member.issym() else "", member.linkname)
        reached = posixpath.normpath(link) if member.linkname else name
        top = name.partition("/")[0]
        if member.isdev() or top in ("", "..") or reached.partition("/")[0] != top:
            raise RefusedError(f"its member {member.name!r} leads outside its folder")
        names.add(name)
        if name == f"{top}/PKG-INFO" and member.isfile() and member.size <= _LARGEST_METADATA:
            stream = archive.extractfile(member)
            metadata = stream.read() if stream else None
    return names - {"."}, metadata
