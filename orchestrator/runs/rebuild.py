"""`rebuild`: revise a run so that chosen jobs are built again, with today's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.config.load import Config
from orchestrator.errors import FormatError, RefusedError, UsageError
from orchestrator.index.conditions import Condition, Listings, conditions_of, read_listings
from orchestrator.model.job import Job
from orchestrator.model.plan import Revision, Run
from orchestrator.model.record import BROKEN, LISTED, JobRecord
from orchestrator.model.run_id import RunId, latest
from orchestrator.model.selector import select
from orchestrator.plan import purposes
from orchestrator.plan.jobs import pinning
from orchestrator.plan.rechoose import with_upstreams_chosen_again
from orchestrator.plan.requested.tags import ReleaseTags
from orchestrator.plan.revise import replanned, with_difference, with_todays_settings
from orchestrator.plan.sites import require_same_site, under_frozen_names
from orchestrator.plan.sources.origins import at_refs, sharing_source
from orchestrator.plan.sources.reader import SourceReader
from orchestrator.runs import advice, reuse, revisions, run_ids, stages
from orchestrator.runs.cancel import abandon_attempts
from orchestrator.runs.coordinator import Coordinator, OpenRun, RunResult, Scope
from orchestrator.runs.records import transitions
from orchestrator.runs.scheduling.graph import Graph
from orchestrator.store import runs
from orchestrator.text.logs import log


@dataclass(frozen=True, kw_only=True)
class RebuildRequest:
    """What `rebuild` is asked to do.

    With `plan_only` the request is recorded, for hosted CI or a run under way to carry out.
    """

    selectors: Sequence[str] = ()
    run_id: RunId | None = None
    failed: bool = False
    dependents: bool = False
    ref: str | None = None
    fresh_source: bool = False
    force: bool = False
    reason: str = ""
    dry_run: bool = False
    plan_only: bool = False

    @property
    def respins(self) -> bool:
        """Whether it asks for another source than the run's."""
        return self.fresh_source or bool(self.ref)


@dataclass(frozen=True)
class _Work:
    """A request, worked out against one plan.

    `chosen` are the jobs that the command answers for. Those that the `revision` does not ask for
    cannot be planned, or are `resumed`: an earlier command asked for them and did not finish.
    """

    revision: Revision
    chosen: list[str]
    resumed: list[str]


def rebuild(coordinator: Coordinator, config: Config, request: RebuildRequest) -> RunResult:
    """Add a revision that asks for the chosen jobs, then build and publish as `run` does."""
    if not request.selectors and not request.failed:
        raise UsageError("name the jobs to rebuild, such as 'torch/cp313-*', or give --failed")
    plan = run_ids.read_run(coordinator.store, request.run_id).plan
    require_same_site(coordinator.store, config)
    config = purposes.config_for(under_frozen_names(config, plan), plan.night)
    run = coordinator.open(plan)
    if request.dry_run:
        return _foreseen(run, _work_out(run, config, request))

    work, records = _revise(run, config, request)
    asked = run.graph.with_served(work.chosen)
    if work.revision.is_empty and not work.resumed:
        return run.result(asked)
    abandon_attempts(coordinator, records)
    run.persevere(reuse.take_over, run, run.graph.with_needs(work.chosen))
    if request.plan_only or not (work.revision.asks or work.resumed):
        coordinator.reporter.update(run.view())
        return run.result(asked)
    scope = Scope(job_ids=work.chosen, requested=set(work.chosen))
    stages.build(run, scope)
    stages.publish(run, scope)
    stages.report(run)
    if refusal := run.plan.refusal_of(work.revision.id):
        run.errors.insert(0, RefusedError(str(refusal)))
    elif not request.respins:
        run.persevere(_warn_of_unbuilt_fix, run, config, work.chosen)
    stages.deliver(run, scope)
    return run.result(asked)


