"""What a command works with: its store and pools, and the run that it has open."""

import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property
from typing import ParamSpec

from packaging.version import Version

from orchestrator.config.site import AbsentSite, Site
from orchestrator.errors import DiscardedError, NightwheelError
from orchestrator.index.catalog import Catalog
from orchestrator.index.conditions import Listings, read_conditions, read_listings
from orchestrator.index.journal import read_catalog
from orchestrator.model.attempt import Outcome
from orchestrator.model.job import Inputs, Job
from orchestrator.model.plan import Plan, Run
from orchestrator.model.record import JobRecord, Rebuild
from orchestrator.model.site import PoolSettings
from orchestrator.plan.inputs import PlannedInputs
from orchestrator.plan.past import Past
from orchestrator.report.reporter import Reporter
from orchestrator.report.settings import ReportSettings
from orchestrator.runs.records.ledger import Ledger
from orchestrator.runs.scheduling.graph import Graph
from orchestrator.runs.scheduling.repeating import Outage
from orchestrator.store import layout, runs
from orchestrator.store.base import Store, StoreError

P = ParamSpec("P")

#: Shows progress until its context ends. It is given a function that returns the current run.
Progress = Callable[[Callable[[], Run]], AbstractContextManager[object]]


@dataclass(frozen=True, kw_only=True)
class Coordinator:
    """The process that carries a command out: its store, its site, and the pools that it uses.

    With `here` it builds every job itself. `stands_in` marks a job of hosted CI, which builds the
    jobs of external pools; `as_pool` is the pool that it says it belongs to. `slots` limits all
    that it builds itself.
    """

    store: Store
    site: Site
    here: bool = False
    stands_in: bool = False
    as_pool: str | None = None
    slots: int | None = None
    progress: Progress = lambda _: nullcontext()

    @cached_property
    def pools(self) -> Mapping[str, PoolSettings]:
        """The site's pools, as the command's flags adjust them."""
        return {
            name: pool.on_this_machine(self.slots) if self._builds_itself(pool) else pool
            for name, pool in self.site.pools.items()
        }

    @cached_property
    def reporter(self) -> Reporter:
        """What keeps the dashboard up to date, and sends the alerts."""
        site = self.site
        settings = ReportSettings(
            public_url=site.public_url,
            dashboard=site.dashboard,
            alerts=site.alerts,
            retention=site.retention,
            third_party=site.links_to_other_indexes,
        )
        given = None if isinstance(site, AbsentSite) else settings
        return Reporter(self.store, given)

    def open(self, plan: Plan, only: Collection[str] | None = None) -> "OpenRun":
        """Begin to work on a frozen run. With `only`, just those jobs' records are read."""
        ledger, past = Ledger(self.store, plan.night, only), Past(self.store, plan.night, only)
        ledger.refresh()
        return OpenRun(coordinator=self, plan=plan, ledger=ledger, past=past)

    def leaves_to_ci(self, pool: str, *ours: str) -> bool:
        """Whether a pool's work is for some other job of hosted CI.

        A hosted job does that of its own pool, and of the pools `ours`.
        """
        external = pool in self.site.pools and self.site.pools[pool].can.claims_own_work
        return external and not self.here and not (self.stands_in and pool in (self.as_pool, *ours))

    def _builds_itself(self, pool: PoolSettings) -> bool:
        return self.here or not pool.can.remote or (self.stands_in and pool.can.claims_own_work)


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The part of a run that one command works on, and how far it goes.

    `job_ids` are the chosen jobs; `OpenRun.jobs_in` adds what they need. `requested` are those
    whose rebuild this command asked for. Without `build`, only attempts that have finished are
    taken up. Without `publish`, nothing public is written: hosted runners have no right to.
    """

    job_ids: list[str]
    requested: Collection[str] = ()
    build: bool = True
    publish: bool = True


@dataclass(frozen=True)
class RunResult:
    """How a command leaves a run. `chosen` are the jobs that it was asked for.

    `errors` did not stop the work, but must not go unseen. `listings` are what the index has now.
    A result that `is_partial` has only the jobs that the command watched.
    """

    night: Run
    chosen: list[str]
    errors: list[NightwheelError] = field(default_factory=list)
    listings: Listings = field(default_factory=dict)
    is_partial: bool = False


@dataclass(kw_only=True)
class OpenRun:
    """A frozen run that a coordinator is working on. Every stage is given this one value.

    `plan` is the newest that this process has read; `catch_up` reads it again.
    `trial` names a build outside any run, whose ledger lies in a store of its own and whose
    wheels get no build number. `errors` are those that have not stopped the work.
    """

    coordinator: Coordinator
    plan: Plan
    ledger: Ledger
    past: Past
    trial: str | None = None
    profile: str | None = None
    errors: list[NightwheelError] = field(default_factory=list)
    _withdrawn: set[str] = field(default_factory=set)
    _catalogs: dict[str, Catalog] = field(default_factory=dict)
    _versions: dict[str, set[Version]] = field(default_factory=dict)
    _asking: dict[str, threading.Lock] = field(default_factory=dict)
    _graph: tuple[Plan, Graph] | None = None
    _reading: threading.Lock = field(default_factory=threading.Lock)

    @property
    def store(self) -> Store:
        """The store that holds the run's sources, wheels and logs."""
        return self.coordinator.store

    @property
    def site(self) -> Site:
        """The site file."""
        return self.coordinator.site

    @property
    def graph(self) -> Graph:
        """Which job of the plan waits for which."""
        plan, known = self.plan, self._graph
        if not known or known[0] is not plan:
            self._graph = known = plan, Graph(plan.jobs)
        return known[1]

    @cached_property
    def outage(self) -> Outage:
        """How long the store has been failing this command."""
        return Outage(self.site.outage)

    def catch_up(self, *, in_doubt: bool = False) -> None:
        """Read the plan again, for the revisions that others have added.

        Raises DiscardedError if the run is gone. `discard` deletes the plan last, so with
        `in_doubt` it also looks for a discard that is under way.
        """
        if self.trial:
            return
        run_id = self.plan.night
        with self._reading:
            stored = runs.read_plan(self.store, run_id)
            in_doubt = in_doubt or self.ledger.has_lost
            is_going = in_doubt and self.store.stat(layout.discarding(run_id))
            if is_going or not stored or stored.frozen_at != self.plan.frozen_at:
                raise DiscardedError(
                    f"{run_id} was discarded while this command worked on it, so it stops here"
                )
            if stored != self.plan:
                self.plan = stored

    def catch_up_with(self, record: JobRecord) -> bool:
        """Catch up if the record is ahead of the plan, or gone. Says whether the plan changed."""
        plan, last = self.plan, record.rebuilds[-1] if record.rebuilds else None
        if self.ledger.has_lost or (last and not _knows(plan, last)):
            self.catch_up()
        return self.plan is not plan

    def jobs_in(self, scope: Scope) -> list[str]:
        """The serving jobs that the scope comes to in the current plan, needs first.

        A trial is given the needs that it does not name.
        """
        graph = self.graph
        return scope.job_ids if self.trial else graph.with_needs(graph.jobs.keys() & scope.job_ids)

    def job(self, job_id: str) -> Job:
        """The job as the current plan has it."""
        return self.graph.jobs[job_id]

    def inputs(self, job_id: str) -> Inputs:
        """What decides the job's wheel, if this process starts it now.

        After a failed rebuild, a need's wheel was made from other inputs than the plan has.
        """
        recipes = self.plan.recipes_for(self.job(job_id))
        planned = PlannedInputs(recipes, self.graph.jobs, self.site.pools)[job_id]
        given = {
            self.job(need).project: made.inputs.portable_digest
            for need in self.graph.direct_needs(job_id)
            if (made := self.ledger[need].made) and made.inputs
        }
        return planned.replace(needs=planned.needs | given)

    def as_need(self, record: JobRecord) -> JobRecord:
        """A need's record, as failed if its wheel is withdrawn: nothing is built against that."""
        gone = record.wheel and record.wheel.sha256 in self._withdrawn
        return record.replace(state="failed") if gone else record

    def look_for_withdrawn(self) -> None:
        """Learn which of the run's wheels have been yanked or pruned."""
        conditions = read_conditions(self.store, self.view()).values()
        self._withdrawn = {c.wheel.sha256 for c in conditions if c.withdrawn and c.wheel}

    def last_good(self, job: Job) -> Outcome | None:
        """The outcome that gave the job its wheel on its recipe's last night."""
        if job.blocked or (self.ledger.only is not None and job.id not in self.ledger.only):
            return None  # it is not built here, and looking back could read every stored plan
        night = self.past.last_night(job.recipe)
        record = night.records.get(job.id) if night else None
        return record.made if record else None

    def is_new_version(self, job: Job) -> bool:
        """Whether the index had no file of the job's version when this command first asked.

        It may have had some from a run that was discarded, or from before a backup was restored.
        """
        if self.plan.recipes[job.recipe].built_on != self.plan.night:
            return False
        if job.project not in self._versions:
            self._versions[job.project] = self.catalog(job.project).versions
        return Version(job.version) not in self._versions[job.project]

    def catalog(self, project: str) -> Catalog:
        """What the index had of a project when this command first asked."""
        with self._asking.setdefault(project, threading.Lock()):
            if project not in self._catalogs:
                self._catalogs[project] = read_catalog(self.store, project)
        return self._catalogs[project]

    def view(self) -> Run:
        """The run at this moment, as far as the ledger watches it."""
        if (only := self.ledger.only) is None:
            return self.ledger.view(self.plan)
        jobs = tuple(job for job in self.plan.jobs if job.serving_job in only)
        return self.ledger.view(self.plan.replace(jobs=jobs))

    def result(self, chosen: list[str]) -> RunResult:
        """What the command has to show."""
        view = self.view()
        listings = read_listings(self.store, view)
        chosen = [job_id for job_id in chosen if job_id in self.graph.jobs]
        return RunResult(view, chosen, self.errors, listings, self.ledger.only is not None)

    def note(self, error: NightwheelError) -> None:
        """Keep an error for the end of the command, once."""
        if str(error) not in map(str, self.errors):
            self.errors.append(error)

    def persevere(self, work: Callable[P, object], *args: P.args, **kwargs: P.kwargs) -> None:
        """Do some work that is safe to repeat. An outage is waited out, and any other error noted.

        Only a discard, or a store that has stayed away too long, ends the command.
        """
        try:
            self.outage.outlast(lambda: work(*args, **kwargs))
        except NightwheelError as error:
            is_away = isinstance(error, StoreError) and self.outage.is_too_long
            if is_away or isinstance(error, DiscardedError):
                raise
            self.note(error)


def _knows(plan: Plan, rebuild: Rebuild) -> bool:
    is_decided = rebuild.verdict in ("switched", "refused")
    return bool((plan.verdict_on if is_decided else plan.revision)(rebuild.revision))
