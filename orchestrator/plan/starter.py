"""A first recipe for a folder, a git URL or a package name."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import parse_qs

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from orchestrator.config.checks import recipe_mistakes
from orchestrator.config.layers import Recipe
from orchestrator.config.load import RECIPE_NAME, beside
from orchestrator.config.recipe import Defaults, RecipeFile, SourceTable
from orchestrator.config.site import SITE_FILE
from orchestrator.errors import ConfigError, NightwheelError, UsageError
from orchestrator.model.settings import BuildSettings, Kind
from orchestrator.plan import guess, sources
from orchestrator.plan.git import Repository, is_remote, public_url
from orchestrator.plan.project import has_build_files, read_static
from orchestrator.plan.source_reader import identify
from orchestrator.plan.sources import Checkout
from orchestrator.text.logs import log

_TEMPLATE = """\
[source]
{source}
# Without this table: each Python that is installed, on this machine's platform.
# [matrix]
# python = ["3.12", "3.13", "3.14", "3.14t"]
# platform = ["manylinux_x86_64", "macosx_arm64", "win_amd64"]

[build]
kind = "{kind}"  # "native", "abi3" or "pure"
# builder = "cibuildwheel"  # for wheels that also run on older systems than this one

# Each wheel is installed and imported. For more:
# [test]
# requires = ["pytest"]
# command = "python -m pytest {{source}}/tests"
"""


@dataclass(frozen=True)
class Starter:
    """A recipe that `init` wrote: its file, and the project and kind of wheel that it found."""

    path: Path
    project: str
    kind: Kind


def write_recipe(
    source: str, folder: Path, *, name: str | None, ref: str | None, subdirectory: str | None
) -> Starter:
    """Look at a source, and write a first recipe for it into `folder`."""
    if name is not None:
        _check_name(name)
    extra = {key: value for key, value in (("ref", ref), ("subdirectory", subdirectory)) if value}
    keys = _with_repository(_source_keys(source, folder, wants_git=bool(ref)) | extra, folder)
    file = RecipeFile(source=SourceTable.model_validate(keys))
    recipe = Recipe(name=name or "new", path=folder / "new.toml", file=file, defaults=Defaults())
    if mistakes := list(recipe_mistakes(recipe, {})):
        raise ConfigError(mistakes)
    with sources.scratch_folder() as scratch:
        checkout = sources.fetch(recipe.source, recipe.path, scratch / "source")
        _require_project(checkout)
        kind = _published_kind(recipe.source, checkout) or guess.kind_of_source(checkout.package)
        project = _project_name(recipe, checkout, scratch) or Path(source).resolve().stem
    if "git" in keys:
        keys["git"] = public_url(keys["git"])
    path = folder / f"{name or canonicalize_name(project)}.toml"
    _write(path, _TEMPLATE.format(source=tomlkit.dumps(keys), kind=kind))
    return Starter(path, project, kind)


def _source_keys(source: str, folder: Path, wants_git: bool) -> dict[str, str]:
    path = Path(source).expanduser()
    if is_remote(source):
        return _from_url(source)
    if path.is_dir():
        is_bare = (path / "HEAD").is_file() and (path / "objects").is_dir()
        return {"git" if is_bare or wants_git else "path": _relative(path, folder)}
    if path.is_file() and source.lower().endswith(sources.ARCHIVES):
        return {"sdist": _relative(path, folder)}
    if path.name in ("pyproject.toml", "setup.py") and path.is_file():
        return {"path": _relative(path.parent, folder)}
    try:
        if not source.lower().endswith(sources.ARCHIVES) and not Requirement(source).url:
            return {"sdist": source.strip()}
    except InvalidRequirement:
        pass
    raise UsageError(f"'{source}' is not a folder, an sdist, a git URL or a package name")


def _with_repository(keys: dict[str, str], folder: Path) -> dict[str, str]:
    """A package in a sub-folder that cannot be built alone brings its repository along."""
    if "path" not in keys:
        return keys
    package = beside(folder / SITE_FILE, f"{keys['path']}/{keys.get('subdirectory', '')}")
    if not guess.needs_its_repository(package):
        return keys
    root = Repository(package).top()
    if root is None or root not in package.parents:
        return keys
    inside = package.relative_to(root).as_posix()
    return keys | {"path": _relative(root, folder), "subdirectory": inside}


def _from_url(source: str) -> dict[str, str]:
    """pip's form works too: `git+https://host/repository@ref#subdirectory=python`."""
    url, _, fragment = source.removeprefix("git+").partition("#")
    keys = {"git": url}
    if match := re.fullmatch(r"(\w+://[^/]*/[^@]+)@(.+)", url):
        keys = {"git": match[1], "ref": match[2]}
    inside = parse_qs(fragment).get("subdirectory")
    return keys | ({"subdirectory": inside[0]} if inside else {})


def _relative(path: Path, folder: Path) -> str:
    try:
        return Path(os.path.relpath(path.resolve(), folder.resolve())).as_posix()
    except ValueError:  # on another drive
        return path.resolve().as_posix()


def _require_project(checkout: Checkout) -> None:
    if has_build_files(checkout.package):
        return
    folders = (path for path in sorted(checkout.package.glob("*/")) if has_build_files(path))
    inside = next((folder.relative_to(checkout.root).as_posix() for folder in folders), None)
    hint = f"; did you mean --subdirectory {inside}?" if inside else ""
    raise UsageError(f"the source has no pyproject.toml and no setup.py{hint}")


def _published_kind(table: SourceTable, checkout: Checkout) -> Kind | None:
    if not table.sdist or table.sdist.lower().endswith(sources.ARCHIVES):
        return None
    from orchestrator.availability import lookup

    files = lookup.list_files(Requirement(table.sdist).name)
    version = next((f.version for f in files if f.filename == checkout.source.origin), None)
    wheels = [f.filename for f in files if f.version == version and f.filename.endswith(".whl")]
    return guess.kind_of_wheels(wheels)


def _project_name(recipe: Recipe, checkout: Checkout, scratch: Path) -> str | None:
    if name := read_static(checkout.package).name:
        return name
    try:
        return identify(recipe, BuildSettings(), checkout, scratch, None)[0].name
    except NightwheelError as error:
        log.warning("the recipe will need editing", why=str(error))
        return None


def _check_name(name: str) -> None:
    if f"{name}.toml" == SITE_FILE or not RECIPE_NAME.fullmatch(name):
        raise UsageError(f"'{name}' cannot be a recipe's name; choose another with --name")


def _write(path: Path, text: str) -> None:
    _check_name(path.stem)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        raise UsageError(f"{path} exists already; edit it, or choose another --name") from None
