"""What `run` and `rebuild` do with a frozen night: build, publish, report and tidy."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from orchestrator.errors import FormatError, NightwheelError
from orchestrator.index.publishing import nightly
from orchestrator.index.retention import compiler_cache
from orchestrator.model.base import now
from orchestrator.model.site import RetentionSettings
from orchestrator.night import respin
from orchestrator.night.coordinator import OpenNight, Scope
from orchestrator.night.publishing import after_publish, releasing
from orchestrator.night.publishing.publisher import Publisher
from orchestrator.night.scheduling.periodic import Periodic
from orchestrator.night.scheduling.scheduler import schedule
from orchestrator.runner.delivery import deliver_left
from orchestrator.store import nights
from orchestrator.text.logs import log

_PUBLISH_EVERY = 0.5
_REPORT_EVERY = 5


def build(night: OpenNight, scope: Scope) -> None:
    """Build until each job is staged or has ended. Meanwhile, wheels are listed as they come."""
    if scope.publish:
        night.persevere(partial(_prepare_index, night))
    night.persevere(partial(_take_up_what_was_left, night))
    _build_what_is_due(night, scope)


def publish(night: OpenNight, scope: Scope) -> None:
    """List every staged wheel, even if a pool was out of reach, and settle the channels."""
    with _shown_if_interrupted(night):
        _publish_what_is_staged(night, scope)
        # Publishing may send a job back, and so may somebody's `rebuild`.
        tried: set[tuple[str, int]] = set()
        while scope.build and not _is_hindered(night) and not (due := _due(night, scope)) <= tried:
            tried = due
            _build_what_is_due(night, scope)
            _publish_what_is_staged(night, scope)
    night.persevere(partial(_settle, night))


def report(night: OpenNight) -> None:
    """Write the dashboard and the history, and tell people what has changed."""
    night.coordinator.reporter.finish(night.view())


def deliver(night: OpenNight, scope: Scope) -> None:
    """Give `after-publish` the nightlies that it has not had, or note that a release is listed."""
    if night.plan.release and not night.errors:
        night.persevere(partial(releasing.mark_listed, night))
    if night.site.after_publish and night.plan.night.is_nightly:
        hook = after_publish.Hook(
            night.site.after_publish, again=f"nightwheel run --date {night.plan.night}"
        )
        wheels = [job_id for job_id in scope.job_ids if not night.job(job_id).is_sdist]
        night.persevere(partial(after_publish.deliver, hook, night.ledger, wheels))


def tidy(night: OpenNight) -> None:
    """Refresh the third-party pages and prune, where the site file asks for these."""
    if night.site.third_party and night.plan.night.is_nightly:
        from orchestrator.night.publishing import third_party

        settings = night.site.third_party
        night.persevere(partial(third_party.refresh, night.store, settings, night.view()))
    if night.site.retention and not night.plan.release:
        night.persevere(partial(_prune, night, night.site.retention))
    if night.site.compiler_cache and not night.plan.release:
        try:
            compiler_cache.trim(night.store, night.site.compiler_cache)
        except NightwheelError as error:
            log.warning("cannot trim the compiler cache", error=str(error))


def _prepare_index(night: OpenNight) -> None:
    for error in nightly.begin(night.store, night.plan):
        night.note(error)


def _take_up_what_was_left(night: OpenNight) -> None:
    respin.follow(night.ledger, night.plan)
    night.look_for_withdrawn()
    for pool in night.coordinator.pools.values():
        if not pool.can.remote:
            deliver_left(night.store, pool)


def _build_what_is_due(night: OpenNight, scope: Scope) -> None:
    with ExitStack() as meanwhile:
        if scope.publish:
            reporter, publisher = night.coordinator.reporter, Publisher(night, scope)
            for context in (
                _shown_if_interrupted(night),
                Periodic(
                    "update the dashboard", lambda: reporter.update(night.view()), _REPORT_EVERY
                ),
                Periodic("publish", publisher.publish_meanwhile, _PUBLISH_EVERY),
            ):
                meanwhile.enter_context(context)
        night.persevere(partial(schedule, night, scope))
    night.persevere(night.ledger.refresh)
    for job_id in scope.job_ids:
        if night.ledger[job_id].damaged:
            night.note(FormatError(night.ledger[job_id].reason))


def _publish_what_is_staged(night: OpenNight, scope: Scope) -> None:
    night.persevere(partial(respin.decide, night.ledger))
    night.persevere(Publisher(night, scope).publish)


def _settle(night: OpenNight) -> None:
    # A respin may have changed the plan, and another run may have added to it.
    night.plan = nights.read_plan(night.store, night.plan.night) or night.plan
    nightly.settle(night.store, night.view())


def _prune(night: OpenNight, settings: RetentionSettings) -> None:
    from orchestrator.index.retention.prune import prune

    # A wrong --date must not make anything expire early.
    pruned = prune(night.store, settings, today=min(night.plan.night.day, now().date()))
    if pruned.unlisted or pruned.deleted or pruned.cleared:
        counts = {"unlisted": len(pruned.unlisted), "deleted": len(pruned.deleted)}
        log.info("pruned", **counts, working_files=len(pruned.cleared))
        night.coordinator.reporter.refresh_for(pruned.gone)


def _is_hindered(night: OpenNight) -> bool:
    """Damage costs only its own jobs; after any other error, building again would meet it again."""
    return not all(isinstance(error, FormatError) for error in night.errors)


def _due(night: OpenNight, scope: Scope) -> set[tuple[str, int]]:
    records = (night.ledger[job_id] for job_id in scope.job_ids)
    return {(r.id, r.revision) for r in records if r.state in ("pending", "running")}


@contextmanager
def _shown_if_interrupted(night: OpenNight) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        night.coordinator.reporter.update(night.view())
        raise
