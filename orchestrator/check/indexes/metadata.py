"""Read the metadata of a file on an index, without running anything.

The cheapest source is used: the cache, a `.metadata` file, range requests, or a download.
"""

import hashlib
import io
import json
import lzma
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, TypeVar
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from orchestrator.check.indexes.releases import RemoteFile
from orchestrator.errors import UnreachableError
from orchestrator.model.requirements import as_requirement
from orchestrator.network.fetch import BadFileError, Body, Fetcher
from orchestrator.network.urls import local_path
from orchestrator.system.files import RangedFile
from orchestrator.system.threads import Workers

M = TypeVar("M", bound="Metadata | None")

_CACHE_FORMAT = 2
_FIELD = re.compile(r"(?im)^(name|requires-dist|requires-python|provides-extra):(.*(?:\n[ \t].*)*)")
#: A line that is no header, nor continues one, begins the description.
_NO_HEADER = re.compile(r"\n(?![!-9;-~]*:|[ \t]|From )")
# Most lines have this form, and belong to extras that nobody asks for: they are never parsed.
_BOUND = r"(?:[<>]=?|[=!]=)\d+(?:\.\d+)*"
_PLAIN = re.compile(
    rf"[a-z\d]+(?:[-_.][a-z\d]+)*(?:{_BOUND}(?:,{_BOUND})*)?"
    r"""(?: ?; extra == (['"])[a-z\d-]+\1)?""",
    re.ASCII,
)

#: The requirement that a line of metadata spells, or None. Many files share their lines.
requirement_in = lru_cache(maxsize=16384)(as_requirement)

_PIECE = 1 << 16
_LARGEST_METADATA = 16 << 20
_LARGEST_SDIST = 64 << 20
_SDIST_MEMBER = re.compile(r"(?:\./)?[^/]+/(?:(PKG-INFO)|(?:\w+/)?[^/]+\.egg-info/(requires\.txt))")
_DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, NotImplementedError, RuntimeError, ValueError),
)


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """The fields of a file's core metadata that resolving needs."""

    name: str
    requires: list[str]
    requires_python: str | None
    extras: list[str]
    #: The first of `requires` that is no valid requirement.
    invalid: str | None = None


def parse_metadata(data: bytes, requires_txt: bytes = b"") -> Metadata:
    """Read METADATA or PKG-INFO. An old sdist has its dependencies in `requires_txt`."""
    # The description, which follows the headers, is most of the file. `email` is five times slower.
    head = data.replace(b"\r\n", b"\n").partition(b"\n\n")[0].decode("utf-8-sig", "replace")
    fields = defaultdict(list)
    for name, value in _FIELD.findall(_NO_HEADER.split(head, maxsplit=1)[0]):
        fields[name.lower()].append(" ".join(value.split()))
    requires = fields["requires-dist"] or _from_requires_txt(requires_txt)
    # Of a repeated field the first counts, as in pip.
    return Metadata(
        name=canonicalize_name("".join(fields["name"][:1])),
        requires=requires,
        invalid=next((line for line in requires if not _is_valid(line)), None),
        requires_python="".join(fields["requires-python"][:1]) or None,
        extras=list(map(canonicalize_name, fields["provides-extra"])),
    )


def _is_valid(line: str) -> bool:
    return bool(_PLAIN.fullmatch(line) or requirement_in(line))


def _from_requires_txt(data: bytes) -> list[str]:
    if not data:
        return []
    from importlib.metadata import Distribution

    class EggInfo(Distribution):
        def read_text(self, filename: str) -> str:
            return data.decode(errors="replace") if filename == "requires.txt" else "Name: any"

        locate_file = NotImplemented

    return EggInfo().requires or []


class MetadataReader:
    """Reads the metadata of files on an index.

    A file with a hash never changes, so what it says is kept on disk for good.
    """

    def __init__(self, fetcher: Fetcher) -> None:
        self._fetcher, self._workers = fetcher, Workers(0)
        self._has_sidecars: dict[str, bool] = {}

    def read(self, file: RemoteFile) -> Metadata:
        """A file's metadata: from the cache, else from beside the file, else from inside it.

        Most wheels of a release have the same, and where the index gives its hash they share it.
        """
        name = f"{file.project} {file.metadata_sha256}"
        shared = file.metadata_sha256 and self._once(name, file, self._sidecar)
        return shared or self._once(f"{file.url} {file.sha256}", file, self._own)

    def _once(self, name: str, file: RemoteFile, read: Callable[[RemoteFile], M]) -> Metadata | M:
        def kept_or_read() -> Metadata | M:
            cache = self._fetcher.cache if file.sha256 and not local_path(file.url) else None
            with suppress(ValueError, TypeError):
                if cache and (kept := cache.get(key)):
                    return Metadata(**json.loads(kept))
            if (metadata := read(file)) and cache:
                cache.set(key, json.dumps(vars(metadata)).encode())
            return metadata

        key = f"metadata {_CACHE_FORMAT} {name}"
        return self._workers.once(key, kept_or_read)

    def _sidecar(self, file: RemoteFile) -> Metadata | None:
        """The metadata in the `.metadata` file beside a file, if there is one.

        Mirrors often serve such files without listing them, so each server is tried once.
        """
        server = urlsplit(file.url).netloc
        worth_a_try = file.is_wheel and server and self._has_sidecars.get(server, True)
        if not (file.has_metadata or worth_a_try):
            return None
        url = urlsplit(file.url)
        with suppress(*() if file.has_metadata else (UnreachableError,)):
            beside = url._replace(path=url.path + ".metadata").geturl()
            body = self._fetcher.get(beside, cached=not file.sha256)
            if body and file.metadata_sha256 in (None, hashlib.sha256(body.data).hexdigest()):
                metadata = parse_metadata(body.data)
                if metadata.name == file.project:
                    self._has_sidecars[server] = True
                    return metadata
        self._has_sidecars.setdefault(server, False)
        return None

    def _own(self, file: RemoteFile) -> Metadata:
        if metadata := self._sidecar(file):
            return metadata
        if file.is_wheel:
            return parse_metadata(wheel_metadata(file, self._fetcher))
        members = sdist_metadata(file, self._fetcher)
        return parse_metadata(members.get("PKG-INFO", b""), members.get("requires.txt", b""))


