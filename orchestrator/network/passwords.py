"""The index URLs with passwords that this process has read in recipes.

A plan names indexes without their credentials, so whatever reads from one later finds them here.
They stay in memory, and go only into requests to their own server.
"""

from collections.abc import Iterable

from orchestrator.errors import UsageError
from orchestrator.model.credentials import split_credentials
from orchestrator.network.urls import as_url

_urls: dict[str, None] = {}


def remember_passwords(locations: Iterable[str]) -> None:
    """Keep those of `locations` that hold credentials, for as long as the process lives."""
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
