"""What a run does to the index, besides publishing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

from packaging.utils import canonicalize_name
from packaging.version import Version

from orchestrator.errors import FormatError
from orchestrator.index.catalog import registry
from orchestrator.index.catalog.commit import commit, read_each, read_sound
from orchestrator.index.catalog.complete import is_whole, with_complete
from orchestrator.index.catalog.conditions import ProjectFiles, conditions_of
from orchestrator.index.catalog.coverage import Coverage
from orchestrator.index.catalog.document import Catalog, File, Yank
from orchestrator.index.catalog.lookup import removed_files
from orchestrator.index.catalog.pins import needs_first
from orchestrator.index.catalog.tags import parse
from orchestrator.index.pages import constraints
from orchestrator.index.pages.channels import indexes
from orchestrator.index.pages.constraints import NightVersions
from orchestrator.index.pages.survey import MANY_PAGES, Survey
from orchestrator.model.accelerator import Variant
from orchestrator.model.attempt import Wheel
from orchestrator.model.channels import NIGHTLY
from orchestrator.model.job import Job
from orchestrator.model.night import Night
from orchestrator.model.plan import Plan
from orchestrator.model.run_id import RunId
from orchestrator.store.base import Store
from orchestrator.store.probe import require_conditional_writes
from orchestrator.text.logs import log


def begin(store: Store, plan: Plan) -> list[FormatError]:
    """Declare the plan's variants and targets, and mend the pages that a crash left behind.

    Returns what keeps any of the plan's projects from being published.
    """
    require_conditional_writes(store)
    folders = plan.index_folders()
    variants = {str(variant) for each in folders.values() for variant in each}
    declared = registry.declare_variants(store, variants).declared
    jobs = _by_project(plan.jobs)
    catalogs = read_sound(store)
    survey = Survey(store) if catalogs and len(indexes(declared)) >= MANY_PAGES else None

    def edit(catalog: Catalog) -> Catalog:
        catalog = _widened(catalog, jobs.get(catalog.project, ()), folders)
        return _planned(catalog, plan.night, jobs.get(catalog.project)).with_variants(declared)

    faults = []
    lacking = [project for project in jobs if project not in catalogs]
    others = read_each(store, lacking) if lacking else {}
    for project in dict.fromkeys([*needs_first(catalogs), *jobs]):
        try:
            if project in catalogs:
                catalogs[project] = commit(
                    store, project, edit, check_all_pages=project in jobs, survey=survey
                )
            elif isinstance(found := others[project], FormatError):
                raise found
        except FormatError as error:
            log.warning(f"passed over the pages of {project}", error=str(error))
            faults += [error] * (project in jobs)
    if catalogs:
        registry.register(store, catalogs.values(), check_all_pages=True, survey=survey)
    return faults


def keep(
    store: Store,
    project: str,
    filenames: Iterable[str],
    night: RunId,
    versions: Collection[str],
    channel: str = NIGHTLY,
    jobs: Sequence[Job] = (),
) -> dict[str, File]:
    """Mark those of the files as used by the run that are of its versions; return the listed.

    A yanked one is marked whatever its version, so that its yank outlasts retention. The
    project's `jobs` are declared in the same write, which spares `begin` one of its own.
    """
    names = set(filenames)

    def used(file: File) -> File:
        if channel not in file.channels:
            return file.replace(lent=file.lent | {channel: night})
        return file.replace(used=max(file.used, night)) if night.is_nightly else file

    def edit(catalog: Catalog) -> Catalog:
        named = (
            f for f in catalog.files if f.filename in names and not f.unlisted and not f.replaced
        )
        reused = [file for file in named if file.yanked or file.public_version in versions]
        kept = catalog.with_files(map(used, reused))
        return catalog if kept == catalog else _planned(kept, night, jobs)

    files = commit(store, canonicalize_name(project), edit).files
    return {file.filename: file for file in files if file.filename in names and not file.unlisted}


def supersede_sdist(store: Store, project: str, sdist: Wheel, *, unless_of: RunId | None) -> bool:
    """Whether other bytes have had the sdist's name. If they are still live they are yanked.

    A live file of the run `unless_of` stays as it is, and the answer is no.
    """
    taken = False

    def edit(catalog: Catalog) -> Catalog:
        nonlocal taken
        old = catalog.by_name().get(sdist.filename)
        if not old:
            taken = sdist.filename in removed_files(store, project, parse(sdist.filename).version)
            return catalog
        other = old.sha256 != sdist.sha256 or old.deleting
        taken = other and not (old.live and old.night == unless_of)
        mark = Yank.made("it was built again from other source", replaced_by=sdist.filename)
        yanks = taken and old.live and old.is_nightly
        return catalog.with_files([old.replace(yanked=mark)]) if yanks else catalog

    commit(store, project, edit)
    return taken


def settle(store: Store, night: Night) -> None:
    """Enter the night's versions into `complete`, and write its constraints files.

    The catalogs say what is listed, so a failed rebuild or a yank counts for what it is.
    """
    if not night.plan.night.is_nightly:
        registry.write_roots(store, night.plan.channel)
        return
    jobs = _by_project(job for job, _ in night)
    catalogs = read_sound(store)
    conditions = conditions_of(
        night, {p: ProjectFiles(c) for p, c in catalogs.items() if p in jobs}
    )
    # A shared wheel may be listed while a target that it serves lacks a need.
    served = (job for job in night.plan.jobs if job.served_by and job.required)
    unmet = {job.project for job in served if conditions[job.id].state in ("blocked", "failed")}
    for project in filter(jobs.__contains__, needs_first(catalogs)):
        with registry.despite_damage(f"the complete versions of {project}"):
            edit = partial(_completed, jobs[project], project not in unmet, catalogs)
            catalogs[project] = commit(store, project, edit)
    tonight = _versions(jobs, catalogs)
    if tonight.versions:
        constraints.change_nights(store, partial(_merged, night.plan.night, tonight))
    with registry.despite_damage("the constraints files"):
        everything = _adds_to_earlier_nights(night) or constraints.lack_a_variant(store)
        constraints.write_constraints(store, None if everything else [night.plan.night])


def _adds_to_earlier_nights(night: Night) -> bool:
    """Whether a wheel was built under a reused version, which earlier nights name too."""
    recipes = night.plan.recipes
    return any(r.state == "published" and recipes[job.recipe].reused_from for job, r in night)


def _by_project(jobs: Iterable[Job]) -> dict[str, list[Job]]:
    found: dict[str, list[Job]] = defaultdict(list)
    for job in jobs:
        found[canonicalize_name(job.project)].append(job)
    return dict(found)


def _widened(
    catalog: Catalog, jobs: Iterable[Job], folders: Mapping[str, Sequence[Variant]]
) -> Catalog:
    """A need's wheel may be older than a dependent's new value of an axis, which it must serve."""
    wanted = {
        (job.version, str(job.target)): folders[job.id] for job in jobs if folders[job.id][1:]
    }
    wider = []
    for file in catalog.files if wanted else ():
        # A file that was recovered from the pages no longer names its targets.
        theirs = (t for version, t in wanted if version == file.version and file.is_nightly)
        targets = file.targets or [target for target in theirs if Coverage([file]).reaches(target)]
        more = {str(v) for target in targets for v in wanted.get((file.version, target), ())}
        if file.variants and not more.issubset(file.variants):
            wider.append(file.replace(variants=tuple(sorted(more.union(file.variants)))))
    return catalog.with_files(wider) if wider else catalog


def _planned(catalog: Catalog, night: RunId, jobs: Sequence[Job] | None) -> Catalog:
    overtaken = catalog.planned and night < catalog.planned and not catalog.planned.is_future
    if not jobs or night.is_future or overtaken or not night.is_nightly:
        return catalog
    built = {target for file in catalog.files if file.is_nightly for target in file.targets}
    gone = sorted(built - {job.target_name for job in jobs})
    return catalog.replace(planned=night, dropped={t: catalog.dropped.get(t, night) for t in gone})


def _required(jobs: Sequence[Job]) -> tuple[str, ...]:
    """The targets to build: a shared wheel stands for all that it serves."""
    serving = {job.serving_job for job in jobs if job.required and not job.is_sdist}
    return tuple(sorted(job_id.rpartition("/")[2] for job_id in serving))


def _is_listed(jobs: Sequence[Job], catalog: Catalog) -> bool:
    return is_whole(catalog.by_version()[Version(jobs[0].public_version)], _required(jobs))


def _completed(
    jobs: Sequence[Job], all_served: bool, others: dict[str, Catalog], catalog: Catalog
) -> Catalog:
    if all_served and _is_listed(jobs, catalog):
        catalog = catalog.replace(
            required=catalog.required | {jobs[0].public_version: _required(jobs)}
        )
    return with_complete(catalog, others)


def _versions(jobs: dict[str, list[Job]], catalogs: dict[str, Catalog]) -> NightVersions:
    versions, complete = {}, True
    for project, its_jobs in jobs.items():
        catalog = catalogs.get(project) or Catalog(project=project)
        version = its_jobs[0].public_version
        if catalog.by_version()[Version(version)]:
            versions[project] = version
        complete &= not _required(its_jobs) or _is_listed(its_jobs, catalog)
    return NightVersions(versions=versions, complete=complete)


def _merged(night: RunId, tonight: NightVersions, nights: constraints.Nights) -> constraints.Nights:
    """Another coordinator may have seen more of the night than this one."""
    known = nights.get(night, tonight)
    saw_more = known.complete and known.versions.keys() >= tonight.versions.keys()
    versions = known.versions | tonight.versions
    return nights | {night: known.replace(versions=versions, complete=tonight.complete or saw_more)}
