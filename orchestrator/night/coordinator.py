"""What a command works with, and the night that it has open."""

import threading
from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property

from packaging.version import Version

from orchestrator.config.site import Site
from orchestrator.errors import NightwheelError
from orchestrator.index.catalog import lookup
from orchestrator.index.catalog.conditions import CatalogReader, Listings, conditions_of
from orchestrator.model.attempt import Outcome
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import JobRecord
from orchestrator.model.site import PoolSettings
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling.graph import Graph
from orchestrator.night.scheduling.outage import Outage
from orchestrator.plan.past import Past
from orchestrator.report.reporter import Reporter
from orchestrator.store.base import Store, StoreError

#: Is given a way to look at the night, and shows it until its context ends.
Progress = Callable[[Callable[[], Night]], AbstractContextManager[object]]


@dataclass(frozen=True, kw_only=True)
class Coordinator:
    """The process that carries a command out: its store, its site, and the pools that it uses.

    With `here` it builds every job itself. With `stands_in` it builds those of the pools that
    claim their own work, as a job of hosted CI does. `slots` holds for all that it builds itself.
    """

    store: Store
    site: Site
    here: bool = False
    stands_in: bool = False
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
    def catalogs(self) -> CatalogReader:
        """What says which wheels the index has now."""
        return CatalogReader(self.store)

    @cached_property
    def reporter(self) -> Reporter:
        """What keeps the dashboard up to date, and sends the alerts."""
        site = self.site
        return Reporter(
            self.store,
            public_url=site.public_url,
            dashboard=site.dashboard,
            alerts=site.alerts,
            retention=site.retention,
            catalogs=self.catalogs,
        )

    def _builds_itself(self, pool: PoolSettings) -> bool:
        return self.here or not pool.can.remote or (self.stands_in and pool.can.claims_own_work)


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The part of a night that one command works on, and how far it goes.

    `job_ids` are serving jobs in dependency order, with all their needs. `requested` are those
    whose rebuild this command asked for. Without `build`, only attempts that have finished are
    taken up. Without `publish`, nothing public is written: hosted runners have no right to.
    """

    job_ids: list[str]
    requested: Collection[str] = ()
    build: bool = True
    publish: bool = True


@dataclass(frozen=True)
class RunResult:
    """How a command leaves a night. `chosen` are the jobs that it was asked for.

    `errors` did not stop the work, but must not go unseen. `listings` are what the index has now.
    A night that `is_partial` has only the jobs that the command watched.
    """

    night: Night
    chosen: list[str]
    errors: list[NightwheelError] = field(default_factory=list)
    listings: Listings = field(default_factory=dict)
    is_partial: bool = False


@dataclass(kw_only=True)
class OpenNight:
    """A frozen night that a coordinator is working on. Every stage is given this one value.

    `trial` names a build outside any night, whose ledger lies in a store of its own and whose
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
    _versions: dict[str, set[Version]] = field(default_factory=dict)
    _asking: dict[str, threading.Lock] = field(default_factory=dict)

    @property
    def store(self) -> Store:
        """The store that holds the night's sources, wheels and logs."""
        return self.coordinator.store

    @property
    def site(self) -> Site:
        """The site file."""
        return self.coordinator.site

    @cached_property
    def graph(self) -> Graph:
        """Which job waits for which, in the plan that this command began with."""
        return Graph(self.plan.jobs)

    @cached_property
    def outage(self) -> Outage:
        """How long the store has been failing this command."""
        return Outage(self.site.outage)

    def job(self, job_id: str) -> Job:
        """The job as planned, or with the settings of its last rebuild."""
        return self.ledger[job_id].job or self.graph.jobs[job_id]

    def as_need(self, record: JobRecord) -> JobRecord:
        """The record as a dependent must take it: nothing is built against a withdrawn wheel."""
        gone = record.wheel and record.wheel.sha256 in self._withdrawn
        return record.replace(state="failed") if gone else record

    def look_for_withdrawn(self) -> None:
        """Learn which of the night's wheels have been yanked or pruned."""
        view = self.view()
        conditions = conditions_of(view, self.coordinator.catalogs.listings(view)).values()
        self._withdrawn = {c.wheel.sha256 for c in conditions if c.withdrawn and c.wheel}

    def last_good(self, job: Job) -> Outcome | None:
        """The outcome that gave the job its wheel on its recipe's last night."""
        night = self.past.last_night(job.recipe)
        record = night.records.get(job.id) if night else None
        return record.made if record else None

    def is_new_version(self, job: Job) -> bool:
        """Whether the index had no file of the job's version when this command first asked.

        It may have had some from a run that was discarded, or from before a backup was restored.
        """
        if self.plan.recipes[job.recipe].built_on != self.plan.night:
            return False
        with self._asking.setdefault(job.project, threading.Lock()):
            if job.project not in self._versions:
                self._versions[job.project] = lookup.versions(self.store, job.project)
        return Version(job.version) not in self._versions[job.project]

    def view(self) -> Night:
        """The night at this moment, as far as the ledger watches it."""
        if (only := self.ledger.only) is None:
            return self.ledger.view(self.plan)
        jobs = tuple(job for job in self.plan.jobs if job.serving_job in only)
        return self.ledger.view(self.plan.replace(jobs=jobs))

    def result(self, chosen: list[str]) -> RunResult:
        """What the command has to show."""
        view = self.view()
        listings = self.coordinator.catalogs.listings(view)
        return RunResult(view, chosen, self.errors, listings, self.ledger.only is not None)

    def note(self, error: NightwheelError) -> None:
        """Keep an error for the end of the command, once."""
        if str(error) not in map(str, self.errors):
            self.errors.append(error)

    def persevere(self, work: Callable[[], object]) -> None:
        """Do some work that is safe to repeat. An outage is waited out, and any other error noted.

        Only a store that has stayed away too long ends the command.
        """
        try:
            self.outage.outlast(work)
        except NightwheelError as error:
            if isinstance(error, StoreError) and self.outage.is_too_long:
                raise
            self.note(error)
