"""Freeze recipes' sources and learn what projects they hold."""

import re
import sys
import threading
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path

from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from orchestrator.config.layers import Recipe
from orchestrator.config.load import beside
from orchestrator.errors import NightwheelError, UsageError
from orchestrator.index import lookup
from orchestrator.model.base import now
from orchestrator.model.implementations import CPYTHON
from orchestrator.model.job import Source, digest_of
from orchestrator.model.plan import MOST_COMMITS, Commit, PlannedRecipe
from orchestrator.model.run_id import RunId
from orchestrator.model.settings import BuildSettings
from orchestrator.model.site import PoolSettings
from orchestrator.plan import versions
from orchestrator.plan.sources import origins
from orchestrator.plan.sources import project as projects
from orchestrator.plan.sources.backend import Backend
from orchestrator.plan.sources.fetching import Checkout, scratch_folder
from orchestrator.plan.sources.git import Repository, is_remote
from orchestrator.plan.sources.origins import Origin
from orchestrator.plan.sources.project import Project, ProjectRunner
from orchestrator.plan.sources.snapshots import KnownCommits, Snapshots
from orchestrator.store.base import Store
from orchestrator.system.interpreters import find_interpreters
from orchestrator.system.sandbox.box import cache_name
from orchestrator.text.logs import log


@dataclass(frozen=True)
class ReadRequest:
    """A recipe to read, with the settings of one of its jobs, and as it was last frozen.

    `minors` are the Pythons of its matrix. A project that admits none of them is not asked.
    `pool` says how its code is confined. `published_as` are the other names of its project.
    """

    recipe: Recipe
    build: BuildSettings
    last: PlannedRecipe | None = None
    minors: Collection[int] = ()
    pool: PoolSettings = field(default_factory=PoolSettings)
    published_as: Collection[str] = ()


@dataclass(frozen=True)
class Reading:
    """A recipe as it is planned if nothing can be reused, and warnings about its version.

    `dependencies` are the projects that it is known to require outside its extras.
    """

    planned: PlannedRecipe
    notes: tuple[str, ...] = ()
    dependencies: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True)
class SourceReader:
    """Fetches recipes' sources, stores snapshots of them, and finds their projects and versions.

    With `dry_run` no snapshot is stored. None holds the store, nor `without`.
    """

    store: Store
    night: RunId
    dry_run: bool = False
    is_trial: bool = False
    without: tuple[Path, ...] = ()
    cancel: threading.Event = field(default_factory=threading.Event)
    commits: KnownCommits = field(default_factory=KnownCommits)
    started: datetime = field(default_factory=now)

    def read(
        self, recipe: Recipe, build: BuildSettings, last: PlannedRecipe | None
    ) -> PlannedRecipe:
        """Read one recipe's source, and return the recipe as planned if nothing can be reused."""
        with self._snapshots() as snapshots:
            return self._read(ReadRequest(recipe, build, last), snapshots).planned

    def read_all(self, wanted: Iterable[ReadRequest]) -> dict[str, Reading | NightwheelError]:
        """Each recipe's reading, or why there is none. Those of one source share one fetch."""
        groups: dict[Origin, list[ReadRequest]] = defaultdict(list)
        for request in wanted:
            groups[origins.origin_of(request.recipe.source, request.recipe.path)].append(request)
        with ThreadPoolExecutor(4) as threads:
            futures = [threads.submit(self._read_group, group) for group in groups.values()]
            try:
                wait(futures)
            except KeyboardInterrupt:
                self.cancel.set()
                raise
        return {name: found for future in futures for name, found in future.result().items()}

    def freeze_sources(self, recipes: Iterable[Recipe]) -> dict[str, Source]:
        """Fetch recipes' sources and store their snapshots, without asking for a version."""
        with self._snapshots() as snapshots:
            return {recipe.name: snapshots.freeze(recipe).source for recipe in recipes}

    def has_moved(self, recipe: Recipe, planned: PlannedRecipe) -> bool:
        """Whether a folder or a branch is no longer as it was frozen. In doubt it is not."""
        table, frozen = recipe.followed, planned.source.followed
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
            alone = replace(recipe, file=recipe.file.replace(checkout={}))
            return self.freeze_sources([alone])[recipe.name].snapshot != frozen.snapshot
        return False

    @contextmanager
    def _snapshots(self, kept: Collection[str] = ()) -> Iterator[Snapshots]:
        with scratch_folder() as scratch:
            yield Snapshots(
                store=self.store,
                scratch=scratch,
                commits=self.commits,
                cancel=self.cancel,
                dry_run=self.dry_run,
                without=self.without,
                kept=kept,
            )

    def _read_group(self, group: Sequence[ReadRequest]) -> dict[str, Reading | NightwheelError]:
        found: dict[str, Reading | NightwheelError] = {}
        kept = {part.snapshot for each in group if each.last for part in each.last.source.parts}
        with self._snapshots(kept) as snapshots:
            for request in group:
                try:
                    found[request.recipe.name] = self._read(request, snapshots)
                except NightwheelError as error:
                    found[request.recipe.name] = error
        return found

    def _read(self, request: ReadRequest, snapshots: Snapshots) -> Reading:
        recipe, last, table = request.recipe, request.last, request.recipe.version
        checkout = snapshots.freeze(recipe)
        followed = snapshots.checkout_with_package(recipe) or checkout
        with scratch_folder() as scratch:
            whole = snapshots.assembled(recipe, checkout)
            project, asked = identify(request, whole, scratch, self.cancel, is_trial=self.is_trial)
        assert project.name
        planned = PlannedRecipe(
            project=_canonical(project.name),
            version=f"0.dev{self.night.day:%Y%m%d}",
            built_on=self.night,
            source=checkout.source,
            requires_python=project.requires_python,
            commits=_commits_since(last, followed),
            declared=project.version or "",
            asked=asked,
            scheme=table.scheme,
            base=table.base,
            version_rule=version_rule_of(recipe),
        )
        if not project.version:
            return Reading(planned)
        declared = projects.parse_version(project.version)
        releases = _releases(followed, planned.project, declared)
        releases += lookup.promoted_versions(self.store, {planned.project, *request.published_as})
        is_default = partial(_is_default_branch, followed, last)
        version = versions.nightly(
            declared, self.night, table, releases, self.started.time(), is_default
        )
        notes = (f"{recipe.name}: {x}" for x in versions.doubts(version, declared, table, releases))
        required = projects.dependencies(whole.package)
        return Reading(planned.replace(version=version), tuple(notes), required)


