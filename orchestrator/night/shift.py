"""Carry out some jobs of a frozen night: what `run` and `rebuild` have in common."""

from collections.abc import Callable, Collection, Mapping
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import cached_property

from orchestrator.config.site import Site
from orchestrator.errors import NightwheelError
from orchestrator.index.publishing import nightly
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.record import BUILT
from orchestrator.model.site import PoolSettings
from orchestrator.night import respin
from orchestrator.night.publishing import after_publish
from orchestrator.night.publishing.publisher import Publisher
from orchestrator.night.publishing.withdrawn import warn_of_withdrawn
from orchestrator.night.records.ledger import Ledger
from orchestrator.night.scheduling import estimates
from orchestrator.night.scheduling.assignments import Assigner
from orchestrator.night.scheduling.board import Board
from orchestrator.night.scheduling.graph import Graph
from orchestrator.night.scheduling.periodic import Periodic
from orchestrator.night.scheduling.routing import Router
from orchestrator.night.scheduling.scheduler import Scheduler
from orchestrator.plan.past import Past
from orchestrator.report.reporter import Reporter
from orchestrator.store import nights
from orchestrator.store.base import Store

#: Is given a way to look at the night, and shows it until its context ends.
Progress = Callable[[Callable[[], Night]], AbstractContextManager[object]]

_PUBLISH_EVERY = 0.5
_REPORT_EVERY = 5


@dataclass(frozen=True, kw_only=True)
class Coordinator:
    """What a command works with. `pools` are the site's, as its flags adjust them."""

    store: Store
    site: Site
    pools: Mapping[str, PoolSettings]
    progress: Progress = lambda _: nullcontext()

    def reporter(self) -> Reporter:
        site = self.site
        return Reporter(
            self.store, public_url=site.public_url, dashboard=site.dashboard, alerts=site.alerts
        )


def collecting(*steps: Callable[[], object]) -> list[NightwheelError]:
    """Take each step, whatever became of those before it."""
    errors = []
    for step in steps:
        try:
            step()
        except NightwheelError as error:
            errors.append(error)
    return errors


def schedule(
    coordinator: Coordinator,
    assigner: Assigner,
    job_ids: Collection[str],
    build: bool = True,
    requested: Collection[str] = (),
) -> None:
    """Return once each of the jobs is staged or has ended otherwise."""
    graph = assigner.graph
    unbuilt = [job_id for job_id in job_ids if assigner.ledger[job_id].state not in BUILT]
    if not unbuilt:
        return
    priority = graph.remaining_paths(estimates.expected_seconds(assigner.past, graph))
    with closing(Router(coordinator.pools, coordinator.store, unbuilt)) as router:
        board = Board(assigner, router, job_ids, priority, build=build, requested=requested)
        Scheduler(assigner, router, board).run()


@dataclass(frozen=True, kw_only=True)
class Shift:
    """`job_ids` are builders in dependency order, with all their needs.

    Without `publish` nothing public is written: hosted runners have no right to.
    """

    coordinator: Coordinator
    plan: Plan
    ledger: Ledger
    past: Past
    job_ids: list[str]
    requested: Collection[str] = ()
    build: bool = True
    publish: bool = True

    def work(self) -> tuple[Night, list[NightwheelError]]:
        """What was built is published and reported even if a pool was out of reach."""
        if not self.publish:
            respin.follow(self.ledger, self.plan)
            errors = collecting(self._schedule)
            self.ledger.refresh()
            return self._view(), errors
        reporter = self.coordinator.reporter()
        try:
            errors = self._build_and_publish(reporter)
        except KeyboardInterrupt:
            reporter.update(self._view())
            raise
        # A respin may have changed the plan, and another run may have added to it.
        night = self.ledger.view(
            nights.read_plan(self.coordinator.store, self.plan.night) or self.plan
        )
        nightly.settle(self.coordinator.store, night)
        reporter.finish(night)
        warn_of_withdrawn(self.coordinator.store, night)
        return night, errors

    def deliver(self) -> None:
        if self.coordinator.site.after_publish:
            after_publish.deliver(self.coordinator.site.after_publish, self.ledger, self.job_ids)

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.plan.jobs)

    def _build_and_publish(self, reporter: Reporter) -> list[NightwheelError]:
        publisher = Publisher(self.plan, self._graph, self.ledger, self.job_ids)
        nightly.begin(self.coordinator.store, self.plan)
        respin.follow(self.ledger, self.plan)
        due: set[tuple[str, int]] = set()
        while True:
            with (
                Periodic(
                    "update the dashboard", lambda: reporter.update(self._view()), _REPORT_EVERY
                ),
                Periodic("publish", publisher.publish_meanwhile, _PUBLISH_EVERY),
            ):
                errors = collecting(self._schedule)
            self.ledger.refresh()
            errors += collecting(publisher.publish)
            # Publishing may send a job back, and so may somebody's `rebuild`.
            before, due = due, self._due()
            if errors or not self.build or due <= before:
                return errors

    def _schedule(self) -> None:
        assigner = Assigner(
            store=self.coordinator.store,
            site=self.coordinator.site,
            plan=self.plan,
            graph=self._graph,
            ledger=self.ledger,
            past=self.past,
        )
        with self.coordinator.progress(self._view):
            schedule(self.coordinator, assigner, self.job_ids, self.build, self.requested)

    def _due(self) -> set[tuple[str, int]]:
        records = (self.ledger[job_id] for job_id in self.job_ids)
        return {(r.id, r.revision) for r in records if r.state in ("pending", "running")}

    def _view(self) -> Night:
        return self.ledger.view(self.plan)
