"""Where a recipe's source lies, which recipes share it, and the same source at another ref."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config, beside
from orchestrator.config.recipe import SourceTable
from orchestrator.errors import UsageError, suggestion
from orchestrator.model.credentials import without_credentials
from orchestrator.model.job import Source
from orchestrator.model.plan import Plan
from orchestrator.model.requirements import as_requirement
from orchestrator.network.urls import local_path
from orchestrator.plan.sources.git import Repository, is_remote

#: A source's kind, place and ref.
Origin = tuple[str, str, str | None]


def is_archive(sdist: str) -> bool:
    """Whether `source.sdist` names a file, and not a requirement."""
    return sdist.lower().endswith((".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar", ".zip"))


def folder_name(subdirectory: str) -> str:
    """A recipe's `subdirectory` as a plan has it."""
    folder = PureWindowsPath(subdirectory).as_posix()
    return "" if folder == "." else folder


def submodules_of(table: SourceTable) -> tuple[str, ...] | None:
    """The folders of the submodules to fetch; None for all."""
    return None if table.submodules is True or not table.git else table.submodules or ()


def git_url(table: SourceTable, recipe_file: Path) -> str:
    """A git source as git takes it: its URL, or its folder's full path."""
    assert table.git
    url = table.git if is_remote(table.git) else str(beside(recipe_file, table.git))
    return url.removeprefix("git+")


def source_mistake(table: SourceTable, recipe_file: Path, key: str = "source") -> str | None:
    """What is wrong with the source under this key, as far as shows without the network."""
    if table.path and not (folder := beside(recipe_file, table.path)).is_dir():
        return f"{key}.path: there is no folder {folder}"
    if table.git and not is_remote(table.git) and not beside(recipe_file, table.git).exists():
        return f"{key}.git: there is no repository at {beside(recipe_file, table.git)}"
    if table.sdist and is_archive(table.sdist):
        if not (file := beside(recipe_file, table.sdist)).is_file():
            return f"{key}.sdist: there is no file {file}"
    elif table.sdist and not as_requirement(table.sdist):
        return f"{key}.sdist: '{table.sdist}' is neither a requirement nor an archive's path"
    return None


def origin_of(table: SourceTable, recipe_file: Path) -> Origin:
    """The repository and ref, folder or sdist that is fetched once for all recipes naming it."""
    if table.git and is_remote(table.git):
        return "git", _plain_url(table.git), table.ref
    if table.git:
        return "git", str(beside(recipe_file, table.git)), table.ref
    if table.path:
        return "path", str(beside(recipe_file, table.path)), None
    return "sdist", str(table.sdist), None


def repository_of(table: SourceTable, recipe_file: Path) -> Origin:
    """The repository and ref of a source, however it is spelt. Recipes of one share a commit.

    A folder stands for the repository that tracks it. Any other source stands for itself.
    """
    kind, place, ref = origin_of(table, recipe_file)
    if kind == "path" and (top := _tracking(Path(place, folder_name(table.subdirectory)))):
        return "git", str(top), None
    if not table.git:
        return kind, place, ref
    ref, url = None if ref == "HEAD" else ref, table.git.removeprefix("git+")
    if folder := local_path(url):
        place = str(folder.resolve())
    elif is_remote(url):
        # `https://host/path`, `ssh://git@host/path` and `git@host:path` are one repository.
        address = place.partition("://")[2] or place.replace(":", "/", 1)
        host, _, path = address.partition("/")
        return kind, f"{host.rpartition('@')[2].lower()}/{path}", ref
    return kind, place.removesuffix(f"{os.sep}.git"), ref


def _tracking(folder: Path) -> Path | None:
    """The top folder of the repository that has files of this folder, if there is one."""
    is_tracked = folder.is_dir() and Repository(folder).ask("ls-tree", "--name-only", "HEAD")
    return Repository(folder).top() if is_tracked else None


def _plain_url(url: str) -> str:
    return without_credentials(url.removeprefix("git+")).rstrip("/").removesuffix(".git")


