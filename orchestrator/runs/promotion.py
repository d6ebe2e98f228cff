"""`promote`: from the versions that a person names to the files in `release`, and on from there."""

import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.config.load import Config
from orchestrator.errors import NightwheelError, RefusedError, UsageError, suggestion
from orchestrator.index import changes
from orchestrator.index.catalog import File
from orchestrator.index.conditions import read_conditions
from orchestrator.index.journal import read_catalog
from orchestrator.model.attempt import Wheel
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan, Run
from orchestrator.model.run_id import RunId
from orchestrator.plan import purposes
from orchestrator.plan.requested.borrowing import release_plans
from orchestrator.plan.requested.releases import exact_version, require_tags
from orchestrator.plan.requested.tags import ReleaseTags
from orchestrator.plan.sites import under_frozen_names
from orchestrator.runs.coordinator import Coordinator
from orchestrator.runs.publishing import release_checks
from orchestrator.runs.publishing.after_publish import Hook, deliver, download
from orchestrator.runs.records import transitions
from orchestrator.runs.records.ledger import Ledger
from orchestrator.store import layout, runs
from orchestrator.store.base import Store
from orchestrator.text.logs import log
from orchestrator.text.words import some


@dataclass(frozen=True, kw_only=True)
class PromoteRequest:
    """What `promote` is asked for. `out` gets the files for the public index.

    With `force`, wheels may be untested, the tags may disagree and an sdist may go public alone.
    """

    versions: Sequence[str]
    reason: str = ""
    out: Path | None = None
    force: bool = False
    dry_run: bool = False


def promote(
    coordinator: Coordinator, config: Config | None, request: PromoteRequest
) -> tuple[list[File], set[str], list[str]]:
    """Promote the versions and hand their files on. Repeating it only finishes what is left.

    Returns the files, the names of those that were promoted before, and of those that go public.
    """
    store, settings = coordinator.store, coordinator.site.release
    plans: dict[RunId, Plan] = {}
    names: set[str] = set()
    projects: set[str] = set()
    public: dict[str, Wheel] = {}
    for run, jobs in [_released(store, *exact_version(text)) for text in request.versions]:
        plans[run.plan.night] = run.plan
        today = config and purposes.config_for(under_frozen_names(config, run.plan), run.plan.night)
        if today and not request.force:
            tags = ReleaseTags(store, today, {job.recipe: job.public_version for job in jobs})
            remedy = f"`nightwheel discard --date {run.plan.night}` lets you release the tag"
            require_tags(tags, run.plan, remedy)
        for job, wheel in _listed(store, run, jobs, request.force):
            names.add(wheel.filename)
            projects.add(wheel.project)
            if (request.out or settings.is_public) and release_checks.goes_public(wheel.filename):
                _require_chosen_pins(today, run, job)
                key = layout.file(wheel.sha256, wheel.filename)
                metadata = b"".join(store.stream(f"{key}.metadata"))
                if refusal := release_checks.public_refusal(store, settings, wheel, key, metadata):
                    raise RefusedError(refusal)
                public[wheel.filename] = wheel
    _require_wheels(() if request.force else public.values())
    if request.out:
        _require_room(request.out, public)
    before = {f.filename for p in projects for f in read_catalog(store, p).files if f.promoted}
    files = changes.promote(store, names, request.reason, dry_run=request.dry_run)
    if not request.dry_run:
        coordinator.reporter.refresh(plans)
        if request.out:
            _write(store, public.values(), request.out)
        if settings.after_promote:
            again = f"nightwheel promote {' '.join(request.versions)}"
            only = public.keys() if settings.is_public else names
            _deliver(store, Hook(settings.after_promote, again, "promote", only), plans)
    return files, before, sorted(public)


