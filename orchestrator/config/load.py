"""Load a recipes folder and its site file, or report all their mistakes at once."""

import re
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config import checks
from orchestrator.config.checks import selector_mistakes
from orchestrator.config.layers import Recipe
from orchestrator.config.reading import key_path, read_model, read_text
from orchestrator.config.recipe import NAME_PATTERN, RecipeFile
from orchestrator.config.site import SITE_FILE, AbsentSite, Site
from orchestrator.errors import ConfigError, UsageError, suggestion
from orchestrator.model.site import PoolSettings, ProvenanceSettings
from orchestrator.system import environment, keys
from orchestrator.system.sandbox import reach

RECIPE_NAME = re.compile(NAME_PATTERN)


@dataclass(frozen=True)
class Config:
    """A site and its recipes, which are in dependency order."""

    site: Site
    recipes: dict[str, Recipe]

    @property
    def upstream_indexes(self) -> list[str]:
        """The `index` of every `[upstream]` table, as written, with any password."""
        layers = (layer for recipe in self.recipes.values() for layer in recipe.layers)
        return [table.index for layer in layers for table in layer.upstream.values() if table.index]


def load_site(folder: Path) -> Site:
    """The site file with its paths made absolute, and the text of its rule files.

    From then on this process keeps the site's signing key from builds, logs and snapshots.
    """
    mistakes: list[str] = []
    site = _read_site(folder, mistakes)
    if mistakes:
        raise ConfigError(mistakes)
    return site


def load_config(folder: Path, profile: str | None = None) -> Config:
    """Read and check a recipes folder. One error names all the mistakes in it."""
    paths = _recipe_paths(folder)
    mistakes: list[str] = []
    site = _read_site(folder, mistakes)
    read = {path.stem: _read_recipe(path, site, profile, mistakes) for path in paths}
    recipes = {name: recipe for name, recipe in read.items() if recipe}
    for recipe in recipes.values():
        found = [
            *checks.table_mistakes(recipe.file, site.pools),
            *checks.recipe_mistakes(recipe, read),
        ]
        mistakes += [f"{recipe.path}: {mistake}" for mistake in found]
    order = checks.dependency_order(recipes, mistakes)
    if mistakes:
        raise ConfigError(mistakes)
    profiles = {name for recipe in recipes.values() for name in recipe.profiles}
    if profile is not None and profile not in profiles:
        raise UsageError(f"no recipe has a profile '{profile}'{suggestion(profile, profiles)}")
    return Config(site, {name: recipes[name] for name in order})


def beside(file: Path, path: str) -> Path:
    """A path that is written in `file`, taken from that file's folder.

    Backslashes are separators on every system.
    """
    return (file.parent / Path(path.replace("\\", "/")).expanduser()).resolve()


def recipe_files(folder: Path) -> list[Path]:
    """The recipes in a folder, which need not exist."""
    # Names with a leading dot are editors' locks and macOS's resource forks.
    paths = sorted(folder.glob("[!.]*"))
    return [path for path in paths if path.suffix.lower() == ".toml" and path.name != SITE_FILE]


def _recipe_paths(folder: Path) -> list[Path]:
    if folder.is_file():
        raise UsageError(
            f"'{folder}' is a file; --recipes takes its folder, and --only '{folder.stem}/*' "
            "chooses one recipe"
        )
    if not folder.is_dir():
        raise UsageError(
            f"there is no recipes folder '{folder}'; name one with --recipes, "
            "or start one with `nightwheel init SOURCE`"
        )
    if not (paths := recipe_files(folder)):
        raise UsageError(f"'{folder}' holds no recipe; write one with `nightwheel init SOURCE`")
    return paths


def _read_recipe(path: Path, site: Site, profile: str | None, mistakes: list[str]) -> Recipe | None:
    if not RECIPE_NAME.fullmatch(path.stem):
        mistakes.append(f"{path}: a recipe's name has only letters, digits, '.', '_' and '-'")
    file = read_model(path, RecipeFile, mistakes)
    if file is None:
        return None
    return Recipe(name=path.stem, path=path, file=file, defaults=site.defaults, profile=profile)


def _read_site(folder: Path, mistakes: list[str]) -> Site:
    reach.hide(folder)
    path = folder / SITE_FILE
    site = read_model(path, Site, mistakes) if path.exists() else None
    if site is None:
        return AbsentSite()
    found = checks.table_mistakes(site.defaults, site.pools, ("defaults",))
    mistakes += [f"{path}: {mistake}" for mistake in found]
    for name, pool in site.pools.items():
        if pool.can.launches != bool(pool.launch):
            problem = "the engine 'command' needs it, and no other takes it"
            mistakes.append(f"{path}: {key_path(('pools', name, 'launch'))}: {problem}")
        for variable in environment.tokens(pool.env) if pool.can.launches else ():
            mistakes.append(
                f"{path}: {key_path(('pools', name, 'env', variable))}: it looks secret, and every "
                "runner could read it in the store; set it on the runner, and name it in `pass-env`"
            )
        at = key_path(("pools", name, "select"))
        mistakes += [f"{path}: {at}: {mistake}" for mistake in selector_mistakes(pool.select)]
    changes: dict[str, object] = {
        "pools": {name: _pool_beside(path, pool) for name, pool in site.pools.items()},
        "triage_rules": tuple(_rules(beside(path, name), mistakes) for name in site.triage_rules),
    }
    if "store" in site.model_fields_set and "://" not in site.store:
        changes["store"] = str(beside(path, site.store))
    hooks = (site.after_publish, site.release.after_promote, site.alerts.heartbeat)
    environment.reserve(filter(None, (*hooks, *site.alerts.urls)))
    if site.provenance:
        changes["provenance"] = provenance = _keys_beside(path, site.provenance)
        keys.guard(provenance.key)
    return site.replace(**changes)


def _keys_beside(file: Path, settings: ProvenanceSettings) -> ProvenanceSettings:
    def placed(setting: str) -> str:
        return str(beside(file, setting)) if keys.is_path(setting) else setting

    public_keys = tuple(map(placed, settings.public_keys))
    return settings.replace(key=placed(settings.key), public_keys=public_keys)


def _pool_beside(file: Path, pool: PoolSettings) -> PoolSettings:
    changes: dict[str, object] = {
        key: str(beside(file, value))
        for key in ("cross_pythons", "work_dir", "cache_dir")
        if (value := getattr(pool, key))
    }
    for key in ("sandbox_read", "sandbox_write"):
        changes[key] = tuple(str(beside(file, entry)) for entry in getattr(pool, key))
    # A bare name, such as python3.13, is looked for on PATH. A link is not followed, because
    # a virtual environment's Python is one.
    changes["interpreters"] = tuple(
        str((file.parent / Path(entry).expanduser()).absolute())
        if "/" in entry or (file.parent / entry).exists()
        else entry
        for entry in pool.interpreters
    )
    return pool.replace(**changes)


def _rules(path: Path, mistakes: list[str]) -> str:
    try:
        return read_text(path)
    except (OSError, ValueError) as error:
        mistakes.append(f"{path}: {getattr(error, 'strerror', None) or error}")
        return ""