def _warn_of_unbuilt_fix(run: OpenRun, config: Config, chosen: list[str]) -> None:
    """Whoever has committed a fix for the latest night expects a rebuild to take it."""
    failed = (job_id for job_id in chosen if run.ledger[job_id].state in ("failed", "rejected"))
    names = dict.fromkeys(job_id.partition("/")[0] for job_id in failed)
    if names and run.plan.night == latest(runs.run_ids(run.store)):
        reader = SourceReader(store=run.store, night=run.plan.night, dry_run=True)
        advice.warn_of_new_source(config, run.plan, names, reader)


def _revise(run: OpenRun, config: Config, request: RebuildRequest) -> tuple[_Work, list[JobRecord]]:
    """Store the revision. Also returns the records of the jobs that it asks for, as they were."""
    tries, before = [], run.ledger.records()

    def work_out() -> Revision:
        tries.append(_work_out(run, config, request))
        return tries[-1].revision

    revisions.add(run, work_out)
    return tries[-1], [before[job_id] for job_id in tries[-1].revision.asks if job_id in before]


def _work_out(run: OpenRun, config: Config, request: RebuildRequest) -> _Work:
    """Choose the jobs, apply the recipes' edits to them, and freeze the source of a respin."""
    before = run.view()
    listings = read_listings(run.store, before)
    conditions = conditions_of(before, listings)
    matching = {j: before.record(before.jobs[j]) for j in select(request.selectors, before.jobs)}
    selected = [j for j, record in matching.items() if record.state in BROKEN or not request.failed]
    selected = _own_jobs(before, listings, selected, request)
    selected = selected if request.respins else _less_yanked_sdists(before, conditions, selected)
    for job_id in (job_id for job_id in selected if matching[job_id].damaged):
        run.note(FormatError(matching[job_id].reason))
    selected = [job_id for job_id in selected if not matching[job_id].damaged]
    moving = _recipes_to_respin(config, before, selected) if request.respins else []
    if moving:
        selected = [job.id for job in before.plan.jobs if job.recipe in moving]

    reader = SourceReader(store=run.store, night=before.plan.night, dry_run=request.dry_run)
    refs = dict.fromkeys(moving, request.ref) if request.ref else {}
    release = before.plan.release if moving else None
    if tags := release and ReleaseTags(run.store, config, release.versions):
        refs = refs or tags.refs([*filter(tags.is_in_git, moving)], "name the source with --ref")
    if refs:
        config = at_refs(config, refs)
        for name in moving:
            recipe, frozen = config.recipes[name], before.plan.recipes[name].source
            if request.ref or not recipe.packages_checkout:  # a fix may lie in the scripts
                reader.commits.remember(recipe, frozen, moves=True)
    view = Run(replanned(before, selected, config, reader, run.past, moving), before.records)
    view = Run(with_upstreams_chosen_again(view, selected, config), before.records)
    chosen = _with_followers(Graph(view.plan.jobs), conditions, selected, request)
    asks = [job_id for job_id in chosen if _is_planned(view, view.jobs[job_id])]
    after = with_todays_settings(view, asks, config)
    lifts_yanks = request.respins or not request.failed  # `--failed` names no job
    if not lifts_yanks:
        withheld = reuse.withheld(run, Run(after, before.records), asks)
        asks = [job_id for job_id in asks if job_id not in withheld]
    revision = revisions.new(request.reason).replace(
        asks=tuple(asks),
        lifts_yanks=lifts_yanks,
        sources=reader.freeze_sources(config.recipes[n] for n in moving) if moving and asks else {},
    )
    if tags and not request.force:
        tags.require(revision.sources, "move the tag")
    resumed = _unfinished(view, request)
    return _Work(with_difference(revision, before.plan, after), [*chosen, *resumed], resumed)


def _less_yanked_sdists(
    run: Run, conditions: Mapping[str, Condition], selected: list[str]
) -> list[str]:
    sdists = [job_id for job_id in selected if run.jobs[job_id].is_sdist]
    yanked = [job_id for job_id in sdists if conditions[job_id].withdrawn == "yanked"]
    for job_id in yanked:
        log.warning(f"{job_id} stays yanked: it has no build number, so only `yank --undo` helps")
    return [job_id for job_id in selected if job_id not in yanked]


