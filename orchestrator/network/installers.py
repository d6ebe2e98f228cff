"""The user's package-index settings as variables, which pip and uv read in a container too."""

from collections.abc import Mapping
from pathlib import Path

from orchestrator.network.index_settings import load_settings
from orchestrator.network.urls import local_path
from orchestrator.system import environment

_OWN_TO_UV = ("UV_INDEX", "UV_INDEX_URL", "UV_DEFAULT_INDEX")


def user_variables() -> dict[str, str]:
    """The allow-list of this process's variables, completed from pip's and uv's files."""
    settings = load_settings()
    from_files = {
        "PIP_INDEX_URL": settings.index,
        "PIP_EXTRA_INDEX_URL": " ".join(settings.extra_indexes),
        "PIP_FIND_LINKS": " ".join(settings.find_links),
        "PIP_NO_INDEX": "1" * settings.no_index,
        "PIP_TRUSTED_HOST": " ".join(settings.trusted_hosts),
        "PIP_CERT": settings.cert,
        # pip then passes over an index that wants a password; asking would end in an EOFError.
        "PIP_NO_INPUT": "1",
        "HTTPS_PROXY": settings.proxy,
        "UV_INDEX_STRATEGY": "first-index" * settings.from_uv,
    }
    return with_uv({name: v for name, v in from_files.items() if v} | environment.allowed())


def with_uv(variables: Mapping[str, str]) -> dict[str, str]:
    """Add pip's settings in uv's spelling, where uv has none of its own."""

    def reachable(name: str) -> list[str]:
        # pip passes over a folder that does not exist, and uv fails.
        return [word for word in variables.get(name, "").split() if _exists(word)]

    carried = {
        "UV_FIND_LINKS": ",".join(reachable("PIP_FIND_LINKS")),
        "UV_INSECURE_HOST": variables.get("PIP_TRUSTED_HOST"),
        "SSL_CERT_FILE": variables.get("PIP_CERT"),
    }
    if not any(variables.get(name) for name in _OWN_TO_UV):
        extra = " ".join(reachable("PIP_EXTRA_INDEX_URL"))
        carried["UV_DEFAULT_INDEX"] = variables.get("PIP_INDEX_URL")
        carried["UV_EXTRA_INDEX_URL"] = extra
        # pip takes the best version of all indexes, and uv the first index that has any.
        carried["UV_INDEX_STRATEGY"] = extra and "unsafe-best-match"
    return {name: value for name, value in carried.items() if value} | dict(variables)


def without_local_paths(variables: Mapping[str, str]) -> dict[str, str]:
    """The proxy and index settings that mean the same in a container."""
    listed = ("PIP_*INDEX_URL", "PIP_FIND_LINKS", "UV_INDEX", "UV_*INDEX_URL", "UV_DEFAULT_INDEX")
    plain = ("PIP_NO_INDEX", "PIP_TRUSTED_HOST", "PIP_*TIMEOUT", "UV_HTTP_TIMEOUT", "UV_INDEX_*")
    flags = ("PIP_NO_INPUT", "UV_INSECURE_HOST")
    kept = environment.matching((*environment.PROXY, *plain, *flags), variables)
    for name, value in environment.matching(listed, variables).items():
        kept[name] = " ".join(
            word for word in value.split() if "://" in word.replace("file://", "")
        )
    return with_uv({name: value for name, value in kept.items() if value})


def _exists(location: str) -> bool:
    if path := local_path(location):
        return path.exists()
    return "://" in location or Path(location).exists()
