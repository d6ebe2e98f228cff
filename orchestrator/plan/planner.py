"""Freeze a night, or add to a frozen one what is new."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config
from orchestrator.errors import (
    ConfigError,
    NightwheelError,
    ProjectError,
    UnreachableError,
    UsageError,
)
from orchestrator.model.base import now
from orchestrator.model.job import Cell, Obstacle, Source
from orchestrator.model.plan import Plan, PlannedRecipe
from orchestrator.model.run_id import RunId
from orchestrator.model.site import PoolSettings, pool_name
from orchestrator.plan import purposes, versions
from orchestrator.plan.jobs import pinning
from orchestrator.plan.jobs.draft import Draft
from orchestrator.plan.matrix import Matrix
from orchestrator.plan.past import Past
from orchestrator.plan.reuse import NightlyVersions, kept_today
from orchestrator.plan.sources import origins
from orchestrator.plan.sources.reader import Reading, ReadRequest, SourceReader
from orchestrator.store import runs
from orchestrator.text.logs import log

_NO_SOURCE = Source(kind="path", origin="", digest="", snapshot="")


@dataclass(kw_only=True)
class Planner:
    """Freezes a night: turns recipes into sources, versions and jobs.

    A recipe that cannot be planned costs only itself and its dependents, and is noted in `errors`.
    """

    config: Config
    matrix: Matrix
    reader: SourceReader
    past: Past
    force: bool = False
    #: Jobs to lay out afresh, with the source and version that they have.
    relink: frozenset[str] = frozenset()
    #: Recipes to plan afresh.
    reread: frozenset[str] = frozenset()
    #: Recipes whose source was named on the command line, so that an error in one is raised.
    chosen: frozenset[str] = frozenset()
    #: Whether those may leave the commit at which their repository is frozen.
    apart: bool = False
    #: The sources that have been read, by recipe.
    readings: dict[str, Reading] = field(default_factory=dict)
    errors: dict[str, NightwheelError] = field(default_factory=dict)

    @property
    def night(self) -> RunId:
        """The run that is being planned."""
        return self.reader.night

    def check_sources(self) -> None:
        """Refuse sources that are plainly wrong, before anything is written."""
        names = dict.fromkeys(cell.recipe for cell in self.matrix.cells.values())
        self._check_sources([self.config.recipes[name] for name in names])

    def freeze(self) -> Plan:
        """Store the night's plan, or add to the stored one what it lacks.

        Of two first runs at once, one stores its plan and the other extends that.
        """
        plan = runs.update_plan(self.reader.store, self.night, self.extend)
        assert plan
        return plan

    def extend(self, plan: Plan | None) -> Plan:
        """The plan, or a new one, with the recipes and jobs that it still lacks."""
        plan = plan or Plan(night=self.night, frozen_at=now())
        nightly = NightlyVersions(self.config, self.reader.store, self.night, self.past, self.force)
        draft = self._draft(plan, nightly)
        while nightly.object_to(draft):
            draft = self._draft(plan, nightly)
        return draft.close()

    def read(self, names: Collection[str]) -> None:
        """Read these recipes' sources now, into `readings`."""
        self._read_sources({name: cells for name, cells in self._cells().items() if name in names})

    def _cells(self) -> dict[str, list[Cell]]:
        cells: dict[str, list[Cell]] = defaultdict(list)
        for cell in self.matrix.cells.values():
            cells[cell.recipe].append(cell)
        return cells

    def _draft(self, plan: Plan, nightly: NightlyVersions) -> Draft:
        cells = self._cells()
        draft = Draft(self.config, plan, cells, self.reread, self.relink)
        draft.skipped |= {skipped.id: skipped for skipped in self.matrix.skipped}
        self._keep_to_frozen_commits(draft)
        laid_out = dict(draft.jobs)
        self._read_sources({name: cells[name] for name in cells if name not in draft.recipes})
        for name in cells:
            required = self._required_pins(draft, name)
            own = [pinning.as_needs(self.config, cell, required) for cell in cells[name]]
            if name in draft.recipes:
                self._add_targets(draft, name, own)
            else:
                self._add_recipe(draft, name, own, nightly)
        relinked = {job.recipe for job in plan.jobs if job.id in self.relink}
        draft.jobs |= pinning.pinned(self.config, draft.recipes, draft.jobs, laid_out, relinked)
        draft.jobs = pinning.with_published_names(draft.jobs, laid_out)
        for job_id in draft.jobs.keys() - laid_out.keys():
            draft.jobs[job_id] = purposes.finished(plan, draft.jobs[job_id])
        return draft

    def _required_pins(self, draft: Draft, name: str) -> set[str]:
        """The recipes, planned before this one, without which its project does not install."""
        if not self.config.recipes[name].pins:
            return set()
        if name in draft.recipes:
            return pinning.needed_recipes(job for job in draft.plan.jobs if job.recipe == name)
        projects, order = self.readings[name].dependencies, list(self.config.recipes)
        earlier = draft.recipes.keys() & order[: order.index(name)]
        return {other for other in earlier if draft.recipes[other].project in projects}

    def _keep_to_frozen_commits(self, draft: Draft) -> None:
        for name in draft.frozen & self.config.recipes.keys():
            moves = self.apart and name in self.chosen
            recipe, frozen = self.config.recipes[name], draft.recipes[name].source
            if not moves and origins.is_like(recipe, frozen):
                self.reader.commits.remember(recipe, frozen)

    def _check_sources(self, recipes: Sequence[Recipe]) -> None:
        """Raise ConfigError for missing sources. One that a past night had fails only its jobs."""
        mistakes = [
            f"{recipe.path}: {mistake}"
            for recipe in recipes
            if (mistake := origins.source_mistake(recipe.source, recipe.path))
            and not self.past.last_recipe(recipe.name)
        ]
        if mistakes:
            raise ConfigError(mistakes)

    def _planning_pool(self, cell: Cell) -> PoolSettings:
        """The pool whose sandbox and caches the project's code gets on this machine."""
        here = {name: pool for name, pool in self.config.site.pools.items() if not pool.can.remote}
        return here.get(pool_name(here, cell.id, cell.target_id) or "") or PoolSettings()

    def _read_sources(self, cells: Mapping[str, Sequence[Cell]]) -> None:
        for name in cells.keys() - self.chosen:
            if reading := kept_today(self.night, self.past, self.config.recipes[name]):
                self.readings.setdefault(name, reading)
        wanted = [
            ReadRequest(
                self.config.recipes[name],
                own[0].settings.build,
                self.past.last_recipe(name),
                {cell.target.python.minor for cell in own},
                self._planning_pool(own[0]),
                {cell.publish_as for cell in own if cell.publish_as},
            )
            for name, own in cells.items()
            if name not in self.readings
        ]
        self._check_sources([request.recipe for request in wanted])
        for name, found in self.reader.read_all(wanted).items():
            self.readings[name] = (
                found if isinstance(found, Reading) else Reading(self._unplanned(name, found))
            )

    def _add_recipe(
        self, draft: Draft, name: str, cells: Sequence[Cell], nightly: NightlyVersions
    ) -> None:
        draft.recipes[name] = purposes.versioned(draft.plan, name, self.readings[name].planned)
        if not self.night.purpose.follows_last_run:
            draft.enter(name, draft.link(name, cells))
            return
        project, twin = draft.recipes[name].project, draft.twin(name, cells)
        if twin and twin not in self.config.recipes:
            del draft.recipes[name]
            for cell in cells:
                draft.skip(
                    cell, f"tonight {project} is built under the recipe's other name, '{twin}'"
                )
            return
        try:
            if twin:
                raise UsageError(f"the recipe '{twin}' builds {project} for the same targets")
            jobs = draft.link(name, cells)
        except NightwheelError as error:
            draft.recipes[name] = self._unplanned(name, error)
            jobs = draft.link(name, cells)
        draft.notes += self.readings[name].notes
        draft.recipes[name] = nightly.choose(draft, name, jobs)
        version = draft.recipes[name].version
        draft.enter(name, [job.replace(version=versions.for_job(version, job)) for job in jobs])

    def _add_targets(self, draft: Draft, name: str, cells: Sequence[Cell]) -> None:
        new = [cell for cell in cells if cell.id not in draft.jobs]
        try:
            draft.enter(name, draft.link(name, new))
        except UnreachableError as error:
            outage = Obstacle(kind="upstream", detail=str(error))
            draft.enter(name, draft.jobs_of(name, new, outage))

    def _unplanned(self, name: str, error: NightwheelError) -> PlannedRecipe:
        if name in self.chosen:
            raise error
        log.error("cannot plan", recipe=name, why=str(error))
        self.errors[name] = error
        read = self.readings.get(name)
        known = read.planned if read else self.past.last_recipe(name)
        named = self.config.recipes[name].source.project or name
        is_ours, reason = isinstance(error, UsageError | ProjectError), str(error)
        is_shared = len(origins.sharing_source(self.config, name)) > 1
        if is_ours and is_shared and self.config.recipes[name].source.git:
            reason += (
                ". It shares its commit with other recipes, so a fix in the source takes "
                f"`nightwheel rebuild {name} --fresh-source`"
            )
        return PlannedRecipe(
            project=known.project if known else canonicalize_name(named),
            version=f"0.dev{self.night.day:%Y%m%d}",
            built_on=self.night,
            source=_NO_SOURCE,
            error=reason,
            error_is_ours=is_ours,
        )
