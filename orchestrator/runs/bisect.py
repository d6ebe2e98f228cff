"""Find the commit that broke a job or its wheel, after making sure that a commit did."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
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
from orchestrator.model.settings import Waiver
from orchestrator.model.target import Platform
from orchestrator.nightlies.environments import Command, Environments, Tried, interpreter
from orchestrator.nightlies.search import Search, Verdict
from orchestrator.plan.sources import fetching, origins
from orchestrator.runs import run_ids
from orchestrator.runs.coordinator import Coordinator
from orchestrator.runs.scheduling.graph import Graph
from orchestrator.runs.trials import trial
from orchestrator.store import layout, runs
from orchestrator.store.base import MissingKeyError
from orchestrator.system import environment
from orchestrator.text.logs import log
from orchestrator.verify.comparison import Comparison, compare_wheels

_Verdict = Literal["commit", "world", "flaky", "passes", "skipped"]
#: Where the command judges, an old commit is not at fault for lacking what later nights added.
_UNCOMPARED = Waiver(rule="regression", reason="The command of `bisect` judges this wheel")


@dataclass(frozen=True, kw_only=True)
class CommitBisection:
    """What `bisect` found.

    `world`: the last good commit fails too. `flaky`: the failing commit builds after all.
    `passes`: the command does not fail. `skipped`: any of the `suspects` may be to blame.
    `decisive` is the trial that shows it, and `comparison` is of the wheels before and after.
    """

    job: str
    verdict: _Verdict
    good: str
    bad: str
    suspects: tuple[Commit, ...]
    steps: list[tuple[str, Tried]]
    decisive: Tried
    comparison: Comparison | None

    @property
    def culprit(self) -> Commit | None:
        """The commit to blame."""
        return self.suspects[0] if self.verdict == "commit" else None


def bisect(
    coordinator: Coordinator,
    config: Config,
    selector: str,
    run_id: RunId | None,
    ends: tuple[str | None, str | None],
    command: Command | None = None,
) -> CommitBisection:
    """Search the commits that led to a job's failed build, or to a wheel that fails `command`.

    `ends` may name a good and a bad commit.
    """
    night = run_ids.read_run(coordinator.store, run_id)
    planned = night.jobs[select_one(selector, night.jobs)]
    job = night.jobs[planned.serving_job]
    record, own = night.record(job), night.plan.recipes[job.recipe].source.followed.commit
    if not command and (record.state not in ("failed", "rejected") or not record.attempts):
        raise UsageError(
            f"{job.id} is {record.state}, and no build failed; to find what broke its wheel, "
            "give a command that fails with it as --run"
        )
    if not own or job.recipe not in config.recipes:
        raise UsageError(f"{job.id} was not built from a git repository that a recipe names")
    if command and (job.is_sdist or planned.target.platform != Platform.host()):
        raise UsageError(f"--run installs the wheel here, and {planned.id} is not for this machine")
    with fetching.scratch_folder() as scratch:
        python = interpreter(planned.target.python) if command else None
        keys = environment.of_the_site(command.line) if command else ()
        environments = Environments(command, python, scratch, keys) if command and python else None
        search = _CommitSearch(coordinator, config, night, planned, scratch, environments)
        bad = search.resolve(ends[1]) if ends[1] else own
        good = search.resolve(ends[0]) if ends[0] else None
        return search.of_command(good, bad) if command else search.of_build(good, bad)


@dataclass(frozen=True)
class _CommitSearch:
    """A search over commits. One without a wheel is built with the night's settings and needs.

    With `environments` a commit is judged by the user's command, and otherwise by its build.
    """

    coordinator: Coordinator
    config: Config
    night: Run
    planned: Job
    scratch: Path
    environments: Environments | None
    steps: list[tuple[str, Tried]] = field(default_factory=list)
    #: By commit: the night that has its wheel, and the wheel of its last trial.
    nights: dict[str, Run] = field(default_factory=dict)
    wheels: dict[str, Path] = field(default_factory=dict)

    @cached_property
    def job(self) -> Job:
        return self.night.jobs[self.planned.serving_job]

    def of_build(self, good: str | None, bad: str) -> CommitBisection:
        if not (good := good or next((commit for commit, _ in self._earlier_nights()), None)):
            raise self._no_good_night()
        suspects = self._between(good, bad)
        if self._build(good) != "good":
            return self._found("world", good, bad)
        # The failing commit is tried too, if all before it build.
        _, at = Search(lambda at: self._judge(suspects[at].sha)).narrow(-1, len(suspects))
        return self._found("commit" if suspects[at:] else "flaky", good, bad, suspects[at : at + 1])

    def of_command(self, good: str | None, bad: str) -> CommitBisection:
        if bad == self.night.plan.recipes[self.job.recipe].source.followed.commit:
            self.nights[bad] = self.night
        if (verdict := self._judge(bad)) == "skip":
            raise self._cannot_try(bad)
        if verdict == "good":
            return self._found("passes", bad, bad)
        if not good:
            good, bad = self._among_nights(bad)
        elif (verdict := self._judge(good)) == "skip":
            raise self._cannot_try(good)
        if dict(self.steps)[good].verdict == "bad" or not (suspects := self._between(good, bad)):
            return self._found("world", good, bad)
        low, high = Search(lambda at: self._judge(suspects[at].sha)).narrow(-1, len(suspects) - 1)
        # The good wheel had another night's needs and tools, so they may be what changed.
        if low < 0 and good in self.nights and self._build(good) == "bad":
            return self._found("world", good, bad)
        left, before = suspects[low + 1 : high + 1], suspects[low].sha if low >= 0 else good
        comparison = compare_wheels(self.wheels[before], self.wheels[left[-1].sha])
        comparison = replace(comparison, commits=left, all_commits=True)
        return self._found("skipped" if left[1:] else "commit", good, bad, left, comparison)

    def _among_nights(self, bad: str) -> tuple[str, str]:
        """The commits of the last good and the first bad night. Nothing is built for this."""
        row = [*reversed([*self._earlier_nights()]), (bad, self.nights.get(bad))]

        def judge(at: int) -> Verdict:
            commit, night = row[at]
            self.nights[commit] = night or self.night
            return self._with_listed_wheel(commit) or "skip"

        search = Search(judge)
        search.verdicts[len(row) - 1] = "bad"
        if (good := search.good_before(len(row) - 1)) is None:
            raise self._no_good_night()
        good, first_bad = search.narrow(good, len(row) - 1)
        self.nights[row[good][0]] = row[good][1] or self.night
        return row[good][0], row[first_bad][0]

    def _earlier_nights(self) -> Iterator[tuple[str, Run]]:
        """The earlier nights that listed a wheel of the job, newest first, with their commits."""
        store, own = self.coordinator.store, self.night.plan.night
        for run_id in (each for each in reversed(runs.run_ids(store)) if each < own):
            plan = runs.unless_damaged(runs.read_plan, store, run_id)
            earlier = (
                next((j for j in plan.jobs if j.id == self.planned.id), None) if plan else None
            )
            if plan and earlier and (commit := plan.recipes[earlier.recipe].source.followed.commit):
                jobs = {earlier.serving_job, *Graph(plan.jobs).all_needs(earlier.id)}
                night = runs.with_records(store, plan, jobs)
                if night.record(earlier).state in LISTED:
                    yield commit, night

    def _judge(self, commit: str) -> Verdict:
        return self._with_listed_wheel(commit) or self._build(commit)

    def _with_listed_wheel(self, commit: str) -> Verdict | None:
        """The verdict on the wheel that a night or a commit run has of the commit, if any has."""
        nights = [self.nights[commit]] if commit in self.nights else self._commit_runs_of(commit)
        for run in nights:
            if not self.environments:
                reason = f"the run {run.plan.night} has its wheel"
                return self._note(commit, Tried("good", reason))
            if tried := self._run_command(commit, run):
                return self._note(commit, tried)
        return None

    def _commit_runs_of(self, commit: str) -> Iterable[Run]:
        store = self.coordinator.store
        for run_id in runs.commit_runs(store, commit):
            run = runs.unless_damaged(runs.read_run, store, run_id)
            if run and run.plan.commit == commit and (job := run.jobs.get(self.job.id)):
                is_own = job.settings == self.job.settings and not run.plan.borrows(job.recipe)
                if is_own and read_conditions(store, run)[job.id].installable:
                    yield run

    def _build(self, commit: str) -> Verdict:
        log.info("building", commit=commit[:10])
        checkout, plan = self._check_out(commit), self.night.plan
        fetching.upload(self.coordinator.store, checkout, self.scratch)
        frozen = plan.recipes[self.job.recipe].source
        own = self.config.recipes[self.job.recipe].packages_checkout
        facts = checkout.source.model_dump(include={"ref", "commit", "digest", "snapshot"})
        seconds = [each.replace(**facts) if each.name == own else each for each in frozen.checkouts]
        source = fetching.with_checkouts(frozen if own else checkout.source, seconds)
        recipe = plan.recipes[self.job.recipe].replace(source=source)
        plan = plan.replace(recipes=plan.recipes | {self.job.recipe: recipe})
        if self.environments:
            verify = self.job.settings.verify
            verify = verify.replace(waive=(*verify.waive, _UNCOMPARED))
            job = self.job.replace(settings=self.job.settings.replace(verify=verify))
            plan = plan.replace(jobs=tuple(job if j.id == job.id else j for j in plan.jobs))
        graph = Graph(plan.jobs)
        needed = {*graph.all_needs(self.job.id), *graph.all_needs(self.planned.id)}
        needs = [self.night.record(self.night.jobs[need]) for need in needed]
        with trial(self.coordinator, plan, [self.job.id], given=needs) as run:
            record = run.record(self.job)
            tried = self._run_command(commit, run) if record.state == "staged" else None
        diagnosis = record.last_outcome.diagnosis if record.last_outcome else None
        if record.state not in ("staged", "failed", "rejected") or (
            diagnosis and diagnosis.transient
        ):
            raise NightwheelError(
                f"{commit[:10]} could not be judged ({record.state}): {record.reason}"
            )
        if self.environments:
            return self._note(commit, tried or Tried("skip", f"it gave no wheel: {record.reason}"))
        return self._note(
            commit, Tried("good" if record.state == "staged" else "bad", record.reason)
        )

    def _run_command(self, commit: str, run: Run) -> Tried | None:
        """Try the run's wheel, with that run's needs and upstreams. None if one of them is gone."""
        if not self.environments or self.planned.id not in run.jobs:
            return None
        ids = (*Graph(run.plan.jobs).all_needs(self.planned.id), self.planned.id)
        jobs = [run.jobs[job_id] for job_id in ids]
        upstreams = [upstream for job in jobs for upstream in job.upstreams]
        files = {name: self._download(run, job, name) for job in jobs for name in job.projects}
        if not (own := files[self.planned.project]) or not all(files.values()):
            return None
        self.wheels[commit] = own
        wheels = {project: file.as_uri() for project, file in files.items() if file}
        wheels |= {upstream.project: upstream.url for upstream in upstreams}
        return self.environments.try_out(wheels, list(dict.fromkeys(u.index for u in upstreams)))

    def _download(self, run: Run, job: Job, project: str) -> Path | None:
        made = run.record(job).wheel
        if not (wheel := made and next((w for w in made.also if w.project == project), made)):
            return None
        (file := self.scratch / wheel.sha256[:16] / wheel.filename).parent.mkdir(exist_ok=True)
        for key in () if file.exists() else (layout.file(wheel.sha256, wheel.filename), wheel.key):
            with suppress(MissingKeyError):
                self.coordinator.store.download(key, file)
                break
        return file if file.exists() else None

    def resolve(self, ref: str) -> str:
        commit = self._check_out(ref).source.commit
        assert commit
        return commit

    def _between(self, good: str, bad: str) -> tuple[Commit, ...]:
        """The commits after `good` up to `bad`, oldest first."""
        repository = self._check_out(bad).repository
        assert repository
        if not (suspects := repository.commits(good)[::-1]) and good != bad:
            raise UsageError(f"the failing commit {bad[:10]} does not come after {good[:10]}")
        return suspects

    def _check_out(self, ref: str) -> fetching.Checkout:
        recipe = self.config.recipes[self.job.recipe]
        table = origins.source_at(recipe.followed, recipe.path, ref)
        return fetching.fetch(table, recipe.path, self.scratch / "source")

    def _note(self, commit: str, tried: Tried) -> Verdict:
        self.steps.append((commit, tried))
        return tried.logged(commit=commit[:10])

    def _no_good_night(self) -> UsageError:
        return UsageError(
            f"no earlier night has a good wheel of {self.job.id}; name a commit with --good"
        )

    def _cannot_try(self, commit: str) -> UsageError:
        tried = dict(self.steps)[commit]
        return UsageError(f"{commit[:10]} cannot be tried: {tried.reason}\n{tried.output}".strip())

    def _found(
        self,
        verdict: _Verdict,
        good: str,
        bad: str,
        suspects: tuple[Commit, ...] = (),
        comparison: Comparison | None = None,
    ) -> CommitBisection:
        return CommitBisection(
            job=self.job.id,
            verdict=verdict,
            good=good,
            bad=bad,
            suspects=suspects,
            steps=self.steps,
            decisive=dict(self.steps)[suspects[-1].sha if suspects else good],
            comparison=comparison,
        )
