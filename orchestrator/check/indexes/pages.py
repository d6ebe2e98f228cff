"""Read a project's page, as PEP 503 HTML or PEP 691 JSON."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

import msgspec
from packaging.version import Version

from orchestrator.check.indexes.releases import (
    Release,
    RemoteFile,
    as_version,
    version_in,
    version_text_in,
)
from orchestrator.errors import UnreachableError
from orchestrator.model.credentials import without_credentials
from orchestrator.network.fetch import Body, Reducer

ACCEPT = (
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, "
    "text/html;q=0.1"
)

_LOGIN = re.compile(r"""type=["']?password""", re.IGNORECASE)
_FILE_LINK = re.compile(r"\.(whl|tar\.\w+|zip)\b")
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)

#: One file, with the keys of PEP 691.
PageEntry = Mapping[str, Any]
_Unparsed = bytes | msgspec.Raw


class _Page(msgspec.Struct):
    """A JSON page whose entries stay unparsed: of its many thousands, few are looked at."""

    files: list[msgspec.Raw]
    meta: dict[str, Any] = {}


class _Named(msgspec.Struct):
    filename: str


_read_name = msgspec.json.Decoder(_Named).decode


def reducer_for(project: str) -> Reducer:
    """What reduces a page to a project's files by version, for the cache.

    A first line gives the size of each version's entries. They follow, each after a comma. The
    reducer raises UnreachableError for a page of no index.
    """

    def reduce(page: Body) -> bytes:
        try:
            is_json = page.data[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
            entries = _from_json(page) if is_json else map(msgspec.json.encode, _from_html(page))
            found = _by_version(entries, project)
        except _MALFORMED as error:
            raise _not_a_page(page.url, error) from None
        sizes = {text: len(own) + sum(map(len, own)) for text, own in found.items()}
        return b",".join(chain([msgspec.json.encode(sizes) + b"\n"], *found.values()))

    return Reducer(f"page 4 {project}", reduce)


def releases_on(reduced: Body, project: str, *, is_nightly: bool) -> list[Release]:
    """The releases on a page that `reducer_for` has reduced."""

    def files(packs: list[slice]) -> list[RemoteFile]:
        try:
            entries = msgspec.json.decode(b"[%b]" % b",".join(reduced.data[p] for p in packs))
            return files_of(entries, project, reduced.url)
        except _MALFORMED as error:
            raise _not_a_page(reduced.url, error) from None

    found, at = defaultdict(list), reduced.data.index(b"\n") + 1
    for text, size in msgspec.json.decode(reduced.data[:at]).items():
        found[as_version(text)].append(slice(at + 1, at + size))
        at += size
    return [Release(v, partial(files, p), is_nightly=is_nightly) for v, p in found.items() if v]


def files_in(folder: Path, project: str) -> list[RemoteFile]:
    """A project's files in a folder on this machine."""
    names = sorted(path.name for path in folder.iterdir() if version_in(path.name, project))
    return files_of((entry_for((folder / name).as_uri()) for name in names), project)


def files_of(entries: Iterable[PageEntry], project: str, base: str = "") -> list[RemoteFile]:
    """A project's files among a page's entries, whose URLs may be relative to `base`."""
    found = ((entry, version_in(entry["filename"], project)) for entry in entries)
    return [_file(entry, project, version, base) for entry, version in found if version]


def entry_for(url: str) -> dict[str, Any]:
    """The entry that a page would have for the file at a URL."""
    parts = urlsplit(url)
    filename = unquote(parts.path.rpartition("/")[2])
    return {"filename": filename, "url": url, "hashes": dict(parse_qsl(parts.fragment))}


def _not_a_page(url: str, error: Exception) -> UnreachableError:
    return UnreachableError(f"{url} is not a page of a package index: {error}")


def _by_version(entries: Iterable[_Unparsed], project: str) -> dict[str, list[_Unparsed]]:
    found: dict[str, list[_Unparsed]] = defaultdict(list)
    same: list[_Unparsed] = []
    start = "/"
    for entry in entries:
        name = _read_name(entry).filename
        # The wheels of a version follow each other, and there may be a hundred. Their names are
        # checked when they are unpacked.
        if name.startswith(start) and name[-4:] == ".whl":
            same.append(entry)
        elif text := version_text_in(name, project):
            (same := found[text]).append(entry)
            start = f"{name.partition('-')[0]}-{text}-" if name[-4:] == ".whl" else "/"
    return found


def _file(entry: PageEntry, project: str, version: Version, base: str) -> RemoteFile:
    url = entry["url"].partition("#")[0]
    if not url.startswith(("https://", "http://")):
        url = urljoin(base, url)
    if url.startswith("file:") and base.startswith("http"):
        raise ValueError("it links to a file on this machine")
    metadata = entry.get("core-metadata", entry.get("dist-info-metadata"))
    yanked, size = entry.get("yanked"), entry.get("size")
    return RemoteFile(
        project=project,
        version=version,
        filename=entry["filename"],
        url=without_credentials(url) if "@" in url else url,
        sha256=(entry.get("hashes") or {}).get("sha256"),
        requires_python=entry.get("requires-python") or None,
        yanked=yanked if isinstance(yanked, str) and yanked else "" if yanked else None,
        has_metadata=bool(metadata),
        metadata_sha256=metadata.get("sha256") if isinstance(metadata, dict) else None,
        size=size if isinstance(size, int) else None,
        upload_time=entry.get("upload-time"),
    )


def _from_json(page: Body) -> Iterable[_Unparsed]:
    document = msgspec.json.decode(page.data.removeprefix(codecs.BOM_UTF8), type=_Page)
    version = str(document.meta.get("api-version", "1.0"))
    if not version.startswith("1."):
        raise ValueError(f"it has version {version} of the API")
    return document.files


def _from_html(page: Body) -> Iterator[PageEntry]:
    from pypi_simple import UnsupportedRepoVersionError, parse_links_stream

    text = page.data.decode(errors="replace")
    if text.strip() and "<" not in text:
        raise ValueError("it is neither HTML nor JSON")
    if _LOGIN.search(text) or ("<form" in text and not _FILE_LINK.search(text)):
        raise ValueError("it is a login form")
    try:
        links = list(parse_links_stream([text], base_url=page.url))
    except UnsupportedRepoVersionError as error:
        raise ValueError(error) from None
    for link in links:
        data = {key.removeprefix("data-"): str(value) for key, value in link.attrs.items()}
        metadata = data.get("core-metadata", data.get("dist-info-metadata", "false"))
        yield entry_for(link.url) | {
            "requires-python": data.get("requires-python"),
            "yanked": data.get("yanked") or "yanked" in data,
            "core-metadata": dict(parse_qsl(metadata)) or metadata != "false",
            "upload-time": data.get("upload-time"),
            "size": int(data["size"]) if data.get("size", "").isdecimal() else None,
        }