def _write(store: Store, wheels: Iterable[Wheel], out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    # A copy that is cut short must not lie among the files to upload.
    with TemporaryDirectory(prefix=".nightwheel-", dir=out.parent) as scratch:
        for wheel in wheels:
            shutil.move(download(store, wheel, Path(scratch)), out / wheel.filename)


def _require_chosen_pins(config: Config | None, run: Run, job: Job) -> None:
    """Refuse a wheel that narrows one of the project's ranges, unless the recipe asks for that."""
    made, recipe = run.record(job).made, config and config.recipes.get(job.recipe)
    needs = {
        p: run.jobs[n].recipe for n in job.needs if n in run.jobs for p in run.jobs[n].projects
    }
    for project, declared in (made.narrowed if made and not job.is_sdist else {}).items():
        table = f"need.{needs[project]}" if project in needs else f"upstream.{project}"
        if not recipe or table not in recipe.pinned_on_purpose(job):
            raise RefusedError(
                f"{job.id} pins {project} exactly, where the project requires '{declared}'. To "
                f"upload that, set `{table}.pin = true`; for the project's range, set it to false "
                f"and `nightwheel rebuild {job.recipe} --date {run.plan.night}`"
            )


def _require_wheels(public: Collection[Wheel]) -> None:
    """Beside no wheel, an sdist makes every user compile, and its version is spent for good."""
    with_wheels = {file.project for file in public if file.filename.endswith(".whl")}
    for sdist in (file for file in public if file.project not in with_wheels):
        raise RefusedError(
            f"every wheel is held back, so the public index would get only {sdist.filename}; "
            "release wheels that it takes (see `version.unlabelled`), or give --force"
        )


def _require_room(out: Path, public: Collection[str]) -> None:
    """Uploaders take the whole folder, so it may hold nothing else."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"--out: {out} is not a folder")
    if others := {path.name for path in out.glob("*")} - set(public):
        raise UsageError(
            f"--out: {out} holds other files, such as {min(others)}; name a new folder"
        )
    if not public:
        raise RefusedError("--out: the public index takes none of these files")


def _released(store: Store, name: str, version: Version) -> tuple[Run, list[Job]]:
    known, names = [], set()
    for plan in release_plans(store):
        own = [job for job in plan.jobs if not plan.borrows(job.recipe)]
        names |= {job.own_name for job in own}
        projects = {
            job.own_name
            for job in own
            if job.recipe == name
            or canonicalize_name(name) in (*job.projects, job.own_name)
            or (not name and Version(job.public_version) == version)
        }
        jobs = [job for job in own if job.own_name in projects]
        if jobs and Version(jobs[0].public_version) == version:
            return runs.with_records(store, plan), jobs
        known += [jobs[0].public_version] if jobs else []
    hint = f"; it has {some(known, 5)}" if known else suggestion(name, names)
    hint = hint or "; `nightwheel release` builds one"
    raise RefusedError(f"no release run has built {name and f'{name}=='}{version}{hint}")


def _listed(store: Store, run: Run, jobs: Sequence[Job], force: bool) -> list[tuple[Job, Wheel]]:
    """Each job's files in `test`. Raises RefusedError if a required one has none."""
    conditions, found = read_conditions(store, run), []
    for job in jobs:
        condition = conditions[job.id]
        # A shared wheel is judged where it was built: it need not have run on all that it serves.
        if condition.untested and not job.served_by and not force:
            raise RefusedError(
                f"{job.id} is untested: {condition.why_untested}; try the wheel from `test`, "
                "and then promote it with --force"
            )
        if condition.state == "published" and condition.installable and condition.wheel:
            found += [] if job.served_by else [(job, wheel) for wheel in condition.wheel.files]
        elif job.is_sdist and condition.withdrawn == "yanked":
            log.warning(f"{job.id} is yanked, so the version is promoted without an sdist")
        elif job.required:
            why = f" ({condition.reason})" * bool(condition.reason)
            raise RefusedError(
                f"{job.id} is not in `test`: it is {condition.withdrawn or condition.state}{why}; "
                f"`nightwheel status --date {run.plan.night}` says what to do"
            )
    if not found:
        raise RefusedError(f"the run {run.plan.night} has listed no file of {jobs[0].project}")
    return found


def _deliver(store: Store, hook: Hook, plans: Mapping[RunId, Plan]) -> None:
    """Give the files to `after-promote`, needs first, so that no dependent is out before them."""
    for run_id in sorted(plans):
        ledger = Ledger(store, run_id)
        ledger.refresh()
        job_ids = [j.id for j in plans[run_id].jobs if not j.served_by]
        job_ids = [job_id for job_id in job_ids if hook.files_of(ledger[job_id])]
        deliver(hook, ledger, job_ids)
        for record in map(ledger.fetch, job_ids):
            if transitions.is_undelivered(record) and record.lease:
                raise NightwheelError(
                    f"the files are promoted, and a process on {record.lease.owner.host} is giving "
                    f"them to after-promote; if it has died, repeat this command there, or "
                    f"anywhere after {record.lease.expires:%H:%M} UTC"
                )
