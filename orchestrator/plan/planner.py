"""Freeze a night, or add to a frozen one what is new."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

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
from orchestrator.model.job import Job, Source
from orchestrator.model.plan import Plan, PlannedRecipe, Skipped
from orchestrator.model.run_id import RunId
from orchestrator.plan import changes, linking, pinning, purposes, renaming, snapshots, sources
from orchestrator.plan.matrix import Cell, Matrix, sdist_cell
from orchestrator.plan.past import Past
from orchestrator.plan.source_reader import Question, Reading, SourceReader
from orchestrator.plan.upstreams import ResolvedUpstreams, Upstreams
from orchestrator.store import nights
from orchestrator.text.logs import log

_NO_SOURCE = Source(kind="path", origin="", digest="", snapshot="")


@dataclass
class _Draft:
    plan: Plan
    recipes: dict[str, PlannedRecipe]
    jobs: dict[str, Job]
    skipped: dict[str, Skipped]
    notes: list[str]
    frozen: frozenset[str]
    upstreams: Upstreams = field(default_factory=Upstreams)


@dataclass(kw_only=True)
class Planner:
    """Freezes a night: turns recipes into sources, versions and jobs.

    A recipe that cannot be planned costs only itself and its dependents; see `errors`. The jobs in
    `relink` are laid out afresh; their source and version stay. The recipes in `reread` are
    planned afresh. The sources of those in `chosen` were named on the command line, so an error in
    one is raised. With `apart`, they need not keep to the commit of those that are frozen.
    The sources of the recipes in `readings` are not read again.
    """

    config: Config
    matrix: Matrix
    reader: SourceReader
    past: Past
    force: bool = False
    relink: frozenset[str] = frozenset()
    reread: frozenset[str] = frozenset()
    chosen: frozenset[str] = frozenset()
    apart: bool = False
    readings: dict[str, Reading] = field(default_factory=dict)
    errors: dict[str, NightwheelError] = field(default_factory=dict)
    _anew: dict[str, str] = field(default_factory=dict)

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
        plan = nights.update_plan(self.reader.store, self.night, self.extend)
        assert plan
        return plan

    def extend(self, plan: Plan | None) -> Plan:
        """The plan, or a new one, with the recipes and jobs that it still lacks."""
        plan = plan or Plan(night=self.night, frozen_at=now())
        cells = self._cells()
        draft = self._draft(plan, cells)
        while stale := self._not_reusable(draft):
            self._anew |= stale
            draft = self._draft(plan, cells)
        draft.notes += _idle_recipes(draft)
        if not draft.jobs:
            raise UsageError(f"there is nothing to build: {'; '.join(draft.notes)}")
        return _close(plan, draft)

    def read(self, names: Collection[str]) -> None:
        """Read these recipes' sources now, into `readings`."""
        self._read_sources({name: cells for name, cells in self._cells().items() if name in names})

    def _cells(self) -> dict[str, list[Cell]]:
        cells: dict[str, list[Cell]] = defaultdict(list)
        for cell in self.matrix.cells.values():
            cells[cell.recipe].append(cell)
        return cells

    def _draft(self, plan: Plan, cells: Mapping[str, list[Cell]]) -> _Draft:
        draft = self._open(plan, cells)
        laid_out = dict(draft.jobs)
        self._read_sources({name: cells[name] for name in cells if name not in draft.recipes})
        for name in cells:
            required = self._required_pins(plan, draft, name)
            own = [pinning.as_needs(self.config, cell, required) for cell in cells[name]]
            if name in draft.recipes:
                self._add_targets(draft, name, own)
            else:
                self._add_recipe(draft, name, own)
        relinked = {job.recipe for job in plan.jobs if job.id in self.relink}
        draft.jobs |= pinning.pinned(self.config, draft.recipes, draft.jobs, laid_out, relinked)
        draft.jobs = renaming.followed(draft.jobs, laid_out)
        for job_id in draft.jobs.keys() - laid_out.keys() if plan.release else ():
            draft.jobs[job_id] = purposes.for_release(plan, draft.jobs[job_id])
        return draft

    def _required_pins(self, plan: Plan, draft: _Draft, name: str) -> set[str]:
        """The recipes, planned before this one, without which its project does not install."""
        if not self.config.recipes[name].pins:
            return set()
        if name in draft.recipes:
            return pinning.needed_recipes(job for job in plan.jobs if job.recipe == name)
        projects, order = self.readings[name].dependencies, list(self.config.recipes)
        earlier = draft.recipes.keys() & order[: order.index(name)]
        return {other for other in earlier if draft.recipes[other].project in projects}

    def _not_reusable(self, draft: _Draft) -> dict[str, str]:
        """The recipes that were to keep their version, and why the whole draft forbids it."""
        found = {
            name: f"another recipe of {draft.recipes[name].project} has a new version"
            for name in _reused_apart(draft)
        }
        for name, pins in pinning.by_recipe(draft.jobs.values()).items():
            is_reused = name not in draft.frozen and draft.recipes[name].reused_from
            last = self.past.last_plan(name) if is_reused else None
            if last and pinning.by_recipe(last.jobs).get(name) != pins:
                found[name] = "what it pins has changed"
        return {name: why for name, why in found.items() if name not in self._anew}

    def _open(self, plan: Plan, names: Collection[str]) -> _Draft:
        """What is frozen. What waited for a recipe that could not be planned is not."""
        busy = {job.recipe for job in plan.jobs}
        again = {
            name
            for name, recipe in plan.recipes.items()
            if name in names
            and (recipe.error or name in self.reread or not (recipe.declared or name in busy))
        }
        recipes = {name: recipe for name, recipe in plan.recipes.items() if name not in again}
        for job in plan.jobs:
            if job.recipe in names and pinning.waits(job):
                again.add(job.recipe)
        for job in plan.jobs:
            if job.recipe in names and any(need.partition("/")[0] in again for need in job.needs):
                again.add(job.recipe)
        for name in recipes.keys() & self.config.recipes.keys():
            moves = self.apart and name in self.chosen
            recipe, frozen = self.config.recipes[name], recipes[name].source
            if not moves and snapshots.is_like(recipe, frozen):
                self.reader.commits.remember(recipe, frozen)
        draft = _Draft(
            plan=plan,
            recipes=recipes,
            jobs={
                job.id: job
                for job in plan.jobs
                if job.recipe not in again and job.id not in self.relink
            },
            skipped={skipped.id: skipped for skipped in (*plan.skipped, *self.matrix.skipped)},
            notes=list(plan.notes),
            frozen=frozenset(recipes),
        )
        draft.upstreams.remember(plan.jobs)
        return draft

    def _check_sources(self, recipes: Sequence[Recipe]) -> None:
        """A source that an earlier night had is no typo but a loss, which costs only its jobs."""
        mistakes = [
            f"{recipe.path}: {mistake}"
            for recipe in recipes
            if (mistake := sources.source_mistake(recipe.source, recipe.path))
            and not self.past.last_recipe(recipe.name)
        ]
        if mistakes:
            raise ConfigError(mistakes)

    def _read_sources(self, cells: Mapping[str, Sequence[Cell]]) -> None:
        for name in cells if self.night.is_nightly and self.night.serial else ():
            # A further run of the day cannot give such a recipe another version.
            last = self.past.last_plan(name)
            is_dated = (
                self.config.recipes[name].version.scheme == "date" and name not in self.chosen
            )
            if is_dated and last and last.night.day == self.night.day:
                self.readings.setdefault(name, purposes.as_frozen(last, name))
        questions = [
            Question(
                self.config.recipes[name],
                own[0].settings.build,
                self.past.last_recipe(name),
                {cell.target.python.minor for cell in own},
            )
            for name, own in cells.items()
            if name not in self.readings
        ]
        self._check_sources([question.recipe for question in questions])
        for name, found in self.reader.read_all(questions).items():
            self.readings[name] = (
                found if isinstance(found, Reading) else Reading(self._unplanned(name, found))
            )

    def _add_recipe(self, draft: _Draft, name: str, cells: Sequence[Cell]) -> None:
        draft.recipes[name] = self.readings[name].planned
        if not self.night.is_nightly:
            draft.recipes[name] = purposes.versioned(draft.plan, name, draft.recipes[name])
            _enter(draft, name, _link(draft, name, cells))
            return
        twin = _twin(draft, name, cells)
        if twin and twin not in self.config.recipes:
            project = draft.recipes.pop(name).project
            reason = f"tonight {project} is built under the recipe's other name, '{twin}'"
            draft.skipped |= {cell.id: Skipped(id=cell.id, reason=reason) for cell in cells}
            return
        try:
            if twin:
                project = draft.recipes[name].project
                raise UsageError(f"the recipe '{twin}' builds {project} for the same targets")
            jobs = _link(draft, name, cells)
        except NightwheelError as error:
            draft.recipes[name] = self._unplanned(name, error)
            jobs = _link(draft, name, cells)
        draft.notes += self.readings[name].notes
        if draft.recipes[name].declared and (last := self.past.last_plan(name)):
            recipe = self._reused(draft, name, jobs) or self._anew_today(name, draft.recipes[name])
            draft.recipes[name] = recipe
            draft.notes += changes.warnings(name, recipe, jobs, last)
            jobs = [linking.with_version(job, recipe.version) for job in jobs]
        if sibling := _frozen_sibling(draft, name):
            version = {"version": sibling.version, "built_on": sibling.built_on}
            draft.recipes[name] = draft.recipes[name].replace(**version, reused_from=None)
            jobs = [linking.with_version(job, sibling.version) for job in jobs]
        _enter(draft, name, jobs)

    def _add_targets(self, draft: _Draft, name: str, cells: Sequence[Cell]) -> None:
        new = [cell for cell in cells if cell.id not in draft.jobs]
        try:
            jobs = _link(draft, name, new)
        except UnreachableError as error:
            jobs = [
                linking.job_of(c, draft.recipes[name], ResolvedUpstreams(blocked=str(error)))
                for c in new
            ]
        _enter(draft, name, jobs)

    def _reused(self, draft: _Draft, name: str, jobs: Sequence[Job]) -> PlannedRecipe | None:
        last = self.past.last_night(name)
        if self.force or not last:
            return None
        old = last.plan.recipes[name]
        if (self.night.day - old.built_on.day).total_seconds() >= self.config.site.reuse.max_age:
            reason: str | None = f"its wheels are from {old.built_on}"
        elif name in self._anew:
            reason = self._anew[name]
        else:
            reason = changes.reason_to_build(name, draft.recipes, jobs, last)
        if reason:
            log.info("building anew", recipe=name, why=reason)
            return None
        kept = {"version": old.version, "built_on": old.built_on, "reused_from": last.plan.night}
        return draft.recipes[name].replace(**kept)

    def _anew_today(self, name: str, new: PlannedRecipe) -> PlannedRecipe:
        last = self.past.last_night(name) if self.night.serial else None
        if not last or last.plan.night.day != self.night.day:
            return new
        return purposes.again(self.reader.store, name, new.replace(built_on=self.night), last)

    def _unplanned(self, name: str, error: NightwheelError) -> PlannedRecipe:
        if name in self.chosen:
            raise error
        log.error("cannot plan", recipe=name, why=str(error))
        self.errors[name] = error
        read = self.readings.get(name)
        known = read.planned if read else self.past.last_recipe(name)
        named = self.config.recipes[name].source.project or name
        is_ours, reason = isinstance(error, UsageError | ProjectError), str(error)
        is_shared = len(snapshots.sharing_source(self.config, name)) > 1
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


