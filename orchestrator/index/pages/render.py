"""Pages as PEP 503 HTML and as PEP 691 JSON."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from html import escape, unescape
from typing import Any
from urllib.parse import unquote

_API = "1.1"
_REVISION = re.compile(rb'nightwheel[:-]revision"(?: content="|:)(\d+)')
_LINK = re.compile(r"""(?i)<a\s(?:[^>]*?\s)?href\s*=\s*["']?([^"'\s>]*)""")
_NAME = re.compile(r"[A-Za-z0-9][\w.+!-]*")
_FILE = re.compile(r".*\.(whl|zip|tgz|tar\.(gz|bz2|xz)|egg|exe|msi)")


@dataclass(frozen=True, kw_only=True, slots=True)
class Link:
    """One file on a page. `yanked` is the reason, which may be empty."""

    filename: str
    url: str
    version: str
    sha256: str | None = None
    metadata_sha256: str | None = None
    requires_python: str | None = None
    size: int | None = None
    uploaded: datetime | None = None
    yanked: str | None = None
    taken_in: str | None = None


@dataclass(frozen=True)
class Page:
    """One page of the index, as HTML and as JSON, and the revision that it shows."""

    revision: int
    html: bytes
    json: bytes


def revision_of(page: bytes) -> int:
    """The revision that a stored page shows; 0 for a page that no catalog gave."""
    match = _REVISION.search(page, 0, 500)
    return int(match[1]) if match else 0


def is_ours(page: bytes) -> bool:
    """Whether Nightwheel wrote a page. Its first 500 bytes tell."""
    return bool(_REVISION.search(page, 0, 500))


def listed_on(page: bytes) -> tuple[set[str], set[str]]:
    """The names of the files, and of the projects, that anybody's HTML or JSON page lists."""
    text = page.decode("utf-8-sig", errors="replace")
    try:
        document = json.loads(text)
        names = [file["filename"] for file in document.get("files", ())]
        names += (project["name"] for project in document.get("projects", ()))
    except (ValueError, LookupError, TypeError, AttributeError):
        paths = (re.split("[#?]", unescape(link))[0] for link in _LINK.findall(text))
        folders = (path.removesuffix("index.html").rstrip("/") for path in paths)
        names = [unquote(folder.rpartition("/")[2]) for folder in folders]
    found = set(filter(_NAME.fullmatch, map(str, names)))
    files = set(filter(_FILE.fullmatch, found))
    return files, found - files


def is_foreign(page: bytes) -> bool:
    """Whether somebody else wrote a page. One that lists nothing may be a damaged one of ours."""
    return not is_ours(page) and any(listed_on(page))


def project_page(project: str, links: Sequence[Link], revision: int) -> Page:
    """The page that lists one project's files."""
    # Version 1.1 promises every size, and not every upstream index gives them.
    api = _API if all(link.size is not None for link in links) else "1.0"
    body = {
        "name": project,
        "versions": list(dict.fromkeys(link.version for link in links)),
        "files": [_json_file(link) for link in links],
    }
    html = _html(f"Links for {project}", map(_anchor, links), api, revision)
    return Page(revision, html, _json(body, api, revision))


def root_page(projects: Sequence[str], revision: int) -> Page:
    """The page that lists an index's projects."""
    anchors = (f'<a href="{escape(name)}/">{escape(name)}</a>' for name in projects)
    body = {"projects": [{"name": name} for name in projects]}
    return Page(revision, _html("Projects", anchors, _API, revision), _json(body, _API, revision))


def _html(title: str, anchors: Iterable[str], api: str, revision: int) -> bytes:
    lines = "".join(f"{anchor}<br>\n" for anchor in anchors)
    return (
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta name="pypi:repository-version" content="{api}">\n'
        f'<meta name="nightwheel:revision" content="{revision}">\n'
        f"<title>{escape(title)}</title>\n</head>\n"
        f"<body>\n<h1>{escape(title)}</h1>\n{lines}</body>\n</html>\n"
    ).encode()


def _json(body: dict[str, Any], api: str, revision: int) -> bytes:
    meta = {"api-version": api, "_nightwheel-revision": revision}
    return json.dumps({"meta": meta, **body}, separators=(",", ":")).encode()


def _anchor(link: Link) -> str:
    metadata = f"sha256={link.metadata_sha256}" if link.metadata_sha256 else None
    attributes = {
        "href": f"{link.url}#sha256={link.sha256}" if link.sha256 else link.url,
        "data-requires-python": link.requires_python,
        # Under its older name pip 23.0 reads it, and then refuses `MarkupSafe` for `markupsafe`.
        "data-core-metadata": metadata,
        "data-size": link.size,
        "data-upload-time": _time(link.uploaded),
        "data-yanked": link.yanked,
        "data-nightwheel-taken-in": link.taken_in,
    }
    text = "".join(f' {k}="{escape(str(v))}"' for k, v in attributes.items() if v is not None)
    return f"<a{text}>{escape(link.filename)}</a>"


def _json_file(link: Link) -> dict[str, Any]:
    fields = {
        "filename": link.filename,
        "url": link.url,
        "hashes": {"sha256": link.sha256} if link.sha256 else {},
        "requires-python": link.requires_python,
        "core-metadata": {"sha256": link.metadata_sha256} if link.metadata_sha256 else None,
        "size": link.size,
        "upload-time": _time(link.uploaded),
        "yanked": False if link.yanked is None else link.yanked or True,
        "_nightwheel-taken-in": link.taken_in,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _time(moment: datetime | None) -> str | None:
    return moment.astimezone(UTC).isoformat().replace("+00:00", "Z") if moment else None