def wheel_metadata(file: RemoteFile, fetcher: Fetcher) -> bytes:
    """A wheel's METADATA. Raises BadFileError if it is damaged or has none."""
    with _opened(file, fetcher) as stream, zipfile.ZipFile(stream) as wheel:
        for name in wheel.namelist():
            folder = re.fullmatch(r"([^/]+?)-\d[^/]*\.dist-info/METADATA", name)
            if folder and canonicalize_name(folder[1]) == file.project:
                with wheel.open(name) as member:
                    return member.read(_LARGEST_METADATA)
    raise BadFileError(f"{file.url} has no METADATA for {file.project}")


def sdist_metadata(file: RemoteFile, fetcher: Fetcher) -> dict[str, bytes]:
    """An sdist's PKG-INFO and, from older setuptools, its requires.txt, by name."""
    if (file.size or 0) > _LARGEST_SDIST:
        raise BadFileError(f"{file.url} is larger than {_LARGEST_SDIST >> 20} MiB")
    with _opened(file, fetcher) as stream:
        if file.filename.endswith(".zip"):
            with zipfile.ZipFile(stream) as zipped:
                names = filter(None, map(_SDIST_MEMBER.fullmatch, zipped.namelist()))
                return {m[1] or m[2]: zipped.open(m[0]).read(_LARGEST_METADATA) for m in names}
        with tarfile.open(fileobj=stream, mode="r|*") as tar:
            return dict(_tar_members(tar))


def _tar_members(tar: tarfile.TarFile) -> Iterator[tuple[str, bytes]]:
    for member in tar:
        match = _SDIST_MEMBER.fullmatch(member.name) if member.isfile() else None
        if match and (content := tar.extractfile(member)):
            yield match[1] or match[2], content.read(_LARGEST_METADATA)
        if member.offset_data + member.size > 8 * _LARGEST_SDIST:
            return


@contextmanager
def _opened(file: RemoteFile, fetcher: Fetcher) -> Iterator[IO[bytes]]:
    """Open a file of an index: in place, by range requests, or as a last resort downloaded."""
    path = local_path(file.url)
    tail = _tail(file, fetcher) if file.is_wheel and not path else None
    try:
        if tail:
            yield _by_ranges(file.url, tail, fetcher)
        elif path and path.is_file():
            with path.open("rb") as stream:
                yield stream
        else:
            with tempfile.TemporaryDirectory(prefix="nightwheel-") as folder:
                fetcher.save(file.url, copy := Path(folder, "file"))
                with copy.open("rb") as stream:
                    yield stream
    except _DAMAGE as error:
        raise BadFileError(f"{file.url} is damaged: {error}") from None


def _tail(file: RemoteFile, fetcher: Fetcher) -> Body | None:
    """The last piece of a file; None if the server gives no ranges.

    Some servers take only ranges that count from the start, so the size must be known.
    """
    if not file.size and (tail := fetcher.get_range(file.url, f"-{_PIECE}")):
        return tail
    start = max((file.size or 0) - _PIECE, 0)
    return fetcher.get_range(file.url, f"{start}-{(file.size or _PIECE) - 1}")


def _by_ranges(url: str, tail: Body, fetcher: Fetcher) -> IO[bytes]:
    """A remote file that is read by range requests, of which `tail` is the first."""
    pieces = [tail]

    def held(offset: int) -> Body | None:
        return next((p for p in pieces if 0 <= offset - p.start < len(p.data)), None)

    def read_at(offset: int, count: int) -> bytes:
        if not held(offset):
            end = min(offset + count + _PIECE, tail.total)
            pieces.extend(filter(None, [fetcher.get_range(url, f"{offset}-{end - 1}")]))
        if not (piece := held(offset)):
            raise BadFileError(f"{url} stopped answering range requests")
        return piece.data[offset - piece.start :][:count]

    return io.BufferedReader(RangedFile(tail.total, read_at))
