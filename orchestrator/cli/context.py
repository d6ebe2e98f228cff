"""The site, the recipes and the store that a command's flags name, each opened on first use."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from orchestrator.cli import options
from orchestrator.cli.options import DEFAULT_RECIPES
from orchestrator.config.load import Config, load_config, load_site
from orchestrator.config.site import SITE_FILE, AbsentSite, Site
from orchestrator.errors import ConfigError, UsageError
from orchestrator.model.site import RetentionSettings
from orchestrator.network.urls import remember_passwords
from orchestrator.store.base import Store
from orchestrator.store.location import open_store
from orchestrator.store.migrations.upgrade import UpgradedStore
from orchestrator.text.logs import log

if TYPE_CHECKING:
    from orchestrator.runs.coordinator import Coordinator

Command = Callable[..., None]


class Context:
    """What a command works on, from its `--recipes`, `--store` and `--profile`."""

    def __init__(self, recipes: Path, store: str | None, profile: str | None = None) -> None:
        self.folder, self.location, self._profile = recipes, store, profile

    def with_profile(self, profile: str | None) -> "Context":
        """The same context, with a profile laid over the recipes."""
        return Context(self.folder, self.location, profile)

    @property
    def flags(self) -> list[str]:
        """The flags that a printed command needs in order to find the same recipes and store."""
        recipes = ["--recipes", str(self.folder)] if self.folder != DEFAULT_RECIPES else []
        return recipes + (["--store", self.location] if self.location else [])

    @cached_property
    def config(self) -> Config:
        """The site and all recipes. Reading them lets this process log in to their upstreams."""
        config = load_config(self.folder, self._profile)
        self.site = self._checked(config.site)
        remember_passwords(config.upstream_indexes)
        return config

    @property
    def config_if_sound(self) -> Config | None:
        """The configuration, for a command that also works without recipes or with broken ones."""
        with suppress(UsageError):
            return self.config
        return None

    def log_in_to_upstreams(self) -> None:
        """Read the recipes for their upstreams' passwords, if they can be read."""
        _ = self.config_if_sound

    @cached_property
    def site(self) -> Site:
        """The site file alone, for commands that need no recipe."""
        # A misspelt folder must not quietly mean the default store.
        if self.folder != DEFAULT_RECIPES and not self.location and not self.folder.is_dir():
            raise UsageError(f"there is no recipes folder '{self.folder}'")
        return self._checked(load_site(self.folder))

    @cached_property
    def store(self) -> Store:
        """The store that the flag names, or else the site's. An older one is migrated on use."""
        unread = Path(SITE_FILE).is_file() and not (self.folder / SITE_FILE).exists()
        if unread and self.folder == DEFAULT_RECIPES and not self.location:
            raise UsageError(f"{SITE_FILE} is not read here; move it into '{self.folder}'")
        return UpgradedStore(open_store(self.location or self.site.store))

    @cached_property
    def coordinator(self) -> "Coordinator":
        """The coordinator for a command that changes the store, but builds nothing."""
        from orchestrator.runs.coordinator import Coordinator

        return Coordinator(store=self.store, site=self.site)

    @property
    def retention(self) -> RetentionSettings:
        """What to prune by: the site file's table or, without a site file, the store's copy."""
        from orchestrator.report.settings import recall

        site = recall(self.store) if isinstance(self.site, AbsentSite) else self.site
        return site.retention or RetentionSettings()

    def alerting(self, command: str, wanted: bool) -> AbstractContextManager[None]:
        """If wanted, sends the site's alert for an error that keeps the command from its work."""
        from orchestrator.report.delivery import alerting

        site = self.site
        return alerting(command, site.alerts, site.dashboard.title) if wanted else nullcontext()

    def _checked(self, site: Site) -> Site:
        if site.triage_rules:
            from orchestrator.triage import rules

            where = f"{self.folder / SITE_FILE}: triage-rules"
            found = [
                f"{where}[{number}]: {mistake}"
                for number, text in enumerate(site.triage_rules, 1)
                for mistake in rules.mistakes(text)
            ]
            if found:
                raise ConfigError(found)
        return site


def _context(recipes: Path = options.RECIPES, store: str | None = options.STORE) -> Context:
    return Context(recipes, store)


def _context_and_log(
    recipes: Path = options.RECIPES,
    store: str | None = options.STORE,
    log_format: Literal["text", "json"] = options.LOG_FORMAT,
    quiet: bool = options.QUIET,
) -> Context:
    log.format, log.level = log_format, "warning" if quiet else "info"
    return Context(recipes, store)


def _with_flags_of(make: Callable[..., Context], command: Command) -> Command:
    """The command, with the parameters of `make` as flags in place of its parameter `context`."""
    shared = inspect.signature(make).parameters

    @wraps(command)
    def run(**flags: Any) -> None:
        context = make(**{name: flags.pop(name) for name in shared})
        command(context, **flags)

    # typer finds a command's flags in its signature and annotations.
    _, *own = inspect.signature(command).parameters.values()
    parameters = [*own, *shared.values()]
    run.__dict__["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


#: Gives a command `--recipes` and `--store`, which it receives as its first parameter.
with_context = partial(_with_flags_of, _context)
#: The same for a command that builds, which also gets `--log-format` and `--quiet`.
with_context_and_log = partial(_with_flags_of, _context_and_log)