def _reused_apart(draft: _Draft) -> set[str]:
    """The recipes that were to keep a version which another of their project does not keep."""
    new = {name: r for name, r in draft.recipes.items() if name not in draft.frozen and not r.error}
    return {
        name
        for name, recipe in new.items()
        if recipe.reused_from
        and any(r.project == recipe.project and r.built_on != recipe.built_on for r in new.values())
    }


def _frozen_sibling(draft: _Draft, name: str) -> PlannedRecipe | None:
    """The frozen recipe of the same project, whose version one that joins the night must take."""
    new = draft.recipes[name]
    siblings = (draft.recipes[other] for other in sorted(draft.frozen))
    same = (
        r
        for r in siblings
        if (r.project, r.declared) == (new.project, new.declared) and not r.error
    )
    return next((r for r in same if r.version != new.version and not new.error), None)


def _twin(draft: _Draft, name: str, cells: Sequence[Cell]) -> str | None:
    """Another recipe of the night that builds this one's project for one of its targets."""
    project = draft.recipes[name].project
    for other, recipe in draft.recipes.items():
        same = other != name and recipe.project == project and not recipe.error
        theirs = ((draft.jobs.get(f"{other}/{cell.target}"), cell) for cell in cells)
        if same and any(job and job.publish_as == cell.publish_as for job, cell in theirs):
            return other
    return None


