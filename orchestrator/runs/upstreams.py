"""Follow a frozen run's upstreams: choose again for unbuilt jobs, and note how wheels install."""

from functools import cache, partial

from orchestrator.config.load import Config
from orchestrator.errors import UnreachableError
from orchestrator.model.job import Job
from orchestrator.model.plan import Revision, Run
from orchestrator.model.record import JobRecord
from orchestrator.plan.rechoose import with_upstreams_chosen_again
from orchestrator.plan.revise import with_difference
from orchestrator.runs import reuse, revisions
from orchestrator.runs.coordinator import Coordinator, OpenRun
from orchestrator.runs.stranded import with_stranded
from orchestrator.store import layout, runs
from orchestrator.text.logs import log

_WHY = "its upstream has arrived or was withdrawn"


def choose_again(run: OpenRun, config: Config, chosen: list[str]) -> None:
    """Add a revision if the chosen jobs, or their needs, get other upstreams."""

    def work_out() -> Revision:
        before = run.view()
        try:
            after = Run(with_upstreams_chosen_again(before, chosen, config), before.records)
        except UnreachableError as error:
            log.warning("the upstreams stay as they were chosen", why=str(error))
            after = before
        changed = [r for job, r in after if job != before.jobs[job.id] and r.state != "cancelled"]
        asks = list(dict.fromkeys(record.id for record in changed if not record.damaged))
        withheld = reuse.withheld(run, after, asks)
        granted = tuple(job_id for job_id in asks if job_id not in withheld)
        revision = revisions.new(_WHY).replace(asks=granted, lifts_yanks=False)
        return with_difference(revision, before.plan, after.plan)

    if any((job.upstreams or job.blocked) and record.is_open for job, record in run.view()):
        revisions.add(run, work_out)
        reuse.take_over(run)


def follow_unpinned(coordinator: Coordinator) -> None:
    """Mend the install commands of every run whose unpinned upstream has deleted a file."""
    for run_id in runs.run_ids(coordinator.store, None):
        plan = runs.unless_damaged(runs.read_plan, coordinator.store, run_id)
        if plan and not all(each.pin for job in plan.jobs for each in job.upstreams):
            run = coordinator.open(plan)
            run.persevere(note_dependencies, run)
            run.persevere(note_stranded, run)


def note_stranded(run: OpenRun) -> None:
    """Store which of the run's wheels are stranded, for every report to show."""

    def noted(notes: dict[str, str], record: JobRecord) -> JobRecord | None:
        return None if record.stranded == notes else record.replace(stranded=notes)

    for job_id, record in with_stranded(run.store, run.view()).records.items():
        if record.stranded != run.ledger[job_id].stranded:
            run.ledger.change(job_id, partial(noted, record.stranded))


def note_dependencies(run: OpenRun) -> None:
    """Store which dependencies of each listed wheel only its upstreams' indexes have.

    The install command names those by URL, so that it need not add the indexes. Those that
    have been deleted since are chosen again.
    """
    view = run.view()

    def inputs(job: Job) -> list[Job]:
        return [job, *map(view.jobs.__getitem__, run.graph.all_needs(job.id))]

    @cache
    def metadata(sha256: str, filename: str) -> bytes:
        blob = run.store.get(f"{layout.file(sha256, filename)}.metadata")
        return blob.data if blob else b""

    def noted(key: str, urls: dict[str, str], record: JobRecord) -> JobRecord:
        return record.replace(from_upstreams=record.from_upstreams | {key: urls})

    jobs = {
        key: job
        for job, record in view
        if (key := record.install_key(job.id)) and not job.is_sdist
        if any(u.public_index or not u.pin for each in inputs(job) for u in each.upstreams)
    }
    if not jobs:
        return
    from orchestrator.check.upstreams import Install, only_from_upstreams

    installs = {}
    for key, job in jobs.items():
        listed = (view.record(each).listed for each in inputs(job))
        wheels = (wheel for made in listed if made and made.wheel for wheel in made.wheel.files)
        upstreams = [upstream for each in inputs(job) for upstream in each.upstreams]
        ours = [metadata(wheel.sha256, wheel.filename) for wheel in wheels]
        installs[key] = Install(
            job.target, ours, upstreams, view.record(job).from_upstreams.get(key)
        )
    for key, urls in only_from_upstreams(installs):
        run.ledger.change(jobs[key].serving_job, partial(noted, key, urls))
