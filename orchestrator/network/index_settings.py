"""The user's pip and uv settings: which indexes, and how to reach them."""

import configparser
import os
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from orchestrator.errors import UsageError

_WINDOWS = os.name == "nt"


@dataclass(frozen=True, kw_only=True, repr=False)
class IndexSettings:
    """The indexes that the user's installer asks, and how it connects to them.

    URLs may hold passwords. With `from_uv` the first index that has a project answers for it.
    """

    index: str | None = None
    extra_indexes: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    from_uv: bool = False
    cert: str | None = None
    client_cert: str | None = None
    proxy: str | None = None
    trusted_hosts: tuple[str, ...] = ()
    timeout: float = 15
    retries: int = 3

    @property
    def main_index(self) -> str:
        """The index that the user has set, or else the public one."""
        return self.index or _public_index()


def _public_index() -> str:
    """pypi-simple's constant, kept in the cache: the import would double the start of `check`."""
    from importlib.metadata import version

    from orchestrator.network.cache import DiskCache

    cache, key = DiskCache(), f"the default index of pypi-simple {version('pypi-simple')}"
    url = (cache.get(key) or b"").decode(errors="replace")
    if url.startswith("https://"):
        return url
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    cache.set(key, PYPI_SIMPLE_ENDPOINT.encode())
    return PYPI_SIMPLE_ENDPOINT


def default_index() -> str:
    """The index that the user's pip or uv uses. It may hold a password."""
    return load_settings().main_index


def load_settings() -> IndexSettings:
    """Read the user's settings: variables before files, and at each level pip before uv."""
    variables = _normalised({k[4:]: v for k, v in os.environ.items() if k.startswith("PIP_")})
    settings = _from_pip(_pip_files() | variables)
    if "index-url" in variables or settings.no_index:
        return settings
    index, extra = _uv_variables()
    if not index and not settings.index:
        index, more = _uv_files()
        extra += more
    if not index and not extra:
        return settings
    return replace(
        settings, index=index or settings.index, extra_indexes=extra, find_links=(), from_uv=True
    )


def _from_pip(pip: dict[str, str]) -> IndexSettings:
    bundles = map(os.environ.get, ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"))
    try:
        timeout, retries = float(pip.get("timeout", 15)), int(pip.get("retries", 3))
    except ValueError as error:
        raise UsageError(f"pip's timeout and retries must be numbers: {error}") from None
    return IndexSettings(
        index=pip.get("index-url"),
        extra_indexes=tuple(pip.get("extra-index-url", "").split()),
        find_links=tuple(pip.get("find-links", "").split()),
        no_index=pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
        cert=pip.get("cert") or next(filter(None, bundles), None),
        client_cert=pip.get("client-cert"),
        proxy=pip.get("proxy"),
        trusted_hosts=tuple(pip.get("trusted-host", "").split()),
        timeout=timeout if timeout > 0 else 15,
        retries=retries,
    )


def _normalised(options: dict[str, str]) -> dict[str, str]:
    return {
        name.lower().replace("_", "-").removeprefix("--").removeprefix("default-"): value.strip()
        for name, value in options.items()
        if value.strip()
    }


def _pip_files() -> dict[str, str]:
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _pip_paths():
        parser = configparser.RawConfigParser(strict=False)
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeError):
            # The parser's message quotes the line, which may hold a password.
            raise UsageError(f"{path} is not a valid pip configuration file") from None
        for name in filter(parser.has_section, sections):
            sections[name] |= _normalised(dict(parser.items(name)))
    return sections["global"] | sections["install"]


def _pip_paths() -> Iterator[Path]:
    """In pip's order: a later file overrides an earlier one."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return
    name = "pip.ini" if _WINDOWS else "pip.conf"
    yield from (folder / "pip" / name for folder in _system_folders())
    yield Path("/etc/pip.conf")
    if not (named and Path(named).exists()):
        yield Path.home() / ("pip" if _WINDOWS else ".pip") / name
        yield _user_folder() / "pip" / name
        yield Path.home() / "Library/Application Support/pip" / name
    yield Path(os.environ.get("VIRTUAL_ENV") or sys.prefix) / name
    if named:
        yield Path(named)


def _system_folders() -> list[Path]:
    if _WINDOWS:
        return [Path(os.environ.get("PROGRAMDATA", "C:/ProgramData"))]
    listed = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)
    return [*map(Path, listed), Path("/Library/Application Support")]


def _user_folder() -> Path:
    named = os.environ.get("APPDATA" if _WINDOWS else "XDG_CONFIG_HOME")
    return Path(named) if named else Path.home() / ".config"


def _uv_variables() -> tuple[str | None, tuple[str, ...]]:
    def listed(*names: str) -> list[str]:
        words = " ".join(os.environ.get(name, "") for name in names).split()
        named = (w.split("=", 1) if "=" in w.partition("/")[0] else ("", w) for w in words)
        return [_with_uv_credentials(name, url) for name, url in named]

    main = listed("UV_DEFAULT_INDEX", "UV_INDEX_URL")
    return next(iter(main), None), tuple(listed("UV_INDEX", "UV_EXTRA_INDEX_URL"))


def _uv_files() -> tuple[str | None, tuple[str, ...]]:
    main: list[str] = []
    extra: list[str] = []
    for table in _uv_tables():
        for entry in table.get("index", ()):
            url = _with_uv_credentials(entry.get("name", ""), entry.get("url", ""))
            if url and not entry.get("explicit"):
                (main if entry.get("default") else extra).append(url)
        for part in (table.get("pip", {}), table):
            main += filter(None, [part.get("index-url")])
            extra += part.get("extra-index-url", ())
    return next(iter(main), None), tuple(extra)


def _uv_tables() -> list[dict[str, Any]]:
    """The nearest project's, the user's and the system's: an earlier one overrides a later."""
    if named := os.environ.get("UV_CONFIG_FILE"):
        return [_toml(Path(named))]
    if os.environ.get("UV_NO_CONFIG"):
        return []
    projects = (
        _toml(folder / "uv.toml") or _toml(folder / "pyproject.toml").get("tool", {}).get("uv")
        for folder in (Path.cwd(), *Path.cwd().parents)
    )
    shared = [_user_folder(), *_system_folders(), Path("/etc")]
    return [next(filter(None, projects), {}), *(_toml(f / "uv" / "uv.toml") for f in shared)]


def _toml(path: Path) -> dict[str, Any]:
    """Like uv, pass over a file that cannot be read: it may be some other project's."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        return {}


def _with_uv_credentials(name: str, url: str) -> str:
    prefix = "UV_INDEX_" + "".join(c if c.isalnum() else "_" for c in name.upper())
    parts = [quote(os.environ.get(f"{prefix}_{key}", ""), "") for key in ("USERNAME", "PASSWORD")]
    return url.replace("://", f"://{':'.join(parts)}@", 1) if name and any(parts) else url
