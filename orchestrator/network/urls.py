"""Locations as people type them, and keeping their passwords out of sight."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

from orchestrator.errors import UsageError
from orchestrator.system import paths

# Wider than a URL's user part, to cover a password with a slash that nobody escaped.
_SECRET = re.compile(r"(?<=://)(?!git@)(?:[^/\s]*:(?!\d+/)\S*|[^/\s]*)@")


def masked(text: str) -> str:
    """`text` without the user and password of any URL in it, well formed or not."""
    return _SECRET.sub("", text)


def as_url(location: str, base: Path = Path()) -> str:
    """An http, https or file URL from one of those or from a path, which is relative to `base`."""
    location = location.strip()
    if "://" not in location and not location.startswith("file:"):
        if re.match(r"[^/\\]+:[^/\\]+@", location):
            raise UsageError("a URL with a password must begin with https:// or http://")
        return (base / Path(location).expanduser()).resolve().as_uri()
    try:
        parts = urlsplit(location)
        valid = parts.scheme == "file" or (parts.hostname and parts.port != 0)
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(
            f"'{masked(location)}' is not a valid URL; in a password, percent-encode / # ? [ and ]"
        )
    if parts.scheme not in ("http", "https", "file"):
        hint = "; give a bucket as --store" if parts.scheme == "s3" else ""
        raise UsageError(f"'{masked(location)}' is not an http, https or file URL{hint}")
    if parts.scheme == "file":
        paths.require_reachable(location)
    return location


def split_credentials(url: str) -> tuple[str, tuple[str, str] | None]:
    """`url` without its user and password, and those two, decoded, if it has them."""
    parts = urlsplit(url)
    info, at, host = parts.netloc.rpartition("@")
    if not at or (info == "git" and parts.scheme.endswith("ssh")):
        return url, None
    user, _, password = info.partition(":")
    return url.replace(parts.netloc, host, 1), (unquote(user), unquote(password))


def local_path(url: str) -> Path | None:
    """The path that a `file:` URL names; None for any other URL."""
    return paths.path_of_url(url) if url.startswith("file:") else None


def with_credentials(url: str, prefix: str, name: str) -> str:
    """A named index's URL, with the login in `<prefix>_<NAME>_USERNAME` and `_PASSWORD` if set."""
    start = re.sub(r"\W", "_", f"{prefix}_{name.upper()}")
    parts = [quote(os.environ.get(f"{start}_{key}", ""), "") for key in ("USERNAME", "PASSWORD")]
    return url.replace("://", f"://{':'.join(parts)}@", 1) if name and any(parts) else url
