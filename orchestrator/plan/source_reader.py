"""Freeze one recipe's source and learn what project it holds."""

import sys
import threading
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name

from orchestrator.config.layers import Recipe
from orchestrator.config.load import beside
from orchestrator.errors import NightwheelError, UsageError
from orchestrator.model.job import Source
from orchestrator.model.plan import Commit, PlannedRecipe
from orchestrator.model.run_id import RunId
from orchestrator.model.settings import BuildSettings
from orchestrator.plan import project as projects
from orchestrator.plan import sources, versions
from orchestrator.plan.backend import Backend
from orchestrator.plan.git import Repository, is_remote
from orchestrator.plan.project import Project, ProjectRunner
from orchestrator.plan.sources import Checkout, scratch_folder
from orchestrator.store.base import Store
from orchestrator.system.interpreters import find_interpreters
from orchestrator.text.logs import log

_MOST_COMMITS = 50


@dataclass(frozen=True, kw_only=True)
class SourceReader:
    """Fetches a recipe's source, stores a snapshot of it, and finds its project and version.

    With `dry_run` the snapshot is not stored. It never holds the store, nor `without`.
    """

    store: Store
    night: RunId
    dry_run: bool = False
    without: tuple[Path, ...] = ()
    cancel: threading.Event = field(default_factory=threading.Event)

    def read(
        self, recipe: Recipe, build: BuildSettings, last: PlannedRecipe | None
    ) -> PlannedRecipe:
        """Read a recipe's source, and return the recipe as planned if nothing can be reused."""
        with scratch_folder() as scratch:
            checkout = self._snapshot(recipe, scratch, last)
            commits = _commits_since(last, checkout)
            project, asked = identify(recipe, build, checkout, scratch, last, self.cancel)
        assert project.name
        assert project.version
        return PlannedRecipe(
            project=_canonical(project.name),
            version=versions.nightly(projects.parse_version(project.version), self.night),
            built_on=self.night,
            source=checkout.source,
            requires_python=project.requires_python,
            commits=commits,
            declared=project.version,
            asked=asked,
        )

    def freeze_source(self, recipe: Recipe) -> Source:
        """Fetch a recipe's source and store its snapshot, without asking for a version."""
        with scratch_folder() as scratch:
            return self._snapshot(recipe, scratch, None).source

    def has_moved(self, recipe: Recipe, planned: PlannedRecipe) -> bool:
        """Whether a folder or a branch is no longer as it was frozen. In doubt it is not."""
        table, frozen = recipe.source, planned.source
        if planned.error or frozen.ref != table.ref or frozen.kind == "sdist":
            return False
        with suppress(NightwheelError, OSError), scratch_folder() as scratch:
            if table.git and is_remote(table.git):
                tips = Repository(scratch, table.git.removeprefix("git+")).tips(table.ref)
                return bool(tips) and frozen.commit not in tips
            if table.git:
                folder = Repository(beside(recipe.path, table.git))
                tip = folder.ask(
                    "rev-parse", "--verify", "--end-of-options", f"{table.ref or 'HEAD'}^{{commit}}"
                )
                return tip is not None and tip != frozen.commit
            return self._snapshot(recipe, scratch, None).source.digest != frozen.digest
        return False

    def _snapshot(self, recipe: Recipe, scratch: Path, last: PlannedRecipe | None) -> Checkout:
        """Comes first, because asking a project for its version writes into its folder."""
        # In a project's top folder, setuptools would take the recipes for a second package.
        recipes = recipe.path.parent.glob("*.toml")
        without = [path.resolve() for path in (Path(self.store.location), *recipes, *self.without)]
        if mistake := sources.source_mistake(recipe.source, recipe.path):
            raise UsageError(f"{recipe.path}: {mistake}")
        log.info("reading the source", recipe=recipe.name)
        checkout = sources.fetch(
            recipe.source, recipe.path, scratch / "source", without=without, cancel=self.cancel
        )
        key = checkout.source.snapshot
        if not self.dry_run and not (last and last.source.snapshot == key and self.store.stat(key)):
            sources.upload(self.store, checkout, scratch)
        return checkout


def _commits_since(last: PlannedRecipe | None, checkout: Checkout) -> tuple[Commit, ...]:
    if checkout.repository and last and last.source.commit:
        return checkout.repository.commits(last.source.commit, _MOST_COMMITS)
    return ()


def identify(
    recipe: Recipe,
    build: BuildSettings,
    checkout: Checkout,
    scratch: Path,
    last: PlannedRecipe | None,
    cancel: threading.Event | None = None,
) -> tuple[Project, bool]:
    """The project in a checkout, and whether its backend gave the version."""
    table, source = recipe.source, checkout.source
    runner = ProjectRunner.like(build, cancel)
    rule = table.version
    ruled = projects.version_by_rule(rule, checkout.package, runner) if rule else None
    known = Project(name=table.project, version=ruled)
    known = known.filled_from(projects.read_static(checkout.package))
    asked = not known.version
    if last and (last.source.digest, last.source.subdirectory) == (
        source.digest,
        source.subdirectory,
    ):
        answer = last.declared if last.asked else None
        known = known.filled_from(
            Project(name=last.project, version=answer, requires_python=last.requires_python)
        )
    if known.name and known.version:
        return known, asked
    if known.version and (build.command or not projects.has_build_files(checkout.package)):
        return known.filled_from(Project(name=recipe.name)), asked
    log.info("asking the project for its name and version", recipe=recipe.name)
    backend = Backend(
        package=checkout.package,
        scratch=scratch,
        python=_interpreter(known.requires_python),
        build=build,
        runner=runner,
        ours=_ours(recipe),
    )
    return known.filled_from(backend.ask()), asked


def _ours(recipe: Recipe) -> Collection[str]:
    upstreams = (name for layer in recipe.layers for name in layer.upstream)
    return {canonicalize_name(name) for name in (*recipe.needs, *upstreams)}


def _interpreter(requires_python: str | None) -> Path:
    own = Path(sys.executable)
    if projects.admits(requires_python, sys.version_info.minor):
        return own
    found = find_interpreters().items()
    return next((path for py, path in found if projects.admits(requires_python, py.minor)), own)


def _canonical(name: str) -> str:
    try:
        return canonicalize_name(name.strip(), validate=True)
    except InvalidName:
        raise UsageError(f"'{name}' is not a project name; set source.project") from None