def _link(draft: _Draft, name: str, cells: Sequence[Cell]) -> list[Job]:
    recipe, wanted = draft.recipes[name], []
    for cell in cells:
        if reason := linking.left_out(cell, recipe, draft.jobs):
            draft.skipped[cell.id] = Skipped(id=cell.id, reason=reason)
        else:
            wanted.append(cell)
    # The target on which the sdist was to be tried may be one that the project does not have.
    if cells and cells[0].is_sdist and cells[0] not in wanted[:1] and (other := sdist_cell(wanted)):
        wanted.insert(0, replace(other, required=cells[0].required))
    if recipe.error:
        return [
            linking.job_of(cell, recipe, ResolvedUpstreams(blocked=recipe.error)) for cell in wanted
        ]
    found = draft.upstreams.resolve({cell.target: cell.upstreams for cell in wanted})
    return [linking.job_of(cell, recipe, found[cell.target]) for cell in wanted]


def _enter(draft: _Draft, name: str, jobs: Sequence[Job]) -> None:
    if jobs:
        frozen = [job for job in draft.jobs.values() if job.recipe == name]
        draft.jobs |= {job.id: job for job in linking.share_wheels(jobs, frozen)}


def _idle_recipes(draft: _Draft) -> list[str]:
    """A recipe whose every combination is left out would otherwise stop without a word."""
    busy = {job.recipe for job in draft.jobs.values()}
    first = {s.id.partition("/")[0]: s for s in reversed(draft.skipped.values())}
    return [
        f"{name} has no job ({s.id}: {s.reason})" for name, s in first.items() if name not in busy
    ]


def _close(plan: Plan, draft: _Draft) -> Plan:
    return plan.replace(
        recipes=draft.recipes,
        jobs=tuple(_needs_first(draft.jobs)),
        skipped=tuple(s for s in draft.skipped.values() if s.id not in draft.jobs),
        notes=tuple(dict.fromkeys(draft.notes)),
    )


def _needs_first(by_id: dict[str, Job]) -> list[Job]:
    ordered: dict[str, Job] = {}

    def visit(job: Job) -> None:
        if job.id not in ordered:
            for other in (*job.needs, job.served_by, job.sdist_job):
                if other in by_id:
                    visit(by_id[other])
            ordered[job.id] = job

    for job in by_id.values():
        visit(job)
    return list(ordered.values())
