"""Turn the locations that people type into URLs, and keep track of their passwords."""

import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, urlsplit

from orchestrator.errors import UsageError
from orchestrator.model.credentials import split_credentials, unambiguous, without_credentials
from orchestrator.system import paths

#: The index URLs with passwords that this process has read in recipes.
_urls: dict[str, None] = {}


def as_url(location: str, base: Path = Path()) -> str:
    """An http, https or file URL from one of those or from a path, which is relative to `base`."""
    location = location.strip()
    if "://" not in location and not location.startswith("file:"):
        return (base / Path(unambiguous(location)).expanduser()).resolve().as_uri()
    shown = without_credentials(location)
    try:
        parts, bare = urlsplit(location), urlsplit(shown)
        # A slash in a password gives the two different hosts.
        is_one_server = (parts.hostname, parts.path) == (bare.hostname, bare.path)
        valid = parts.scheme == "file" or (parts.hostname and parts.port != 0 and is_one_server)
    except ValueError:
        valid = False
    if not valid:
        raise UsageError(
            f"'{shown}' is not a valid URL; in a password, percent-encode / # ? [ and ]"
        )
    if parts.scheme not in ("http", "https", "file"):
        hint = "; give a bucket as --store" if parts.scheme == "s3" else ""
        raise UsageError(f"'{shown}' is not an http, https or file URL{hint}")
    if parts.scheme == "file":
        paths.require_reachable(location)
    return location


def local_path(url: str) -> Path | None:
    """The path that a `file:` URL names; None for any other URL."""
    return paths.path_of_url(url) if url.startswith("file:") else None


def with_credentials(url: str, prefix: str, name: str) -> str:
    """A named index's URL, with the login in `<prefix>_<NAME>_USERNAME` and `_PASSWORD` if set."""
    start = re.sub(r"\W", "_", f"{prefix}_{name.upper()}")
    parts = [quote(os.environ.get(f"{start}_{key}", ""), "") for key in ("USERNAME", "PASSWORD")]
    return url.replace("://", f"://{':'.join(parts)}@", 1) if name and any(parts) else url


def remember_passwords(locations: Iterable[str]) -> None:
    """Keep those of `locations` that hold credentials, for as long as the process lives.

    A plan names indexes without their credentials, so whatever reads from one later finds them
    here. They stay in memory, and go only into requests to their own server.
    """
    for location in locations:
        try:
            url = as_url(location)
        except UsageError:
            continue  # Planning reports it, if a job uses it.
        if split_credentials(url)[1]:
            _urls[url] = None


def urls_with_passwords() -> list[str]:
    """The URLs that `remember_passwords` has kept, oldest first."""
    return list(_urls)
