"""Read a project's page, as PEP 503 HTML or PEP 691 JSON."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urljoin, urlsplit

from orchestrator.availability.files import RemoteFile, version_in
from orchestrator.errors import UnreachableError
from orchestrator.network.fetch import Body
from orchestrator.network.urls import split_credentials

ACCEPT = (
    "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, "
    "text/html;q=0.1"
)

_LOGIN = re.compile(r"""type=["']?password""", re.IGNORECASE)
_FILE_LINK = re.compile(r"\.(whl|tar\.\w+|zip)\b")

#: One file, with the keys of PEP 691.
PageEntry = Mapping[str, Any]


def files_on(page: Body, project: str) -> list[RemoteFile]:
    """A project's files on an index's page. Raises UnreachableError for any other page."""
    try:
        is_json = page.data[:64].lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{")
        return files_of(_from_json(page) if is_json else _from_html(page), project, page.url)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise UnreachableError(f"{page.url} is not a page of a package index: {error}") from None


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


def _file(entry: PageEntry, project: str, version: Any, base: str) -> RemoteFile:
    url = entry["url"].partition("#")[0]
    url = url if url.startswith(("https://", "http://")) else urljoin(base, url)
    if url.startswith("file:") and base.startswith("http"):
        raise ValueError("it links to a file on this machine")
    metadata = entry.get("core-metadata", entry.get("dist-info-metadata"))
    yanked = entry.get("yanked")
    return RemoteFile(
        project=project,
        version=version,
        filename=entry["filename"],
        url=split_credentials(url)[0] if "@" in url else url,
        sha256=(entry.get("hashes") or {}).get("sha256"),
        requires_python=entry.get("requires-python") or None,
        yanked=yanked if isinstance(yanked, str) and yanked else "" if yanked else None,
        has_metadata=bool(metadata),
        metadata_sha256=metadata.get("sha256") if isinstance(metadata, dict) else None,
        size=entry.get("size"),
        upload_time=entry.get("upload-time"),
    )


def _from_json(page: Body) -> Iterable[PageEntry]:
    document = json.loads(page.data)
    version = str(document.get("meta", {}).get("api-version", "1.0"))
    if not version.startswith("1."):
        raise ValueError(f"it has version {version} of the API")
    return list(document["files"])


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
