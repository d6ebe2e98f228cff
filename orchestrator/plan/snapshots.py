"""Fetch each source once, store its snapshot, and keep its recipes to one commit."""

import shutil
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config, beside
from orchestrator.config.recipe import SourceTable
from orchestrator.errors import NightwheelError, UsageError
from orchestrator.model.job import SecondSource, Source
from orchestrator.plan import sources
from orchestrator.plan.sources import Checkout, Origin
from orchestrator.store.base import Store
from orchestrator.system import keys
from orchestrator.system.files import make_room
from orchestrator.system.paths import long_path
from orchestrator.text.logs import log


def origin(recipe: Recipe) -> Origin:
    """What a recipe has in common with those that share its source."""
    return sources.origin_of(recipe.source, recipe.path)


def sharing_source(config: Config, name: str) -> list[str]:
    """The recipes of the same repository and ref, or folder, as this one, which is among them."""
    wanted = origin(config.recipes[name])
    return [other for other, recipe in config.recipes.items() if origin(recipe) == wanted]


def is_like(recipe: Recipe, frozen: Source) -> bool:
    """Whether the recipe still names the repository or folder from which it was frozen."""
    table = recipe.source
    if table.path and frozen.kind == "git":  # by `--ref`, from the repository around the folder
        return beside(recipe.path, table.path).is_relative_to(frozen.origin)
    return frozen.kind == "sdist" if table.sdist else sources.is_from(table, frozen.origin)


def at_refs(config: Config, refs: Mapping[str, str]) -> Config:
    """The configuration, in which these recipes take their source from these refs."""
    recipes = dict(config.recipes)
    for name, ref in refs.items():
        other = sources.at_ref(recipes[name].source, recipes[name].path, ref)
        recipes[name] = replace(recipes[name], other_source=other)
    return replace(config, recipes=recipes)


class KnownCommits:
    """The commit that each repository's ref means in one run. Threads share it."""

    def __init__(self) -> None:
        self.by_origin: dict[Origin, str] = {}
        self._locks: dict[Origin, threading.Lock] = {}

    def remember(self, recipe: Recipe, frozen: Source, *, only_checkouts: bool = False) -> None:
        """Keep to the commits from which a recipe was frozen."""
        if frozen.kind == "git" and frozen.commit and not only_checkouts:
            self.by_origin.setdefault(origin(recipe), frozen.commit)
        for second in frozen.checkouts:
            table = recipe.file.checkout.get(second.name)
            if table and table.ref == second.ref and sources.is_from(table.source, second.origin):
                key = sources.origin_of(table.source, recipe.path)
                self.by_origin.setdefault(key, second.commit)

    @contextmanager
    def deciding(self, key: Origin) -> Iterator[str | None]:
        """Yield the known commit, if any, while no other thread fetches the same."""
        with self._locks.setdefault(key, threading.Lock()):
            yield self.by_origin.get(key)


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
        if mistake := sources.source_mistake(recipe.source, recipe.path):
            raise UsageError(f"{recipe.path}: {mistake}")
        checkout = self._once(recipe.source, recipe).of_package(recipe.source.subdirectory)
        seconds = [self._second(recipe, name) for name in recipe.file.checkout]
        return replace(checkout, source=sources.with_checkouts(checkout.source, seconds))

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
        if mistake := sources.source_mistake(table.source, recipe.path):
            raise UsageError(f"{recipe.path}: checkout.{name}{mistake.removeprefix('source')}")
        source = self._once(table.source, recipe).source
        facts = source.model_dump(include={"origin", "ref", "commit", "digest", "snapshot"})
        return SecondSource(name=name, into=table.folder, **facts)

    def _once(self, table: SourceTable, recipe: Recipe) -> Checkout:
        """A server that is down is not waited for again, once for each of its recipes."""
        key = sources.origin_of(table, recipe.path), sources.submodules_of(table)
        if key not in self._fetched:
            try:
                self._fetched[key] = self._fetch(table.replace(subdirectory=""), recipe)
            except NightwheelError as error:
                self._fetched[key] = error
        if isinstance(found := self._fetched[key], NightwheelError):
            raise found
        return found

    def _fetch(self, table: SourceTable, recipe: Recipe) -> Checkout:
        """It is stored at once, because asking a project for its version writes into its folder."""
        # In a project's top folder, setuptools would take the recipes for a second package.
        recipes = recipe.path.parent.glob("*.toml")
        without = [path.resolve() for path in (Path(self.store.location), *recipes, *self.without)]
        without += keys.guarded_files()
        log.info("reading the source", recipe=recipe.name)
        into = self.scratch / str(len(self._fetched)) / "source"
        with self.commits.deciding(key := sources.origin_of(table, recipe.path)) as commit:
            checkout = sources.fetch(
                table, recipe.path, into, without=without, cancel=self.cancel, commit=commit
            )
            if table.git and checkout.source.commit:
                self.commits.by_origin[key] = checkout.source.commit
        if copy := keys.copy_below(root := long_path(checkout.root)):
            raise UsageError(
                f"the source holds the signing key, in {copy.relative_to(root).as_posix()}, and "
                "every build would get it; take it out, and change the key if git has had it"
            )
        snapshot = checkout.source.snapshot
        if not self.dry_run and not (snapshot in self.kept and self.store.stat(snapshot)):
            sources.upload(self.store, checkout, self.scratch)
        return checkout