def sharing_source(config: Config, name: str) -> list[str]:
    """The recipes that have this one's repository and ref, itself included."""
    found = {n: repository_of(r.followed, r.path) for n, r in config.recipes.items()}
    return [other for other in found if found[other] == found[name]]


def is_from(table: SourceTable, origin: str) -> bool:
    """Whether a git source or a folder, as written, is what a plan calls `origin`."""
    if table.git and is_remote(table.git):
        return _plain_url(table.git) == _plain_url(origin)
    return (table.git or table.path) == origin


def is_like(recipe: Recipe, frozen: Source) -> bool:
    """Whether the recipe still names the repository or folder from which it was frozen."""
    table = recipe.source
    if table.path and frozen.kind == "git":  # by `--ref`, from the repository around the folder
        return beside(recipe.path, table.path).is_relative_to(frozen.origin)
    return frozen.kind == "sdist" if table.sdist else is_from(table, frozen.origin)


def source_at(table: SourceTable, recipe_file: Path, ref: str) -> SourceTable:
    """The same package at another commit. A folder stands for the repository that it is in."""
    if table.git:
        return table.replace(ref=ref)
    folder = beside(recipe_file, table.path or ".")
    top = table.path and folder.is_dir() and Repository(folder).top()
    if not top:
        raise UsageError(f"{recipe_file}: the source is no git repository, so it has no '{ref}'")
    inside = (folder / table.subdirectory).relative_to(top).as_posix()
    return table.replace(git=str(top), path=None, ref=ref, subdirectory=inside)


def at_ref(recipe: Recipe, ref: str) -> Recipe:
    """The recipe with its package at this ref."""
    if not (name := recipe.packages_checkout):
        return replace(recipe, other_source=source_at(recipe.source, recipe.path, ref))
    moved = {name: recipe.file.checkout[name].replace(ref=ref)}
    return replace(recipe, file=recipe.file.replace(checkout=recipe.file.checkout | moved))


def at_refs(config: Config, refs: Mapping[str, str]) -> Config:
    """The configuration, in which these recipes take their source from these refs."""
    moved = {name: at_ref(config.recipes[name], ref) for name, ref in refs.items()}
    return replace(config, recipes=config.recipes | moved)


def parse_refs(config: Config, texts: Sequence[str], flag: str = "--ref") -> dict[str, str]:
    """The ref of each recipe that is named, or shares its source with one that is."""
    refs: dict[str, str] = {}
    for text in texts:
        name, _, ref = (
            text.partition("=") if "=" in text else (_only_source(config, flag), "", text)
        )
        if name not in config.recipes:
            hint = suggestion(name, config.recipes)
            raise UsageError(f"{flag}: there is no recipe '{name}'{hint}")
        if not ref.strip():
            raise UsageError(f"{flag}: '{text}' names no branch, tag or commit")
        for other in sharing_source(config, name):
            if refs.setdefault(other, ref) != ref:
                raise UsageError(
                    f"{flag}: {other} would be built from both '{refs[other]}' and '{ref}'; "
                    "recipes of one repository share one commit"
                )
    return refs


def _only_source(config: Config, flag: str) -> str:
    first = next(iter(config.recipes))
    if len(sharing_source(config, first)) != len(config.recipes):
        raise UsageError(
            f"{flag}: the recipes have several sources, so name one, as in {flag} {first}=REF"
        )
    return first


def require_frozen_from(plan: Plan, refs: Mapping[str, str]) -> None:
    """Refuse a ref for a recipe that the night has frozen from another."""
    kind = plan.night.purpose.noun
    for name, ref in refs.items():
        if not (planned := plan.recipes.get(name)) or planned.error:
            continue
        source = planned.source.followed
        if source.ref != ref and not (len(ref) >= 7 and (source.commit or "").startswith(ref)):
            raise UsageError(
                f"the {kind} {plan.night} has already frozen {name}, from "
                f"{(source.commit or source.origin)[:12]}; `nightwheel rebuild {name} --ref {ref} "
                f"--date {plan.night}` builds it from that ref"
            )