def version_rule_of(recipe: Recipe) -> str:
    """A digest of `source.version`, by which a plan can tell that it was edited."""
    rule = recipe.source.version
    return digest_of(rule and rule.model_dump(exclude_defaults=True))


def _releases(checkout: Checkout, project: str, declared: Version) -> list[Version]:
    tags = checkout.repository.tags() if checkout.repository else ()
    return [*versions.releases_in(tags, [project], checkout.source.subdirectory, declared).values()]


def _is_default_branch(checkout: Checkout, last: PlannedRecipe | None) -> bool:
    """A commit that is named by its hash is taken to be of the last night's branch."""
    if not checkout.repository:
        return checkout.source.kind != "sdist"
    refs = (checkout.source.ref, last.source.followed.ref if last else None)
    ref = next((each for each in refs if not re.fullmatch("[0-9a-f]{7,64}", each or "")), None)
    return checkout.repository.is_default_branch(ref)


def _commits_since(last: PlannedRecipe | None, checkout: Checkout) -> tuple[Commit, ...]:
    if checkout.repository and last and (commit := last.source.followed.commit):
        return checkout.repository.commits(commit, MOST_COMMITS)
    return ()


def identify(
    request: ReadRequest,
    checkout: Checkout,
    scratch: Path,
    cancel: threading.Event | None = None,
    *,
    is_trial: bool = True,
) -> tuple[Project, bool]:
    """The project in a checkout, and whether its backend gave the version.

    It may lack a version if it admits none of the request's Pythons.
    """
    recipe, build, last, minors = request.recipe, request.build, request.last, request.minors
    table, source = recipe.source, checkout.source
    caches = cache_name(recipe.name, is_trial=is_trial)
    runner = ProjectRunner(caches, build, request.pool, checkout, scratch, cancel)
    rule = table.version
    ruled = projects.version_by_rule(rule, checkout.package, runner) if rule else None
    known = Project(name=table.project, version=ruled)
    known = known.filled_from(projects.read_static(checkout.package))
    known = known.filled_from(projects.stated_by_meson(checkout.package))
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
    if minors and not any(projects.admits(known.requires_python, minor) for minor in minors):
        return known.filled_from(Project(name=recipe.name)), False
    log.info("asking the project for its name and version", recipe=recipe.name)
    backend = Backend(python=_interpreter(known.requires_python), runner=runner, ours=_ours(recipe))
    return known.filled_from(backend.ask()), asked


def _ours(recipe: Recipe) -> Collection[str]:
    upstreams = (name for layer in recipe.layers for name in layer.upstream)
    return {canonicalize_name(name) for name in (*recipe.needs, *upstreams)}


def _interpreter(requires_python: str | None) -> Path:
    own = Path(sys.executable)
    if projects.admits(requires_python, sys.version_info.minor):
        return own
    found = [(py, path) for py, path in find_interpreters().items() if py.row is CPYTHON]
    return next((path for py, path in found if projects.admits(requires_python, py.minor)), own)


def _canonical(name: str) -> str:
    try:
        return canonicalize_name(name.strip(), validate=True)
    except InvalidName:
        raise UsageError(f"'{name}' is not a project name; set source.project") from None
