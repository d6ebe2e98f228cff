"""What `run` and `rebuild` do with a frozen run: build, publish, report and tidy."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

from orchestrator.errors import FormatError, NightwheelError, UnreachableError
from orchestrator.index import nightly
from orchestrator.index.conditions import read_conditions
from orchestrator.index.retention.housekeeping import trim_compiler_cache
from orchestrator.index.retention.prune import prune
from orchestrator.model.base import now
from orchestrator.model.site import RetentionSettings
from orchestrator.runner.delivery import deliver_left
from orchestrator.runs import revisions, upstreams
from orchestrator.runs.coordinator import OpenRun, Scope
from orchestrator.runs.publishing import after_publish, release_checks
from orchestrator.runs.publishing.publisher import Publisher
from orchestrator.runs.scheduling.repeating import Periodic
from orchestrator.runs.scheduling.scheduler import schedule
from orchestrator.store import layout
from orchestrator.text.logs import log

_PUBLISH_EVERY = 0.5
_REPORT_EVERY = 5


def build(run: OpenRun, scope: Scope) -> None:
    """Build until each job is staged or has ended. Meanwhile, wheels are listed as they come."""
    if scope.publish:
        with suppress(UnreachableError, FormatError):  # these stop no build, and `begin` tells
            nightly.require_own_pages(run.store, run.plan)
        run.persevere(nightly.begin, run.store, run.plan)
    run.persevere(_take_up_what_was_left, run)
    _build_what_is_due(run, scope)


def publish(run: OpenRun, scope: Scope) -> None:
    """List every staged wheel, even if a pool was out of reach, and settle the channels."""
    with _shown_if_interrupted(run):
        _publish_what_is_staged(run, scope)
        # Publishing may send a job back, and so may somebody's `rebuild`.
        tried: set[tuple[str, int]] = set()
        while scope.build and not _is_hindered(run) and not (due := _due(run, scope)) <= tried:
            tried = due
            _build_what_is_due(run, scope)
            _publish_what_is_staged(run, scope)
    run.persevere(_settle, run)


def report(run: OpenRun) -> None:
    """Write the dashboard and the history, and tell people what has changed."""
    run.persevere(upstreams.note_dependencies, run)
    run.persevere(upstreams.note_stranded, run)
    run.coordinator.reporter.finish(run.view())


def deliver(run: OpenRun, scope: Scope) -> None:
    """Give `after-publish` the nightlies that it has not had, or note that a release is listed."""
    if run.plan.night.purpose.lists_all_or_nothing and not run.errors:
        run.persevere(release_checks.mark_listed, run)
    if run.site.after_publish and run.plan.night.purpose.is_rolling:
        hook = after_publish.Hook(
            run.site.after_publish, again=f"nightwheel run --date {run.plan.night}"
        )
        run.persevere(_hand_over, run, scope, hook)


def _hand_over(run: OpenRun, scope: Scope, hook: after_publish.Hook) -> None:
    """An sdist goes out once it is listed, which is when its version is complete."""
    conditions = read_conditions(run.store, run.view())
    sdists = (job.id for job in run.plan.jobs if job.is_sdist)
    due = [j for j in dict.fromkeys([*run.jobs_in(scope), *sdists]) if conditions[j].installable]
    after_publish.deliver(hook, run.ledger, due)


def tidy(run: OpenRun) -> None:
    """Refresh the third-party pages and prune, where the site file asks for these."""
    if run.site.third_party and run.plan.night.purpose.is_rolling:
        from orchestrator.runs.publishing import third_party

        settings = run.site.third_party
        run.persevere(third_party.refresh, run.store, settings, run.view())
    if run.site.retention and run.plan.night.purpose.prunes:
        run.persevere(_prune, run, run.site.retention)
    if run.site.compiler_cache and run.plan.night.purpose.uses_caches:
        try:
            trim_compiler_cache(run.store, run.site.compiler_cache)
        except NightwheelError as error:
            log.warning("cannot trim the compiler cache", error=str(error))


def _take_up_what_was_left(run: OpenRun) -> None:
    run.look_for_withdrawn()
    for pool in run.coordinator.pools.values():
        if not pool.can.remote:
            deliver_left(run.store, pool)


def _build_what_is_due(run: OpenRun, scope: Scope) -> None:
    with ExitStack() as meanwhile:
        if scope.publish:
            publisher = Publisher(run, scope)
            show = partial(_show, run, publisher)
            for context in (
                _shown_if_interrupted(run),
                Periodic("update the dashboard", show, _REPORT_EVERY),
                Periodic("publish", partial(publisher.publish_meanwhile, show), _PUBLISH_EVERY),
            ):
                meanwhile.enter_context(context)
        run.persevere(schedule, run, scope)
    run.persevere(run.ledger.refresh)
    run.persevere(run.catch_up)
    for job_id in run.jobs_in(scope):
        if run.ledger[job_id].damaged:
            run.note(FormatError(run.ledger[job_id].reason))


def _show(run: OpenRun, publisher: Publisher) -> None:
    if not publisher.is_gathering:
        run.catch_up()  # a discarded run must not get its pages back
        run.coordinator.reporter.update(run.view())


def _publish_what_is_staged(run: OpenRun, scope: Scope) -> None:
    run.persevere(revisions.decide, run)
    run.persevere(Publisher(run, scope).publish)


def _settle(run: OpenRun) -> None:
    run.catch_up(in_doubt=True)
    nightly.settle(run.store, run.view())


def _prune(run: OpenRun, settings: RetentionSettings) -> None:
    # A wrong --date must not make anything expire early.
    today = min(run.plan.night.day, now().date())
    # Files expire by the day, so of a day's hundreds of commit runs one is enough.
    done, once = (
        f"{today} {settings.model_dump_json()}".encode(),
        run.plan.night.purpose.is_frequent,
    )
    if once and (last := run.store.get(layout.PRUNED)) and last.data == done:
        return
    withdraw = run.coordinator.reporter.refresh_for
    pruned = prune(run.store, settings, today=today, thorough=False, withdraw=withdraw)
    if pruned.unlisted or pruned.deleted or pruned.cleared:
        counts = {"unlisted": len(pruned.unlisted), "deleted": len(pruned.deleted)}
        log.info("pruned", **counts, working_files=len(pruned.cleared))
        withdraw(pruned.gone)
    if once and not pruned.postponed:
        run.store.put(layout.PRUNED, done)


def _is_hindered(run: OpenRun) -> bool:
    """Whether an error would stop further builds too. A damaged document costs only its jobs."""
    return not all(isinstance(error, FormatError) for error in run.errors)


def _due(run: OpenRun, scope: Scope) -> set[tuple[str, int]]:
    records = (run.ledger[job_id] for job_id in run.jobs_in(scope))
    return {(r.id, r.writes) for r in records if r.state in ("pending", "running")}


@contextmanager
def _shown_if_interrupted(run: OpenRun) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        run.coordinator.reporter.update(run.view())
        raise
