"""A plan while it is being laid out."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from orchestrator.config.load import Config
from orchestrator.errors import UsageError
from orchestrator.model.job import Cell, Job, Obstacle
from orchestrator.model.plan import Plan, Skipped
from orchestrator.model.target import Target
from orchestrator.plan import versions
from orchestrator.plan.jobs import pinning, sharing
from orchestrator.plan.jobs.upstreams import Upstreams
from orchestrator.plan.matrix import missing_need
from orchestrator.plan.sources.project import admits


class Draft:
    """A plan while it is being laid out. It begins with what stays of `plan`.

    `frozen` are the recipes that stay. A recipe with `cells` does not if it is in `reread` or could
    not be planned. Its jobs go with it, and so do those that waited for it, and those in `relink`.
    """

    def __init__(
        self,
        config: Config,
        plan: Plan,
        cells: Mapping[str, Sequence[Cell]],
        reread: Collection[str],
        relink: Collection[str],
    ) -> None:
        names, busy = cells.keys(), {job.recipe for job in plan.jobs}
        again = {
            name
            for name, recipe in plan.recipes.items()
            if name in names
            and (recipe.error or name in reread or not (recipe.declared or name in busy))
        }
        self.plan = plan
        self.recipes = {name: recipe for name, recipe in plan.recipes.items() if name not in again}
        self.frozen = frozenset(self.recipes)
        again |= {job.recipe for job in plan.jobs if job.recipe in names and pinning.waits(job)}
        for job in plan.jobs:
            if job.recipe in names and not again.isdisjoint(pinning.needed_recipes([job])):
                again.add(job.recipe)
        self.jobs = {j.id: j for j in plan.jobs if j.recipe not in again and j.id not in relink}
        self.skipped = {skipped.id: skipped for skipped in plan.skipped}
        self.notes = list(plan.notes)
        every = [cell for own in cells.values() for cell in own]
        self._upstreams = Upstreams(config, every, plan.night.day)
        self._upstreams.remember(plan.jobs)

    def link(self, name: str, cells: Sequence[Cell]) -> list[Job]:
        """The jobs for a recipe's cells. A cell that gets none is noted as skipped."""
        wanted = []
        for cell in cells:
            if reason := self._left_out(cell):
                self.skip(cell, reason)
            else:
                wanted.append(cell)
        # The target on which the sdist was to be tried may be one that the project does not have.
        lost_sdist = cells and cells[0].is_sdist and cells[0] not in wanted[:1]
        if lost_sdist and (other := sharing.sdist_cell(wanted)):
            wanted.insert(0, other.replace(required=cells[0].required))
        if error := self.recipes[name].error:
            return self.jobs_of(name, wanted, Obstacle(kind="unplanned", detail=error))
        return self._upstreams.resolve(self.jobs_of(name, wanted, None), self.jobs)

    def jobs_of(self, name: str, cells: Sequence[Cell], blocked: Obstacle | None) -> list[Job]:
        """A recipe's cells as jobs that have no upstreams yet."""
        recipe = self.recipes[name]
        return [
            Job(
                **dict(cell),
                project=cell.publish_as or recipe.project,
                names={recipe.project: cell.publish_as} if cell.publish_as else {},
                version=versions.for_job(recipe.version, cell),
                blocked=blocked,
            )
            for cell in cells
        ]

    def skip(self, cell: Cell, reason: str) -> None:
        """Note why a cell gets no job."""
        self.skipped[cell.id] = Skipped(id=cell.id, reason=reason)

    def enter(self, name: str, jobs: Sequence[Job]) -> None:
        """Add a recipe's jobs. Those that can share a wheel are linked."""
        if jobs:
            frozen = [job for job in self.jobs.values() if job.recipe == name]
            self.jobs |= {job.id: job for job in share_wheels(jobs, frozen)}

    def twin(self, name: str, cells: Sequence[Cell]) -> str | None:
        """Another recipe of the night that builds this one's project for one of its targets."""
        project = self.recipes[name].project
        for other, recipe in self.recipes.items():
            same = other != name and recipe.project == project and not recipe.error
            theirs = ((self.jobs.get(f"{other}/{cell.target}"), cell) for cell in cells)
            if same and any(job and job.publish_as == cell.publish_as for job, cell in theirs):
                return other
        return None

    def close(self) -> Plan:
        """The plan as it now stands. Raises UsageError if it has no job."""
        notes = [*self.notes, *self._idle_recipes()]
        if not self.jobs:
            raise UsageError(f"there is nothing to build: {'; '.join(notes)}")
        plan = self.plan.replace(recipes=self.recipes)
        return plan.with_jobs(self.jobs, self.skipped.values(), notes)

    def _idle_recipes(self) -> list[str]:
        """A warning for each recipe whose every combination is left out."""
        busy = {job.recipe for job in self.jobs.values()}
        first = {s.id.partition("/")[0]: s for s in reversed(self.skipped.values())}
        return [f"{n} has no job ({s.id}: {s.reason})" for n, s in first.items() if n not in busy]

    def _left_out(self, cell: Cell) -> str | None:
        """Why a cell gets no job, now that its source is known; None if it gets one."""
        allowed = self.recipes[cell.recipe].requires_python
        if not admits(allowed, cell.target.python.minor):
            return f"the project has requires-python {allowed}"
        return missing_need(cell, self.jobs.__contains__)


def share_wheels(jobs: Sequence[Job], frozen: Sequence[Job]) -> list[Job]:
    """`jobs`, with those that share a wheel linked to their serving jobs, which may be `frozen`."""
    members = [job for job in (*frozen, *jobs) if not job.blocked and not job.served_by]
    served = sharing.serving_jobs(members, {job.id for job in frozen})
    covers: dict[str, tuple[Target, ...]] = defaultdict(tuple)
    for job in jobs:
        if job.id in served:
            covers[served[job.id]] += (job.target,)
    return [job.replace(served_by=served.get(job.id), covers=covers[job.id]) for job in jobs]
