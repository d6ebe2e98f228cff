"""What a file says that it needs, read in the cheapest way that its index allows."""

import hashlib
import json
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from orchestrator.availability.files import RemoteFile
from orchestrator.errors import UnreachableError
from orchestrator.model.requirements import as_requirement
from orchestrator.network.fetch import Fetcher
from orchestrator.network.urls import local_path

_CACHE_FORMAT = 2
# The email parser would spend most of a grid's time on the licence texts in these headers.
_FIELD = re.compile(
    r"\n(name|requires-dist|requires-python|provides-extra):(.*(?:\n[ \t].*)*)", re.IGNORECASE
)
# Most lines have this form, and belong to extras that nobody asks for: they are never parsed.
_BOUND = r"(?:[<>]=?|[=!]=)\d+(?:\.\d+)*"
_PLAIN = re.compile(
    rf"[a-z\d]+(?:[-_.][a-z\d]+)*(?:{_BOUND}(?:,{_BOUND})*)?"
    r"""(?: ?; extra == (['"])[a-z\d-]+\1)?""",
    re.ASCII,
)

#: The requirement that a line of metadata spells, or None. Many files share their lines.
requirement_in = lru_cache(maxsize=16384)(as_requirement)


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
    head = data.replace(b"\r\n", b"\n").partition(b"\n\n")[0].decode("utf-8-sig", "replace")
    fields = defaultdict(list)
    for name, value in _FIELD.findall("\n" + head):
        fields[name.lower()].append(" ".join(value.split()))
    requires = fields["requires-dist"] or _from_requires_txt(requires_txt)
    return Metadata(
        name=canonicalize_name("".join(fields["name"][:1])),
        requires=requires,
        invalid=next((line for line in requires if not _is_valid(line)), None),
        requires_python="".join(fields["requires-python"][:1]) or None,
        extras=[canonicalize_name(extra) for extra in fields["provides-extra"]],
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
        self._fetcher = fetcher
        self._has_sidecars: dict[str, bool] = {}

    def read(self, file: RemoteFile) -> Metadata:
        """A file's metadata: from the cache, else from beside the file, else from inside it."""
        cache = self._fetcher.cache if file.sha256 and not local_path(file.url) else None
        key = f"metadata {_CACHE_FORMAT} {file.url} {file.sha256}"
        with suppress(ValueError, TypeError):
            if cache and (kept := cache.get(key)):
                return Metadata(**json.loads(kept))
        metadata = self._sidecar(file) or self._from_archive(file)
        if cache:
            cache.set(key, json.dumps(vars(metadata)).encode())
        return metadata

    def _sidecar(self, file: RemoteFile) -> Metadata | None:
        """The metadata in the `.metadata` file beside a file, if there is one.

        Mirrors often serve it without saying so. One that never has is not asked again.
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

    def _from_archive(self, file: RemoteFile) -> Metadata:
        from orchestrator.availability import archives

        if file.is_wheel:
            return parse_metadata(archives.wheel_metadata(file, self._fetcher))
        members = archives.sdist_metadata(file, self._fetcher)
        return parse_metadata(members.get("PKG-INFO", b""), members.get("requires.txt", b""))
