"""Build a listed file again from its recorded inputs, and compare the two. Nothing is stored."""

import shutil
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event

from orchestrator.errors import NightwheelError, UsageError, parsed, suggestion
from orchestrator.index import tags
from orchestrator.index.catalog import File
from orchestrator.index.journal import read_catalog
from orchestrator.model.attempt import Assignment, Outcome, Replay
from orchestrator.model.plan import Run
from orchestrator.model.record import Attempt, JobRecord
from orchestrator.model.run_id import RunId
from orchestrator.model.selector import select_one
from orchestrator.model.site import PoolSettings
from orchestrator.plan.inputs import PlannedInputs
from orchestrator.plan.sources.fetching import scratch_folder
from orchestrator.runner.attempt import fill_parcel
from orchestrator.runner.delivery import Parcel
from orchestrator.runner.leftovers import sweep
from orchestrator.runner.resources import usable_cores
from orchestrator.runs import run_ids
from orchestrator.runs.coordinator import Coordinator
from orchestrator.runs.naming import file_name, files_named
from orchestrator.runs.publishing.after_publish import download
from orchestrator.runs.scheduling.assignments import as_planned_now
from orchestrator.store import layout, runs
from orchestrator.store.attempts import read_assignment
from orchestrator.store.base import Store
from orchestrator.store.migrations.views import Overlay
from orchestrator.system.files import sha256_of
from orchestrator.text.logs import log
from orchestrator.text.words import some
from orchestrator.verify.causes import Cause, differences
from orchestrator.verify.comparison import MemberChange

_NO_CACHES = {"UV_NO_CACHE": "1", "PIP_NO_CACHE_DIR": "1"}


@dataclass(frozen=True, kw_only=True)
class Reproduction:
    """A listed file, the job that made it, and how a new build with this `sha256` differs."""

    file: File
    job: str
    sha256: str
    members: Sequence[MemberChange] = ()
    causes: Sequence[Cause] = ()

    @property
    def is_same(self) -> bool:
        """Whether the new build has the very bytes that are listed."""
        return self.sha256 == self.file.sha256


def reproduce(
    coordinator: Coordinator, word: str, run_id: RunId | None, out: Path | None
) -> Reproduction:
    """Build here the file that `word` names, or that job's. `out` gets the new file and its log."""
    store = Overlay(coordinator.store)
    file = _listed(store, word, run_id)
    run, record, attempt, made = _origin(store, file)
    assignment = read_assignment(store, attempt.staging)
    if not assignment or made.subject not in (None, assignment.subject):
        log.warning("the attempt's assignment is not stored, so the run's plan stands in for it")
        opened = Coordinator(store=store, site=coordinator.site).open(run.plan)
        assignment = as_planned_now(opened, record, attempt)
    pool = coordinator.site.pools.get(attempt.pool, PoolSettings())
    log.info("building again", file=file.filename, job=record.id, run=str(file.night))
    if out:
        out.mkdir(parents=True, exist_ok=True)
    with scratch_folder() as scratch:
        outcome = _replay(store, assignment, made, pool, new := scratch / "new")
        if out:
            for path in new.glob("*"):
                shutil.copyfile(path, out / path.name)
        around = _surroundings(made, outcome) + _variables(run, assignment, made, pool)
        if not outcome.wheel:
            hint = outcome.diagnosis.hint if outcome.diagnosis else ""
            where = f"Log: {out / layout.LOG}" if out else "--out DIR keeps the log."
            lines = filter(None, [outcome.reason, hint, *map(str, around), where])
            raise NightwheelError("\n  ".join([f"cannot build {file.filename} again:", *lines]))
        built, was = outcome.wheel.files, made.wheel.files if made.wheel else ()
        wheel = next((each for each in built if each.project == file.name.project), built[0])
        # A job is reproduced only if all of its wheels are, so the first that differs is shown.
        pairs = ((old, each) for old in was for each in built if old.project == each.project)
        if not file_name(word) and (odd := [(o, n) for o, n in pairs if o.sha256 != n.sha256]):
            file, wheel = _listed(store, odd[0][0].filename, None), odd[0][1]
        listed = download(store, file, scratch)
        found = Reproduction(file=file, job=record.id, sha256=wheel.sha256)
        if found.is_same:
            return found
        members, causes = differences(listed, new / wheel.filename, made.folder)
        return replace(found, members=members, causes=around + causes)


