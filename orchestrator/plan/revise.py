"""Apply edits of the recipes to a frozen plan, as far as it can still take them.

A rebuild may give any job today's settings. An edit that changes how jobs are laid out, such as
`needs`, applies only to jobs without a wheel. An edit that cannot apply is a warning.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config
from orchestrator.config.recipe import UpstreamTable
from orchestrator.errors import UsageError
from orchestrator.model.accelerator import CPU
from orchestrator.model.credentials import without_credentials
from orchestrator.model.job import Job, without
from orchestrator.model.plan import Plan, Revision, Run, Skipped
from orchestrator.plan import purposes
from orchestrator.plan.jobs import pinning
from orchestrator.plan.jobs.upstreams import tables_of
from orchestrator.plan.matrix import Matrix, combinations, expand, settings_for
from orchestrator.plan.past import Past
from orchestrator.plan.planner import Planner
from orchestrator.plan.sources import origins
from orchestrator.plan.sources.project import admits
from orchestrator.plan.sources.reader import SourceReader, version_rule_of
from orchestrator.text.logs import log


def replanned(
    run: Run,
    job_ids: Collection[str],
    config: Config,
    reader: SourceReader,
    past: Past,
    moving: Collection[str] = (),
) -> Plan:
    """The plan with the recipes' edits applied to those of these jobs that have no wheel.

    What could not be planned is planned now. `moving` are recipes that get another source.
    """
    matrix, plan = expand(config, run.plan.found_pythons), run.plan
    if plan.night.purpose.borrows_needs:
        own = {name for name in plan.recipes if not plan.borrows(name)}
        matrix = purposes.matrix_for(plan, matrix, own)
    names = config.recipes.keys() & {run.jobs[job_id].recipe for job_id in job_ids}
    edits = Edits(run, config, matrix)
    planned = (run.jobs[job_id] for job_id in matrix.with_needs(job_ids) & run.jobs.keys())
    relink = edits.jobs_to_lay_out(job for job in planned if not plan.borrows(job.recipe))
    for name in names:
        if _has_another_kind(run, name, config):
            relink |= {job.id for job in plan.jobs if job.recipe == name}
    reread = {name for name in moving if edits.changes_version(name) and edits.is_free(name)}
    reread = reread if plan.night.purpose.plan_grows else set()
    for warning in edits.unapplied(job_ids, relink, moving):
        log.warning(warning)
    waiting = any(plan.recipes[name].error for name in {*names, *moving}) or any(
        pinning.waits(run.jobs[job_id]) for job_id in job_ids
    )
    if not (waiting or relink or reread):
        return plan
    needed = matrix.with_needs([*relink, *job_ids] if waiting else relink)
    cells = {key: cell for key, cell in matrix.cells.items() if key in run.jobs or key in needed}
    planner = Planner(
        config=config,
        matrix=Matrix(cells, edits.dropped(relink)),
        reader=reader,
        past=past,
        relink=frozenset(relink),
        reread=frozenset(reread),
        chosen=frozenset(moving),
        apart=True,
    )
    return planner.extend(plan)


def with_todays_settings(run: Run, job_ids: Collection[str], config: Config) -> Plan:
    """The plan in which these jobs, and those that they serve, have today's settings."""
    chosen = set(job_ids)
    jobs = (_as_today(job, config) if job.serving_job in chosen else job for job in run.plan.jobs)
    return run.plan.replace(jobs=tuple(jobs))


def with_difference(revision: Revision, before: Plan, after: Plan) -> Revision:
    """The revision, with all that it takes to turn one plan into the other."""
    old, new = ({job.id: job for job in plan.jobs} for plan in (before, after))
    skipped = {each.id: each for each in before.skipped}
    return revision.replace(
        recipes={n: each for n, each in after.recipes.items() if before.recipes.get(n) != each},
        jobs=tuple(job for job in after.jobs if old.get(job.id) != job),
        dropped=tuple(job_id for job_id in old if job_id not in new),
        skipped=tuple(each for each in after.skipped if skipped.get(each.id) != each),
        notes=tuple(note for note in after.notes if note not in before.notes),
    )


def _as_today(job: Job, config: Config) -> Job:
    """The job with today's settings. It keeps its upstreams' files, and pins them as today."""
    if job.recipe not in config.recipes:
        return job
    pins = {project: table.pin for project, table in tables_of(config, job).items()}
    upstreams = tuple(u.replace(pin=pins.get(u.project, u.pin)) for u in job.upstreams)
    return job.replace(settings=settings_for(config.recipes[job.recipe], job), upstreams=upstreams)


