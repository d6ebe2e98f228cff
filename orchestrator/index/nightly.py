"""The changes that a run makes to the index, besides publishing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.index.apply import apply
from orchestrator.index.cascade import is_whole
from orchestrator.index.catalog import Catalog, File, NightVersions, Yank
from orchestrator.index.conditions import ProjectFiles, conditions_of
from orchestrator.index.coverage import Coverage
from orchestrator.index.draft import Draft
from orchestrator.index.journal import read_index
from orchestrator.index.pages.writing import finish_copies, require_ours
from orchestrator.index.tags import parse
from orchestrator.model.accelerator import Variant
from orchestrator.model.attempt import Wheel
from orchestrator.model.base import now
from orchestrator.model.job import Job
from orchestrator.model.plan import Plan, Run
from orchestrator.model.run_id import RunId
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes


def require_own_pages(store: Store, plan: Plan) -> None:
    """Raise RefusedError if another index has a page where the plan's wheels are to be listed."""
    head = read_index(store).head
    variants = {*head.variants, *(str(v) for each in plan.index_folders().values() for v in each)}
    roots = {f"{plan.channel}/{variant}" for variant in variants}
    pages = {f"{root}/{project}" for root in roots for project in _by_project(plan.jobs)}
    known = {f"{name}/{project}" for name, root in head.roots.items() for project in root.projects}
    require_ours(store, sorted((roots - head.roots.keys()) | (pages - known)))


def begin(store: Store, plan: Plan) -> None:
    """Declare the plan's variants and targets. A store that cannot be published to fails here."""
    require_conditional_writes(store)
    finish_copies(store)
    folders = plan.index_folders()

    def change(draft: Draft) -> None:
        draft.add_variants(str(variant) for each in folders.values() for variant in each)
        for project, jobs in _by_project(plan.jobs).items():
            if project in draft.head.projects:
                draft.put(_widened(draft[project], jobs, folders))
                _note_dropped_targets(draft, project, plan.night, jobs)

    apply(store, change, plan=plan)


def keep(store: Store, plan: Plan, project: str, filenames: Collection[str]) -> dict[str, File]:
    """Mark those of the files as used by the run that are of its versions; return the listed.

    A yanked one is marked whatever its version. A run with a channel of its own borrows them.
    """
    project, channel = canonicalize_name(project), plan.channel
    versions = {job.public_version for job in _by_project(plan.jobs).get(project, ())}

    def listed(draft: Draft) -> dict[str, File]:
        files = draft[project].files
        return {f.filename: f for f in files if f.filename in filenames and not f.unlisted}

    def change(draft: Draft) -> None:
        named = (file for file in listed(draft).values() if not file.replaced)
        reused = [file for file in named if file.yanked or file.public_version in versions]
        reused = draft.with_companions(reused)
        if plan.night.purpose.is_rolling:
            draft.put(file.replace(used=max(file.used, plan.night)) for file in reused)
        else:
            lacking = (file for file in reused if channel not in file.channels)
            draft.put(file.replace(lent=file.lent | {channel: plan.night}) for file in lacking)

    return listed(apply(store, change, plan=plan)[1])


def supersede_sdist(store: Store, project: str, sdist: Wheel, *, unless_of: RunId | None) -> bool:
    """Whether other bytes have had the sdist's name. If they are still live they are yanked.

    A live file of the run `unless_of` stays as it is, and the answer is no.
    """

    def change(draft: Draft) -> bool:
        if not (old := draft[project].by_name().get(sdist.filename)):
            return draft.before.has_deleted(parse(sdist.filename))
        taken = old.sha256 != sdist.sha256 and not (old.live and old.night == unless_of)
        if taken and old.live and old.is_nightly:
            yank = Yank(at=now(), kind="outdated", replaced_by=sdist.filename)
            draft.put([old.replace(yanked=yank)])
        return taken

    return apply(store, change)[0]


def settle(store: Store, run: Run) -> None:
    """Say which targets the night's versions need for `complete`, and note those versions.

    The catalogs say what is listed, so a failed rebuild or a yank counts for what it is.
    """
    by_project = _by_project(job for job, _ in run)

    def change(draft: Draft) -> None:
        listed = [project for project in by_project if project in draft.head.projects]
        conditions = conditions_of(run, {p: ProjectFiles(store, draft[p]) for p in listed})
        # A shared wheel may be listed while a target that it serves lacks a need.
        served = (job for job in run.plan.jobs if job.served_by and job.required)
        unmet = {job.project for job in served if conditions[job.id].state in ("blocked", "failed")}
        versions, complete = {}, True
        for project, jobs in by_project.items():
            # A further wheel may serve several jobs, and is complete with those that it came with.
            own = [job for job in jobs if project not in job.further_projects]
            version, required = jobs[0].public_version, _required(own)
            wheels = draft[project].nightly_wheels()[Version(version)]
            whole = is_whole(wheels, required)
            if whole and project not in unmet:
                draft.edit(project, required=draft[project].required | {version: required})
            if wheels:
                versions[project] = version
            complete &= whole or not required
        if versions:
            _note_night(draft, run.plan.night, NightVersions(versions=versions, complete=complete))

    if run.plan.night.purpose.is_rolling:
        apply(store, change, plan=run.plan)


def _note_night(draft: Draft, run_id: RunId, tonight: NightVersions) -> None:
    """Another coordinator may have seen more of the night than this one."""
    known = draft.head.nights.get(run_id, tonight)
    saw_more = known.complete and known.versions.keys() >= tonight.versions.keys()
    merged = known.replace(
        versions=known.versions | tonight.versions, complete=tonight.complete or saw_more
    )
    draft.edit_head(nights=draft.head.nights | {run_id: merged})


def _by_project(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    found: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        for project in job.projects:
            found[canonicalize_name(project)].append(job)
    return dict(found)


def _widened(
    catalog: Catalog, jobs: Iterable[Job], folders: Mapping[str, Sequence[Variant]]
) -> Iterator[File]:
    """A need's wheel may be older than a dependent's new value of an axis, which it must serve."""
    wanted = {
        (job.version, str(job.target)): folders[job.id] for job in jobs if folders[job.id][1:]
    }
    for file in catalog.files if wanted else ():
        theirs = (t for version, t in wanted if version == file.version and file.is_nightly)
        # An imported file names no targets.
        targets = file.targets or [target for target in theirs if Coverage([file]).reaches(target)]
        more = {str(v) for target in targets for v in wanted.get((file.version, target), ())}
        if file.variants and not more.issubset(file.variants):
            yield file.replace(variants=tuple(sorted(more.union(file.variants))))


def _note_dropped_targets(draft: Draft, project: str, night: RunId, jobs: Sequence[Job]) -> None:
    catalog = draft[project]
    overtaken = catalog.planned and night < catalog.planned and not catalog.planned.is_future
    if night.purpose.makes_history and not night.is_future and not overtaken:
        built = {target for file in catalog.files if file.is_nightly for target in file.targets}
        gone = sorted(built - {job.target_name for job in jobs})
        draft.edit(project, planned=night, dropped={t: catalog.dropped.get(t, night) for t in gone})


def _required(jobs: Sequence[Job]) -> tuple[str, ...]:
    """The targets to build: a shared wheel stands for all that it serves."""
    serving = {job.serving_job for job in jobs if job.required and not job.is_sdist}
    return tuple(sorted(job_id.rpartition("/")[2] for job_id in serving))