def _listed(store: Store, word: str, run_id: RunId | None) -> File:
    if "==" in word and not file_name(word):
        word, *more = files_named(store, [word], None)
        if more:
            raise UsageError(f"that version has several files; name one: {some([word, *more], 5)}")
    if not (name := file_name(word)):
        run = run_ids.read_run(store, run_id)
        job = run.jobs[select_one(word, run.jobs)]
        record = run.record(job)
        if not (record.listed and record.listed.wheel):
            raise UsageError(
                f"{job.id} is {record.state} on {run.plan.night}: it has listed nothing"
            )
        name = record.listed.wheel.filename
    elif run_id:
        raise UsageError("--date goes with a job; a file's name says which run built it")
    files = read_catalog(store, parsed("FILE", tags.parse, name).project).by_name()
    if name not in files:
        raise UsageError(f"the index has no {name}, or no longer{suggestion(name, files)}")
    if Path(word).is_file() and sha256_of(Path(word)) != files[name].sha256:
        raise UsageError(f"{word} is not the file that is listed under its name: the hashes differ")
    return files[name]


def _origin(store: Store, file: File) -> tuple[Run, JobRecord, Attempt, Outcome]:
    """The attempt that made a file. It may since have been reused or replaced."""
    run = runs.read_run(store, file.night)
    for record in run.records.values() if run else ():
        for attempt in record.attempts:
            made = attempt.outcome
            wheels = made.wheel.files if made and made.wheel else ()
            if run and made and any(wheel.sha256 == file.sha256 for wheel in wheels):
                return run, record, attempt, made
    why = f"the run {file.night} has no record of it" if file.targets else "it was built elsewhere"
    raise UsageError(f"{file.filename} has no recorded inputs: {why}")


def _replay(
    store: Store, assignment: Assignment, made: Outcome, pool: PoolSettings, folder: Path
) -> Outcome:
    """Carry out the assignment as it was for `made`, and leave the file and the log in `folder`."""
    cores = min(made.cores or 1, usable_cores())
    replay = Replay(dependencies=made.dependencies, folder=made.folder)
    pool = pool.on_this_machine(None).replace(env=_NO_CACHES | pool.env)
    sweep(pool)
    with closing(Parcel(folder)) as parcel:
        again = assignment.replace(replay=replay, cores=cores)
        return fill_parcel(store, again, pool, cores, Event(), parcel)


def _surroundings(old: Outcome, new: Outcome) -> list[Cause]:
    """The tools whose version has changed. Those that the new build never reached are left out."""
    if not old.folder:
        return [Cause("unrecorded")]
    was, now = (
        each.toolchain | each.dependencies | {"image": each.image, "cores": each.cores}
        for each in (old, new)
    )
    return [
        Cause("version", name, str(was.get(name) or ""), str(version))
        for name, version in now.items()
        if version and was.get(name) != version
    ]


def _variables(run: Run, assignment: Assignment, made: Outcome, pool: PoolSettings) -> list[Cause]:
    """The variables that have changed. Only digests are recorded, so today's values were used."""
    if not (old := made.inputs):
        return []
    job, recipes = assignment.job, dict(run.plan.recipes)
    recipes[job.recipe] = recipes[job.recipe].replace(source=assignment.source)
    pools = {"any": pool.replace(select=PoolSettings().select)}
    new = PlannedInputs(recipes, run.jobs | {job.id: job}, pools)[job.id]
    was, now = ({*i.variables.items(), *(i.passed | i.presumed).items()} for i in (old, new))
    return [Cause("variable", name) for name in sorted(dict(was ^ now))]
