"""The site, the recipes and the store that a command's flags name, each opened on first use."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

from orchestrator.cli.options import DEFAULT_RECIPES
from orchestrator.config.load import Config, load_config, load_site
from orchestrator.config.site import SITE_FILE, Site
from orchestrator.errors import ConfigError, UsageError
from orchestrator.network.passwords import remember_passwords
from orchestrator.store.base import Store
from orchestrator.store.location import open_store


class Context:
    """What a command works on, from its `--recipes`, `--store` and `--profile`."""

    def __init__(self, recipes: Path, store: str | None, profile: str | None = None) -> None:
        self._folder, self._location, self._profile = recipes, store, profile

    @cached_property
    def config(self) -> Config:
        """The site and all recipes. Reading them lets this process log in to their upstreams."""
        config = load_config(self._folder, self._profile)
        self.site = self._checked(config.site)
        remember_passwords(config.upstream_indexes)
        return config

    @property
    def config_if_sound(self) -> Config | None:
        """The configuration, for a command that also works without recipes or with broken ones."""
        with suppress(UsageError):
            return self.config
        return None

    @cached_property
    def site(self) -> Site:
        """The site file alone, for commands that need no recipe."""
        # A misspelt folder must not quietly mean the default store.
        if self._folder != DEFAULT_RECIPES and not self._location and not self._folder.is_dir():
            raise UsageError(f"there is no recipes folder '{self._folder}'")
        return self._checked(load_site(self._folder))

    @cached_property
    def store(self) -> Store:
        """The store that the flag names, or else the site's."""
        unread = Path(SITE_FILE).is_file() and not (self._folder / SITE_FILE).exists()
        if unread and self._folder == DEFAULT_RECIPES and not self._location:
            raise UsageError(f"{SITE_FILE} is not read here; move it into '{self._folder}'")
        return open_store(self._location or self.site.store)

    def _checked(self, site: Site) -> Site:
        if site.triage_rules:
            from orchestrator.triage import rules

            where = f"{self._folder / SITE_FILE}: triage-rules"
            found = [
                f"{where}[{number}]: {mistake}"
                for number, text in enumerate(site.triage_rules, 1)
                for mistake in rules.mistakes(text)
            ]
            if found:
                raise ConfigError(found)
        return site
