"""Turn the SOURCE that is given to `init` into the keys of a recipe's `[source]`."""

import os
import re
from pathlib import Path
from urllib.parse import parse_qs

from orchestrator.config.load import beside
from orchestrator.config.site import SITE_FILE
from orchestrator.errors import UsageError
from orchestrator.model.credentials import split_credentials, unambiguous
from orchestrator.model.requirements import as_requirement
from orchestrator.plan.init.survey import needs_its_repository
from orchestrator.plan.sources.git import Repository, is_remote
from orchestrator.plan.sources.origins import is_archive


def source_keys(
    source: str, folder: Path, ref: str | None, subdirectory: str | None
) -> dict[str, str]:
    """The keys for a recipe in `folder`. A package that cannot build alone gets its repository."""
    keys = _from_url(source) if is_remote(source) else _from_name(source, folder, bool(ref))
    keys |= {key: value for key, value in (("ref", ref), ("subdirectory", subdirectory)) if value}
    if "path" in keys:
        package = beside(folder / SITE_FILE, f"{keys['path']}/{subdirectory or ''}")
        top = Repository(package).top() if needs_its_repository(package) else None
        if top and top in package.parents:
            keys |= {"path": relative(top, folder), "subdirectory": relative(package, top)}
    return keys


def relative(path: Path, folder: Path) -> str:
    """The path as a file in `folder` would name it."""
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return path.resolve().as_posix()


def _from_url(source: str) -> dict[str, str]:
    """The keys for a git URL, also in pip's form `git+URL@ref#subdirectory=python`."""
    bare, found = split_credentials(source.removeprefix("git+"))
    url, _, fragment = bare.partition("#")
    keys = {"git": url}
    # What looks like a port may begin a password, unless the path clearly ends before the `@`.
    if match := re.fullmatch(r"(\w+://(?:[^/:]*/[^@]+|[^/]*/[^@]+\.git))@(.+)", url):
        keys = {"git": match[1], "ref": match[2]}
    login = f"{found[0].typed}@" if found else ""
    keys["git"] = unambiguous(keys["git"].replace("://", f"://{login}", 1))
    inside = parse_qs(fragment).get("subdirectory")
    return keys | ({"subdirectory": inside[0]} if inside else {})


def _from_name(source: str, folder: Path, wants_git: bool) -> dict[str, str]:
    """The keys for a folder, a file or a package's name."""
    path = Path(source).expanduser()
    if path.is_dir():
        is_bare = (path / "HEAD").is_file() and (path / "objects").is_dir()
        return {"git" if is_bare or wants_git else "path": relative(path, folder)}
    if path.name in ("pyproject.toml", "setup.py") and path.is_file():
        return {"path": relative(path.parent, folder)}
    if is_archive(source):
        if path.is_file():
            return {"sdist": relative(path, folder)}
    elif (requirement := as_requirement(source)) and not requirement.url:
        return {"sdist": source.strip()}
    raise UsageError(f"'{source}' is not a folder, an sdist, a git URL or a package name")
