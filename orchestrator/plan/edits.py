"""How today's recipes differ from a frozen night, beyond their jobs' settings."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from orchestrator.config.layers import Recipe
from orchestrator.config.load import Config
from orchestrator.model.accelerator import CPU
from orchestrator.model.axes import without
from orchestrator.model.credentials import without_credentials
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.plan import Skipped
from orchestrator.plan import pinning, snapshots, sources
from orchestrator.plan.axes import combinations
from orchestrator.plan.matrix import Cell, Matrix
from orchestrator.plan.project import admits


@dataclass(frozen=True)
class Edits:
    """The edits to the recipes since a night was frozen, and which of them it can still take."""

    night: Night
    config: Config
    matrix: Matrix

    def jobs_to_lay_out(self, job_ids: Collection[str]) -> set[str]:
        """Those of the jobs that were edited and have no wheel, and all that must go with them."""
        jobs = self.night.jobs
        found = {
            j for j in job_ids if j in jobs and self.of_job(jobs[j]) and self._is_open(jobs[j])
        }
        for job in jobs.values():
            if not found.isdisjoint(job.needs) and self._is_gone(job) and self._is_open(job):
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
        planned = self.night.plan.recipes
        if job.recipe not in self.config.recipes or planned[job.recipe].error:
            return None
        if not (cell := self.matrix.cells.get(job.id)):
            return "matrix" if self._is_gone(job) else None
        if cell.target != job.target:
            return None  # an sdist, which another machine would try on another target
        differs = {
            "needs": pinning.needs_differ(self.config, cell, job),
            "matrix": (cell.required, cell.accelerated) != (job.required, job.accelerated),
            "test.also": bool(job.served_by) and cell.settings.test.also != job.settings.test.also,
            "axis": cell.axes != job.axes,
            "publish-as": cell.publish_as != job.publish_as,
            "upstream": not job.blocked and not _has_its_upstreams(job, cell),
            "pins": not pinning.waits(job)
            and (pinning.wanted(self.config, job.recipe, planned) != self._own_pins(job)),
        }
        return next((key for key, edited in differs.items() if edited), None)

    def changes_version(self, name: str) -> bool:
        """Whether an edit gives the recipe another project or version."""
        recipe, planned = self.config.recipes[name], self.night.plan.recipes[name]
        rule, project = recipe.source.version, recipe.source.project
        return not planned.error and (
            (recipe.version.scheme, recipe.version.base) != (planned.scheme, planned.base)
            or bool(project and canonicalize_name(project) != planned.project)
            or bool(rule and (planned.asked or rule.literal not in (None, planned.declared)))
        )

    def is_free(self, name: str) -> bool:
        """Whether no wheel has the recipe's version, and no job pins it."""
        project = self.night.plan.recipes[name].project
        return not any(
            project in self._own_pins(job) or (job.recipe == name and (record.made or record.kept))
            for job, record in self.night
        )

    def unapplied(
        self, job_ids: Collection[str], relink: Collection[str], moving: Collection[str]
    ) -> list[str]:
        """Why a rebuild of these jobs passes over an edit, and what applies it."""
        jobs = [self.night.jobs[job_id] for job_id in job_ids]
        found = [
            f"`{key}` of {job.recipe} was edited, but a job that has a wheel or is being built "
            "keeps what it was planned with; there the edit takes effect with the next night"
            for job in jobs
            if job.id not in relink and (key := self.of_job(job))
        ]
        for name in dict.fromkeys(job.recipe for job in jobs):
            if name in self.config.recipes and not self.night.plan.recipes[name].error:
                found += self._of_recipe(self.config.recipes[name], name in moving)
        return list(dict.fromkeys(found))

    def _of_recipe(self, recipe: Recipe, moves: bool) -> Iterator[str]:
        name, planned = recipe.name, self.night.plan.recipes[recipe.name]
        afresh = f"`nightwheel rebuild {name} --fresh-source`"
        if self.changes_version(name) and not self.is_free(name):
            yield (
                f"the version or project of {name} was edited, but the night has wheels or pins "
                f"of {planned.version}; the edit takes effect with the next night"
            )
        elif self.changes_version(name) and not moves:
            yield f"the version or project of {name} was edited; {afresh} plans it again"
        if not self.night.plan.night.is_nightly:
            return
        if not moves and (key := self._of_source(recipe)):
            yield (
                f"`{key}` of {name} is not what the night was frozen from, and a rebuild keeps "
                f"the night's source; {afresh} takes the recipe's"
            )
        known = {*self.night.jobs, *(skipped.id for skipped in self.night.plan.skipped)}
        if any(
            cell.recipe == name
            and cell.id not in known
            and admits(planned.requires_python, cell.target.python.minor)
            for cell in self.matrix.cells.values()
        ):
            yield f"{name} has targets that the night lacks; `nightwheel run` adds them"

    def _of_source(self, recipe: Recipe) -> str | None:
        table, frozen = recipe.source, self.night.plan.recipes[recipe.name].source
        checkouts = [(name, t.folder, t.ref) for name, t in recipe.file.checkout.items()]
        differs = {
            "source": not snapshots.is_like(recipe, frozen),
            "source.ref": table.ref != frozen.ref,
            "source.subdirectory": sources.folder_name(table.subdirectory) != frozen.subdirectory,
            "source.submodules": sources.submodules_of(table) != frozen.submodules,
            "checkout": checkouts != [(c.name, c.into, c.ref) for c in frozen.checkouts]
            or not all(
                sources.is_from(recipe.file.checkout[c.name].source, c.origin)
                for c in frozen.checkouts
            ),
        }
        return next((key for key, edited in differs.items() if edited), None)

    def _own_pins(self, job: Job) -> dict[str, str]:
        """Its pins by the projects' own names."""
        return {self._own_names.get(name, name): version for name, version in job.pins.items()}

    @cached_property
    def _own_names(self) -> dict[str, str]:
        return {job.project: job.own_name for job in self.night.plan.jobs}

    def _is_open(self, job: Job) -> bool:
        record = self.night.record(job)
        return not (record.made or record.kept or record.held_back or record.state == "running")

    def _is_gone(self, job: Job) -> bool:
        """A target that only this machine lacks, under `installed` or `host`, is not gone."""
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
        jobs = self.night.jobs
        lacking = (
            jobs[need] for need in job.needs if need in jobs and need not in self.matrix.cells
        )
        return not all(elsewhere) or (job.id in self._skipped and all(map(self._is_gone, lacking)))

    @cached_property
    def _skipped(self) -> dict[str, str]:
        return {skipped.id: skipped.reason for skipped in self.matrix.skipped}


def _has_its_upstreams(job: Job, cell: Cell) -> bool:
    tables = {str(canonicalize_name(name)): table for name, table in cell.upstreams.items()}
    if tables.keys() != {upstream.project for upstream in job.upstreams}:
        return False
    for upstream in job.upstreams:
        table = tables[upstream.project]
        index = table.index or upstream.index
        if (without_credentials(index), table.pin) != (upstream.index, upstream.pin):
            return False
        if not SpecifierSet(table.version).contains(upstream.version, prereleases=True):
            return False
    return True
