"""Fetch each source once, store its snapshot, and keep its recipes to one commit."""

import shutil
import threading
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.config.layers import Recipe
from orchestrator.config.recipe import SourceTable
from orchestrator.errors import NightwheelError, UsageError
from orchestrator.model.job import SecondSource, Source
from orchestrator.plan.sources import fetching, origins
from orchestrator.plan.sources.fetching import Checkout
from orchestrator.plan.sources.origins import Origin
from orchestrator.store.base import Store
from orchestrator.system import keys
from orchestrator.system.files import make_room
from orchestrator.system.paths import long_path
from orchestrator.text.logs import log


def _repository(recipe: Recipe) -> Origin:
    return origins.repository_of(recipe.source, recipe.path)


class KnownCommits:
    """The commit that each repository's ref means in one run. Threads share it."""

    def __init__(self) -> None:
        self._commits: dict[Origin, str] = {}
        self._locks: dict[Origin, threading.Lock] = {}
        #: The commits that `--ref` put in place of a repository's working folders.
        self._for_folders: dict[Origin, str] = {}

    def remember(self, recipe: Recipe, frozen: Source, *, moves: bool = False) -> None:
        """Keep to the commits that a recipe was frozen at, except its package's if it `moves`."""
        own = recipe.packages_checkout
        if frozen.kind == "git" and frozen.commit and (own or not moves):
            self._commits.setdefault(key := _repository(recipe), frozen.commit)
            if frozen.ref != recipe.source.ref:
                self._for_folders.setdefault(key, frozen.commit)
        for second in frozen.checkouts:
            table = recipe.file.checkout.get(second.name)
            stays = not moves if second.name == own else table and table.ref == second.ref
            if table and stays and origins.is_from(table.source, second.origin):
                key = origins.repository_of(table.source, recipe.path)
                self._commits.setdefault(key, second.commit)

    def source_of(self, recipe: Recipe) -> SourceTable:
        """The recipe's source, or for a folder the commit at which its repository is frozen."""
        table = recipe.source
        if table.path and self._for_folders and (ref := self._for_folders.get(_repository(recipe))):
            return origins.source_at(table, recipe.path, ref)
        return table

    def fetch(self, key: Origin, fetch_at: Callable[[str | None], Checkout]) -> Checkout:
        """Fetch a repository at its known commit. The first fetch decides which that is."""
        with self._locks.setdefault(key, threading.Lock()):
            checkout = fetch_at(self._commits.get(key))
            assert checkout.source.commit
            self._commits[key] = checkout.source.commit
        return checkout


@dataclass(kw_only=True)
class Snapshots:
    """The sources that one thread has fetched into `scratch`, each once.

    With `dry_run` nothing is stored, and neither are the snapshots in `kept` if they are still
    there. A folder's snapshot holds neither the store, the signing key nor `without`.
    """

    store: Store
    scratch: Path
    commits: KnownCommits
    cancel: threading.Event
    dry_run: bool = False
    without: Iterable[Path] = ()
    kept: Collection[str] = ()
    _fetched: dict[object, Checkout | NightwheelError] = field(default_factory=dict)

    def freeze(self, recipe: Recipe) -> Checkout:
        """Fetch and store a recipe's source and checkouts. Others may share the source's folder."""
        if mistake := origins.source_mistake(recipe.source, recipe.path):
            raise UsageError(f"{recipe.path}: {mistake}")
        table = self.commits.source_of(recipe)
        checkout, inside = self._once(table, recipe), origins.folder_name(table.subdirectory)
        seconds = [self._second(recipe, name) for name in recipe.file.checkout]
        if not self.checkout_with_package(recipe):
            checkout = checkout.of_package(table.subdirectory)
        source = fetching.with_checkouts(checkout.source.replace(subdirectory=inside), seconds)
        return replace(checkout, source=source)

    def checkout_with_package(self, recipe: Recipe) -> Checkout | None:
        """The checkout that holds the package, where the source has only the scripts around it."""
        if not recipe.packages_checkout:
            return None
        return self._once(recipe.followed, recipe).of_package(recipe.followed.subdirectory)

    def assembled(self, recipe: Recipe, checkout: Checkout) -> Checkout:
        """A frozen source as a build finds it, with its checkouts in their places."""
        if not recipe.file.checkout:
            return checkout
        root = self.scratch / f"whole-{recipe.name}"
        shutil.copytree(checkout.root, root, symlinks=True)
        for name, table in recipe.file.checkout.items():
            try:
                place = make_room(root, table.folder)
            except ValueError as error:
                raise UsageError(f"checkout.{name}.into: {error}") from None
            shutil.copytree(self._once(table.source, recipe).root, place, symlinks=True)
        return replace(checkout, root=root)

    def _second(self, recipe: Recipe, name: str) -> SecondSource:
        table = recipe.file.checkout[name]
        if mistake := origins.source_mistake(table.source, recipe.path, f"checkout.{name}"):
            raise UsageError(f"{recipe.path}: {mistake}")
        source = self._once(table.source, recipe).source
        facts = source.model_dump(include={"origin", "ref", "commit", "digest", "snapshot"})
        return SecondSource(name=name, into=table.folder, **facts)

    def _once(self, table: SourceTable, recipe: Recipe) -> Checkout:
        """Fetch a source unless that was tried, so that a dead server is waited for only once."""
        key = origins.origin_of(table, recipe.path), origins.submodules_of(table)
        if key not in self._fetched:
            try:
                self._fetched[key] = self._fetch(table.replace(subdirectory=""), recipe)
            except NightwheelError as error:
                self._fetched[key] = error
        if isinstance(found := self._fetched[key], NightwheelError):
            raise found
        return found

    def _fetch(self, table: SourceTable, recipe: Recipe) -> Checkout:
        """Fetch a source and store it, before asking for its version writes into its folder."""
        # In a project's top folder, setuptools would take the recipes for a second package.
        recipes = recipe.path.parent.glob("*.toml")
        without = [path.resolve() for path in (Path(self.store.location), *recipes, *self.without)]
        without += keys.guarded_files()
        log.info("reading the source", recipe=recipe.name)
        into = self.scratch / str(len(self._fetched)) / "source"

        def fetch_at(commit: str | None) -> Checkout:
            return fetching.fetch(
                table, recipe.path, into, without=without, cancel=self.cancel, commit=commit
            )

        if table.git:
            checkout = self.commits.fetch(origins.repository_of(table, recipe.path), fetch_at)
        else:
            checkout = fetch_at(None)
        if copy := keys.copy_below(root := long_path(checkout.root)):
            raise UsageError(
                f"the source holds the signing key, in {copy.relative_to(root).as_posix()}, and "
                "every build would get it; take it out, and change the key if git has had it"
            )
        snapshot = checkout.source.snapshot
        if not self.dry_run and not (snapshot in self.kept and self.store.stat(snapshot)):
            fetching.upload(self.store, checkout, self.scratch)
        return checkout