def _own_jobs(
    run: Run, listings: Listings, selected: list[str], request: RebuildRequest
) -> list[str]:
    """The selected jobs less those that the run borrows. Refuses what a release forbids."""
    if not (plan := run.plan).night.purpose.borrows_needs:
        return selected
    own = [job_id for job_id in selected if not plan.borrows(run.jobs[job_id].recipe)]
    if selected and not own:
        lender = plan.recipes[run.jobs[selected[0]].recipe].reused_from
        raise UsageError(
            f"{selected[0]} is taken from another run; rebuild it with --date {lender}"
        )
    if request.respins and not plan.night.purpose.may_change_source:
        raise UsageError("a commit run keeps its commit; `nightwheel run --commit` builds another")
    if request.respins and any(record.state == "published" or record.replaces for _, record in run):
        raise RefusedError(f"{plan.night} is listed, so other source needs another version")
    affected = Graph(plan.jobs).with_dependents(own, lambda _: request.dependents)
    for job in map(run.jobs.__getitem__, affected):
        file = listings[job.project].live(job, job.version) if job.project in listings else None
        if file and file.promoted:
            raise RefusedError(
                f"{file.filename} is promoted; yank it first, or release another version"
            )
    return own


def _unfinished(run: Run, request: RebuildRequest) -> list[str]:
    """Rebuilds that were asked for and have not ended: `--failed`, repeated, finishes them."""
    if request.respins or not request.failed:
        return []
    job_ids = select(request.selectors, run.jobs)
    records = (run.record(run.jobs[job_id]) for job_id in job_ids)
    return [r.id for r in records if r.rebuilds and r.state not in BROKEN | LISTED]


def _with_followers(
    graph: Graph, conditions: Mapping[str, Condition], selected: list[str], request: RebuildRequest
) -> list[str]:
    """The serving jobs of the selection, and the dependents that are built again with them."""
    selected = [job_id for job_id in selected if job_id in graph.jobs]
    if request.respins:
        recipes = {graph.jobs[job_id].recipe for job_id in selected}
        selected = [job.id for job in graph.jobs.values() if job.recipe in recipes]
    blocked = {job_id for job_id, condition in conditions.items() if condition.state == "blocked"}
    # A wheel that was yanked because of what its extra pins follows too, though it is no dependent.
    fallen = [
        job for job in graph.jobs.values() if job.id in blocked and conditions[job.id].withdrawn
    ]
    takes_all = request.respins or request.dependents
    while True:
        chosen = graph.with_dependents(selected, lambda job_id: takes_all or job_id in blocked)
        projects = {graph.jobs[job_id].project for job_id in chosen}
        pinning_them = {job.serving_job for job in fallen if not projects.isdisjoint(job.pins)}
        if pinning_them.issubset(chosen):
            return chosen
        selected = [*chosen, *pinning_them]


def _recipes_to_respin(config: Config, run: Run, selected: Sequence[str]) -> list[str]:
    """The selected recipe, and the night's others that share its source."""
    names = sorted({run.jobs[job_id].recipe for job_id in selected})
    if lost := [name for name in names if name not in config.recipes]:
        raise UsageError(f"the recipe '{lost[0]}' of that night is not in the recipes folder")
    together = sharing_source(config, names[0]) if names else []
    if not names or not set(names) <= set(together):
        raise UsageError(
            "a respin takes one recipe, with those that share its source, and the selection has "
            f"{', '.join(names) or 'none'}"
        )
    return [name for name in together if name in run.plan.recipes and not run.plan.borrows(name)]


def _is_planned(run: Run, job: Job) -> bool:
    """Whether the job is this run's to build, and is more than a placeholder."""
    is_own = not run.plan.borrows(job.recipe)
    return is_own and not run.plan.recipes[job.recipe].error and not pinning.waits(job)


def _foreseen(run: OpenRun, work: _Work) -> RunResult:
    plan, records = revisions.with_revision(run.plan, work.revision), run.ledger.records()
    for job_id in work.revision.asks:
        records[job_id] = transitions.follow(run.ledger[job_id], plan) or run.ledger[job_id]
    return RunResult(Run(plan, records), Graph(plan.jobs).with_served(work.chosen), run.errors)
