"""Recognise an `--index` that is no index, so that nobody waits on it."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import get_args

from orchestrator.availability import pages
from orchestrator.availability.indexes import VARIANT, Index
from orchestrator.availability.question import Channel
from orchestrator.errors import UnreachableError, UsageError
from orchestrator.network.fetch import Fetcher
from orchestrator.network.urls import local_path

_CHANNELS = get_args(Channel)
_IN_STORE = re.compile(r"(.*/)(whl|json|status|constraints|files)/(.*)")
_RIGHT = re.compile(rf"(?:{'|'.join(_CHANNELS)}|commit/\w+)/[^/]+/")


def require_index(index: Index, projects: Iterable[str], fetcher: Fetcher, *, alone: bool) -> None:
    """Raise UsageError if an index that has none of the projects asked for is no index at all.

    Some indexes have no front page, so its absence counts only if `alone`: no other had any.
    """
    url = index.url
    # An index that will not answer these further questions has still answered the real ones.
    with suppress(UnreachableError):
        right = _in_store(url, fetcher) or _above_project(url, projects, fetcher)
        if right and right != url:
            raise UsageError(f"{url} is not a package index; use --index '{right}'")
        if (folder := local_path(url)) and any(folder.glob("*.whl")):
            raise UsageError(f"{url} is a folder of wheels, not an index; give it as --find-links")
        is_checked = alone and not right and VARIANT not in url
        if is_checked and all(fetcher.status_of(url + page) == 404 for page in ("", "pip/")):
            raise UsageError(f"there is no package index at {url} (HTTP 404); check the address")


def _in_store(url: str, fetcher: Fetcher) -> str | None:
    """The index that was meant, if the URL lies in a Nightwheel store."""
    inside = _IN_STORE.fullmatch(url)
    places = [(inside[1], inside[2], inside[3])] if inside else []
    for root, tree, rest in (*places, (url.removesuffix("index.html/"), "", "")):
        home = None if VARIANT in root else fetcher.get(f"{root}whl/nightly/cpu/")
        if home and b"nightwheel:revision" in home.data:
            if tree not in ("whl", "json"):
                return f"{root}whl/nightly/{VARIANT}/"
            right = _RIGHT.match(rest)
            return f"{root}{tree}/{right[0] if right else _nearest(rest)}"
    return None


def _nearest(path: str) -> str:
    from difflib import get_close_matches

    first, second, *_ = (*path.split("/"), "")
    [channel] = get_close_matches(first.lower(), _CHANNELS, n=1) or ["nightly"]
    variant = next((w for w in (second, first) if re.match(r"[cx]pu|cu\d|rocm", w)), VARIANT)
    return f"{channel}/{variant}/"


def _above_project(url: str, projects: Iterable[str], fetcher: Fetcher) -> str | None:
    """The index, if the URL is one of its project pages."""
    parent, _, name = url.rstrip("/").rpartition("/")
    if name in projects:
        page = fetcher.get(url, accept=pages.ACCEPT, digest=pages.digest_for(name))
        if page and pages.releases_on(page, name, is_nightly=False):
            return parent + "/"
    return None
