"""The content type and cache header of a key."""

from pathlib import PurePosixPath

from orchestrator.store import layout

_HTML = "text/html; charset=utf-8"
_TEXT = "text/plain; charset=utf-8"
_BY_SUFFIX = {
    ".html": _HTML,
    ".json": "application/json",
    ".txt": _TEXT,
    ".md": _TEXT,
    ".log": _TEXT,
    ".metadata": _TEXT,
    ".css": "text/css; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".svg": "image/svg+xml",
    ".xml": "application/xml",
    ".atom": "application/atom+xml",
}


def content_type(key: str) -> str:
    if key.startswith(layout.JSON):
        # pip and uv refuse a page that is plain application/json.
        return "application/vnd.pypi.simple.v1+json"
    if key.endswith("/"):
        return _HTML
    return _BY_SUFFIX.get(PurePosixPath(key).suffix, "application/octet-stream")


def index_name(address: str) -> str:
    """The file that answers for an address that ends in a slash."""
    return "index.json" if address.startswith(layout.JSON) else "index.html"


def cache_control(key: str) -> str:
    if key.startswith(layout.FILES):
        return "public, max-age=31536000, immutable"
    # A cached page of a need beside a fresh page of its dependent would not install.
    return "no-cache" if key.startswith(layout.PUBLIC) else "no-store"