def _has_another_kind(run: Run, name: str, config: Config) -> bool:
    own = [job for job in run.plan.jobs if job.recipe == name]
    if all(_as_today(job, config).settings.build.kind == job.settings.build.kind for job in own):
        return False
    if any(run.record(job).made or run.record(job).listed for job in own):
        raise UsageError(
            f"build.kind of '{name}' was edited, but the night already has wheels of the "
            "old kind; the change takes effect with the next night"
        )
    return True


@dataclass(frozen=True)
class Edits:
    """The edits to the recipes since a run was frozen, other than those of jobs' settings."""

    run: Run
    config: Config
    matrix: Matrix

    def jobs_to_lay_out(self, asked: Iterable[Job]) -> set[str]:
        """The jobs to plan afresh: the edited ones without a wheel, and those that share theirs.

        A dependent of one of them is included if it has left the matrix with it.
        """
        jobs = self.run.jobs
        found = {job.id for job in asked if self.of_job(job) and self.run.record(job).is_open}
        for job in jobs.values():
            is_open = self.run.record(job).is_open
            if is_open and not found.isdisjoint(job.needs) and self._is_gone(job):
                found.add(job.id)
        serving = {jobs[job_id].serving_job for job_id in found}
        return {job.id for job in jobs.values() if job.serving_job in serving}

    def dropped(self, relink: Collection[str]) -> list[Skipped]:
        """The jobs among `relink` that the matrix no longer has, each with the reason."""
        return [
            Skipped(id=job_id, reason=self._skipped.get(job_id, "it was taken out of the matrix"))
            for job_id in relink
            if job_id not in self.matrix.cells
        ]

    def of_job(self, job: Job) -> str | None:
        """The key whose edit changes how the job is laid out, if any."""
        planned = self.run.plan.recipes
        if job.recipe not in self.config.recipes or planned[job.recipe].error:
            return None
        if not (cell := self.matrix.cells.get(job.id)):
            return "matrix" if self._is_gone(job) else None
        if cell.target != job.target:
            return None  # an sdist, which another machine would try on another target
        needs = pinning.as_needs(self.config, cell, pinning.needed_recipes([job])).needs
        differs = {
            "needs": set(needs) != set(job.needs),
            "matrix": (cell.required, cell.accelerated) != (job.required, job.accelerated),
            "axis": cell.axes != job.axes,
            "publish-as": cell.publish_as != job.publish_as,
            "upstream": not (job.blocked or _has_its_upstreams(job, tables_of(self.config, cell))),
            "pins": not pinning.waits(job)
            and (pinning.wanted(self.config, job.recipe, planned) != self._own_pins(job)),
        }
        return next((key for key, edited in differs.items() if edited), None)

    def changes_version(self, name: str) -> bool:
        """Whether an edit gives the recipe another project or version."""
        recipe, planned = self.config.recipes[name], self.run.plan.recipes[name]
        rule, project = recipe.source.version, recipe.source.project
        if rule and rule.literal:
            other_rule = planned.asked or rule.literal != planned.declared
        elif planned.version_rule:
            other_rule = planned.version_rule != version_rule_of(recipe)
        else:
            other_rule = bool(rule and planned.asked)
        return not planned.error and (
            (recipe.version.scheme, recipe.version.base) != (planned.scheme, planned.base)
            or bool(project and canonicalize_name(project) != planned.project)
            or other_rule
        )

    def is_free(self, name: str) -> bool:
        """Whether its version may still change: no wheel has it, and no job pins it."""
        project = self.run.plan.recipes[name].project
        return not any(
            project in self._own_pins(job)
            or (job.recipe == name and (record.made or record.listed))
            for job, record in self.run
        )

    def of_version(self, name: str) -> str | None:
        """If the recipe's project or version was edited, a warning that says how to apply that."""
        if not self.changes_version(name):
            return None
        edited = f"the version or project of {name} was edited"
        if self.is_free(name):
            return f"{edited}; `nightwheel rebuild {name} --fresh-source` plans it again"
        return (
            f"{edited}, but the night has wheels or pins of "
            f"{self.run.plan.recipes[name].version}; the edit takes effect with the next night"
        )

    def unapplied(
        self, job_ids: Collection[str], relink: Collection[str], moving: Collection[str]
    ) -> list[str]:
        """A warning for each edit that a rebuild of these jobs ignores, with how to apply it."""
        jobs = [self.run.jobs[job_id] for job_id in job_ids]
        found = [
            f"`{key}` of {job.recipe} was edited, but a job that has a wheel or is being built "
            "keeps what it was planned with; there the edit takes effect with the next night"
            for job in jobs
            if job.id not in relink and (key := self.of_job(job))
        ]
        for name in dict.fromkeys(job.recipe for job in jobs):
            if name in self.config.recipes and not self.run.plan.recipes[name].error:
                found += self._of_recipe(self.config.recipes[name], name in moving)
        return list(dict.fromkeys(found))

    def _of_recipe(self, recipe: Recipe, moves: bool) -> Iterator[str]:
        name, planned = recipe.name, self.run.plan.recipes[recipe.name]
        afresh = f"`nightwheel rebuild {name} --fresh-source`"
        if not (moves and self.is_free(name)) and (warning := self.of_version(name)):
            yield warning
        if not self.run.plan.night.purpose.plan_grows:
            return
        if not moves and (key := self._of_source(recipe)):
            yield (
                f"`{key}` of {name} is not what the night was frozen from, and a rebuild keeps "
                f"the night's source; {afresh} takes the recipe's"
            )
        known = {*self.run.jobs, *(skipped.id for skipped in self.run.plan.skipped)}
        if any(
            cell.recipe == name
            and cell.id not in known
            and admits(planned.requires_python, cell.target.python.minor)
            for cell in self.matrix.cells.values()
        ):
            yield f"{name} has targets that the night lacks; `nightwheel run` adds them"

    def _of_source(self, recipe: Recipe) -> str | None:
        table, frozen = recipe.source, self.run.plan.recipes[recipe.name].source
        checkouts = [(name, t.folder, t.ref) for name, t in recipe.file.checkout.items()]
        differs = {
            "source": not origins.is_like(recipe, frozen),
            "source.ref": table.ref != frozen.ref,
            "source.subdirectory": origins.folder_name(table.subdirectory) != frozen.subdirectory,
            "source.submodules": origins.submodules_of(table) != frozen.submodules,
            "checkout": checkouts != [(c.name, c.into, c.ref) for c in frozen.checkouts]
            or not all(
                origins.is_from(recipe.file.checkout[c.name].source, c.origin)
                for c in frozen.checkouts
            ),
        }
        return next((key for key, edited in differs.items() if edited), None)

    def _own_pins(self, job: Job) -> dict[str, str]:
        """Its pins by the projects' own names."""
        return {self._own_names.get(name, name): version for name, version in job.pins.items()}

    @cached_property
    def _own_names(self) -> dict[str, str]:
        return {job.project: job.own_name for job in self.run.plan.jobs}

    def _is_gone(self, job: Job) -> bool:
        """Whether the job has left the matrix. One that only this machine lacks has not."""
        if job.id in self.matrix.cells or job.recipe not in self.config.recipes:
            return False
        if job.is_sdist:
            return any(cell.recipe == job.recipe for cell in self.matrix.cells.values())
        recipe, base = self.config.recipes[job.recipe], without(job.target, job.axes)
        table = recipe.matrix
        elsewhere = (
            job.target.python in table.python or "installed" in table.python,
            job.target.platform in table.platform or "host" in table.platform,
            base.variant in (table.accelerator or (CPU,)),
            job.axes in combinations(recipe, base),
        )
        jobs = self.run.jobs
        lacking = (
            jobs[need] for need in job.needs if need in jobs and need not in self.matrix.cells
        )
        return not all(elsewhere) or (job.id in self._skipped and all(map(self._is_gone, lacking)))

    @cached_property
    def _skipped(self) -> dict[str, str]:
        return {skipped.id: skipped.reason for skipped in self.matrix.skipped}


def _has_its_upstreams(job: Job, tables: Mapping[str, UpstreamTable]) -> bool:
    if tables.keys() != {upstream.project for upstream in job.upstreams}:
        return False
    for upstream in job.upstreams:
        table = tables[upstream.project]
        if without_credentials(table.index or upstream.index) != upstream.index:
            return False
        if not SpecifierSet(table.version).contains(upstream.version, prereleases=True):
            return False
    return True
