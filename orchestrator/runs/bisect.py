"""Find the commit that broke a job, after making sure that a commit did."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

from orchestrator.config.load import Config
from orchestrator.errors import NightwheelError, UsageError
from orchestrator.index.conditions import read_conditions
from orchestrator.model.job import Job
from orchestrator.model.plan import Commit, Run
from orchestrator.model.record import LISTED
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select_one
from orchestrator.plan.sources import fetching
from orchestrator.runs import run_ids
from orchestrator.runs.coordinator import Coordinator
from orchestrator.runs.scheduling.graph import Graph
from orchestrator.runs.trials import trial
from orchestrator.store import layout, runs
from orchestrator.text.logs import log


@dataclass(frozen=True)
class TriedCommit:
    """A commit that was built, and whether that gave a wheel."""

    commit: str
    good: bool
    reason: str


@dataclass(frozen=True, kw_only=True)
class Bisection:
    """What `bisect` found.

    `world`: the last good commit fails too. `flaky`: the failing commit builds after all.
    """

    job: str
    verdict: Literal["commit", "world", "flaky"]
    good: str
    bad: str
    culprit: Commit | None = None
    steps: list[TriedCommit]


def bisect(
    coordinator: Coordinator, config: Config, selector: str, run_id: RunId | None, good: str | None
) -> Bisection:
    """Search the commits between the job's last good build and its failed one."""
    night = run_ids.read_run(coordinator.store, run_id)
    planned = night.jobs[select_one(selector, night.jobs)]
    job = night.jobs[planned.serving_job]
    record, bad = night.record(job), night.plan.recipes[job.recipe].source.commit
    if record.state not in ("failed", "rejected") or not record.attempts:
        raise UsageError(f"{job.id} is {record.state}: only a failed build can be bisected")
    if not bad or job.recipe not in config.recipes:
        raise UsageError(f"{job.id} was not built from a git repository that a recipe names")
    good = good or _last_good_commit(coordinator, night, job)
    with fetching.scratch_folder() as scratch:
        return _CommitSearch(coordinator, config, night, job, scratch).between(good, bad)


def _last_good_commit(coordinator: Coordinator, night: Run, job: Job) -> str:
    for run_id in reversed(runs.run_ids(coordinator.store)):
        plan = None
        if run_id < night.plan.night:
            plan = runs.unless_damaged(runs.read_plan, coordinator.store, run_id)
        earlier = next((j for j in plan.jobs if j.id == job.id), None) if plan else None
        if plan and earlier and (commit := plan.recipes[job.recipe].source.commit):
            key = layout.record(run_id, earlier.serving_job)
            record = runs.read_records(coordinator.store, [key]).get(earlier.serving_job)
            if record and record.state in LISTED:
                return commit
    raise UsageError(f"no earlier night has a good wheel of {job.id}; name a commit with --good")


@dataclass(frozen=True)
class _CommitSearch:
    """A search over commits, each built with the failed job's settings, needs and upstreams."""

    coordinator: Coordinator
    config: Config
    night: Run
    job: Job
    scratch: Path
    steps: list[TriedCommit] = field(default_factory=list)

    def between(self, good_ref: str, bad: str) -> Bisection:
        good = self._check_out(good_ref).source.commit
        repository = self._check_out(bad).repository
        assert good
        assert repository
        suspects = repository.commits(good)[::-1]
        if not suspects and good != bad:
            raise UsageError(f"the failing commit {bad[:10]} does not come after {good[:10]}")
        if not self._builds(good):
            return self._verdict("world", good, bad)
        culprit = self._first_bad(suspects)
        return self._verdict("commit" if culprit else "flaky", good, bad, culprit)

    def _first_bad(self, suspects: tuple[Commit, ...]) -> Commit | None:
        """The first commit that fails to build, by binary search; None if they all build."""
        low, high = 0, len(suspects)
        while low < high:
            middle = (low + high - 1) // 2
            low, high = (middle + 1, high) if self._is_good(suspects[middle].sha) else (low, middle)
        return suspects[low] if low < len(suspects) else None

    def _is_good(self, commit: str) -> bool:
        """Whether the commit builds. It is not built if a commit run has this job's wheel."""
        store = self.coordinator.store
        for run_id in self._commit_runs.get(commit, ()):
            run = runs.unless_damaged(runs.read_run, store, run_id)
            if run and run.plan.commit == commit and (job := run.jobs.get(self.job.id)):
                condition = read_conditions(store, run)[job.id]
                same = job.settings == self.job.settings
                if same and condition.installable and not run.plan.borrows(job.recipe):
                    self.steps.append(TriedCommit(commit, True, f"the run {run_id} has its wheel"))
                    log.info("good", commit=commit[:10], wheel_of=str(run_id))
                    return True
        return self._builds(commit)

    @cached_property
    def _commit_runs(self) -> dict[str, list[RunId]]:
        return runs.commit_runs(self.coordinator.store)

    def _check_out(self, ref: str) -> fetching.Checkout:
        recipe = self.config.recipes[self.job.recipe]
        table = fetching.at_ref(recipe.source, recipe.path, ref)
        return fetching.fetch(table, recipe.path, self.scratch / "source")

    def _builds(self, commit: str) -> bool:
        checkout, plan = self._check_out(commit), self.night.plan
        fetching.upload(self.coordinator.store, checkout, self.scratch)
        source = fetching.with_checkouts(
            checkout.source, plan.recipes[self.job.recipe].source.checkouts
        )
        recipe = plan.recipes[self.job.recipe].replace(source=source)
        plan = plan.replace(recipes=plan.recipes | {self.job.recipe: recipe})
        needed = Graph(plan.jobs).all_needs(self.job.id)
        needs = [self.night.record(self.night.jobs[need]) for need in needed]
        with trial(self.coordinator, plan, [self.job.id], given=needs) as tried:
            record = tried.record(self.job)
        diagnosis = record.last_outcome.diagnosis if record.last_outcome else None
        if record.state not in ("staged", "failed", "rejected") or (
            diagnosis and diagnosis.transient
        ):
            raise NightwheelError(
                f"{commit[:10]} could not be judged ({record.state}): {record.reason}"
            )
        self.steps.append(TriedCommit(commit, record.state == "staged", record.reason))
        log.info("good" if self.steps[-1].good else "bad", commit=commit[:10])
        return self.steps[-1].good

    def _verdict(
        self,
        verdict: Literal["commit", "world", "flaky"],
        good: str,
        bad: str,
        culprit: Commit | None = None,
    ) -> Bisection:
        return Bisection(
            job=self.job.id, verdict=verdict, good=good, bad=bad, culprit=culprit, steps=self.steps
        )
