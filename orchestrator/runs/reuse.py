"""Decide which jobs of a run need no build, because a wheel was already made from their inputs.

A job whose recipe keeps its version takes over the listed wheel. A job whose inputs gave a wheel
that somebody yanked takes over that one, and so stays withdrawn: building the same thing again
would bring the fault back.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import partial

from packaging.version import Version

from orchestrator.index import nightly
from orchestrator.index.catalog import Catalog, File
from orchestrator.index.journal import read_index
from orchestrator.model.attempt import Outcome, Wheel
from orchestrator.model.job import Job
from orchestrator.model.plan import Run
from orchestrator.model.record import JobRecord
from orchestrator.plan.inputs import PlannedInputs
from orchestrator.runs.coordinator import OpenRun
from orchestrator.runs.records import transitions


def take_over(run: OpenRun, job_ids: Collection[str] | None = None) -> None:
    """Record the earlier wheel of each job that needs no build, or of those among `job_ids`."""
    only = run.ledger.only if job_ids is None else job_ids
    search = _Search(run, run.ledger.view(run.plan), only)
    for job_id, made in search.find(keep=True).items():
        run.ledger.change(job_id, partial(transitions.reuse, made=made), blindly=True)


def foreseen(run: OpenRun) -> Run:
    """The run as `take_over` would leave it. Nothing is written."""
    view = run.view()
    found = _Search(run, view, None).find(keep=False)
    reused = {
        job_id: JobRecord(id=job_id, night=view.plan.night, state="reused", made=made)
        for job_id, made in found.items()
    }
    return Run(view.plan, {**view.records, **reused})


def withheld(run: OpenRun, view: Run, job_ids: Collection[str]) -> set[str]:
    """Those of the jobs, in this view of the run, that a yank keeps from their first build."""
    search = _Search(run, view, job_ids)
    search.find(keep=False)
    return search.withheld


class _Search:
    """Finds earlier wheels for the jobs that nobody has built or asked for."""

    def __init__(self, run: OpenRun, view: Run, only: Collection[str] | None) -> None:
        self._run, self._view, self._past = run, view, run.past
        self._inputs = PlannedInputs(view.plan.recipes, view.jobs, run.site.pools)
        wanted = view.jobs.keys() if only is None else set(only)
        self._jobs = [
            job
            for job, record in view
            if job.id in wanted and not job.served_by and transitions.is_untouched(record)
        ]
        self.withheld: set[str] = set()

    def find(self, *, keep: bool) -> dict[str, Outcome]:
        """The outcome that each job can take over, by job id.

        With `keep` their files are marked as used, so that retention cannot take them meanwhile.
        """
        store, plan = self._run.store, self._run.plan
        if not self._jobs:
            return {}
        index = read_index(store)
        withdrawn = {p: self._withdrawn(index[p]) for p in {job.project for job in self._jobs}}
        offers = {job.id: list(self._earlier(job)) for job in self._jobs}
        names: dict[str, set[str]] = defaultdict(set)
        for job in self._jobs:
            names[job.project].update(map(_filename, offers[job.id]))
            if file := withdrawn[job.project].get(self._inputs[job.id].digest):
                names[job.project].add(file.filename)
        files = {
            p: nightly.keep(store, plan, p, each) if keep else index[p].listed()
            for p, each in names.items()
            if each
        }
        found: dict[str, Outcome] = {}
        known = None
        while len(found) != known:  # what an extra pins may come later in the plan
            known = len(found)
            for job in (job for job in self._jobs if job.id not in found):
                listed = files.get(job.project, {})
                offered = [(m, listed[n]) for m in offers[job.id] if (n := _filename(m)) in listed]
                if made := self._live(job, offered) or self._yanked(job, offered, withdrawn):
                    found[job.id] = made
        return found

    def _live(self, job: Job, offered: list[tuple[Outcome, File]]) -> Outcome | None:
        version = Version(job.version)
        return next((m for m, file in offered if file.live and file.name.version == version), None)

    def _yanked(
        self,
        job: Job,
        offered: list[tuple[Outcome, File]],
        withdrawn: Mapping[str, Mapping[str, File]],
    ) -> Outcome | None:
        """A wheel that only fell with a need stays withdrawn for as long as that need does."""
        inputs = self._inputs[job.id]
        if file := withdrawn[job.project].get(inputs.digest):
            offered = [*offered, (_outcome_of(file).replace(inputs=inputs), file)]
        for made, file in offered:
            yank = file.yanked
            if yank and not file.replaced and (not yank.because_of or self._lacks_need(job)):
                self.withheld.add(job.id)
                return made
        return None

    def _lacks_need(self, job: Job) -> bool:
        """Whether a need of any target that it serves is withheld, or a wheel that it pins."""
        jobs = self._view.jobs
        needs = (n for j in jobs.values() if j.serving_job == job.id for n in j.needs if n in jobs)
        pinned = (j.id for j in jobs.values() if j.project in job.pins and not j.is_sdist)
        return any(jobs[each].serving_job in self.withheld for each in (*needs, *pinned))

    def _earlier(self, job: Job) -> Iterator[Outcome]:
        """The wheels with the job's inputs in the runs from which its recipe keeps its version.

        The run that first built that version counts too, since a rebuild there replaces the wheel.
        """
        plan = self._view.plan
        recipe = plan.recipes[job.recipe]
        # Under the scheme `project`, a recipe that is built anew has its old version too.
        if recipe.built_on == plan.night and not recipe.reused_from:
            return
        # A lender's settings are its own, and each machine tries an sdist on another target.
        counts = ("source",) if job.is_sdist or plan.borrows(job.recipe) else None
        for run_id in dict.fromkeys([recipe.reused_from or recipe.built_on, recipe.built_on]):
            earlier = self._past.night(run_id)
            for made in (
                self._made_in(earlier, job.id) if earlier and job.id in earlier.jobs else ()
            ):
                assert made.inputs
                change = self._inputs[job.id].change_from(made.inputs)
                if not change or (counts and change not in counts):
                    yield made

    def _made_in(self, earlier: Run, job_id: str) -> list[Outcome]:
        """An outcome from before format 3 names no inputs, and gets those of its run's plan."""
        record = earlier.record(earlier.jobs[job_id])
        found = self._past.staged(earlier.plan.night, job_id) if record.damaged else [record.listed]
        planned = PlannedInputs(earlier.plan.recipes, earlier.jobs, self._run.site.pools)
        return [m if m.inputs else m.replace(inputs=planned[job_id]) for m in found if m]

    def _withdrawn(self, catalog: Catalog) -> dict[str, File]:
        """A project's yanked nightlies, deleted ones too, by the digest of their inputs."""
        if not self._view.plan.night.purpose.follows_last_run:
            return {}
        files = sorted(catalog.listed().values(), key=lambda file: file.uploaded)
        present = {file.filename: file for file in files if file.yanked}
        found = {inputs: present.get(f.filename, f) for inputs, f in catalog.withdrawn.items()}
        # A migrated or recovered catalog names no inputs, but the runs that used the file do.
        newest = {file.targets or file.filename: file for file in files if file.is_nightly}
        for file in newest.values():
            if file.yanked and not file.replaced and not file.inputs:
                found = dict.fromkeys(self._digests_of(file), file) | found
        return found

    def _digests_of(self, file: File) -> Iterator[str]:
        for earlier in filter(None, map(self._past.night, {file.used, file.night})):
            for job, record in earlier:
                if record.listed and _filename(record.listed) == file.filename:
                    yield from (m.inputs.digest for m in self._made_in(earlier, job.id) if m.inputs)


def _filename(made: Outcome) -> str:
    assert made.wheel
    return made.wheel.filename


def _outcome_of(file: File) -> Outcome:
    """Stands in for the outcome that made a file, whose run may be long gone."""
    wheel = Wheel(
        filename=file.filename,
        sha256=file.sha256,
        size=file.size,
        key=file.key,
        build_number=file.name.build[0] if file.name.build else 0,
        pins=file.pins,
    )
    return Outcome(state="staged", started=file.uploaded, finished=file.uploaded, wheel=wheel)
