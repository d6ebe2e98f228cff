"""What `run` and `rebuild` do with a frozen night: build, publish, report and tidy."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from orchestrator.index.publishing import nightly
from orchestrator.night import respin
from orchestrator.night.coordinator import OpenNight, Scope
from orchestrator.night.publishing import after_publish
from orchestrator.night.publishing.publisher import Publisher
from orchestrator.night.publishing.withdrawn import warn_of_withdrawn
from orchestrator.night.scheduling.periodic import Periodic
from orchestrator.night.scheduling.scheduler import schedule
from orchestrator.store import nights
from orchestrator.text.logs import log

_PUBLISH_EVERY = 0.5
_REPORT_EVERY = 5


def build(night: OpenNight, scope: Scope) -> None:
    """Build until each job is staged or has ended. Meanwhile, wheels are listed as they come."""
    if scope.publish:
        nightly.begin(night.store, night.plan)
    respin.follow(night.ledger, night.plan)
    _build_what_is_due(night, scope)


def publish(night: OpenNight, scope: Scope) -> None:
    """List every staged wheel, even if a pool was out of reach, and settle the channels."""
    with _shown_if_interrupted(night):
        _publish_what_is_staged(night, scope)
        # Publishing may send a job back, and so may somebody's `rebuild`.
        tried: set[tuple[str, int]] = set()
        while scope.build and not night.errors and not (due := _due(night, scope)) <= tried:
            tried = due
            _build_what_is_due(night, scope)
            _publish_what_is_staged(night, scope)
    # A respin may have changed the plan, and another run may have added to it.
    night.plan = nights.read_plan(night.store, night.plan.night) or night.plan
    nightly.settle(night.store, night.view())


def report(night: OpenNight) -> None:
    """Write the dashboard and the history, and tell people what has changed."""
    night.coordinator.reporter.finish(night.view())
    warn_of_withdrawn(night.store, night.view())


def deliver(night: OpenNight, scope: Scope) -> None:
    """Give the site's `after-publish` command the wheels that it has not had."""
    if night.site.after_publish:
        with night.despite_errors():
            after_publish.deliver(night.site.after_publish, night.ledger, scope.job_ids)


def tidy(night: OpenNight) -> None:
    """Refresh the third-party pages and prune, where the site file asks for these."""
    if night.site.third_party:
        from orchestrator.night.publishing import third_party

        with night.despite_errors():
            third_party.refresh(night.store, night.site.third_party, night.view())
    if night.site.retention:
        from orchestrator.index.retention.prune import prune

        with night.despite_errors():
            pruned = prune(night.store, night.site.retention, today=night.plan.night.day)
            if pruned.unlisted or pruned.deleted or pruned.cleared:
                counts = {"unlisted": len(pruned.unlisted), "deleted": len(pruned.deleted)}
                log.info("pruned", **counts, working_files=len(pruned.cleared))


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
        with night.despite_errors():
            schedule(night, scope)
    night.ledger.refresh()


def _publish_what_is_staged(night: OpenNight, scope: Scope) -> None:
    with night.despite_errors():
        respin.decide(night.ledger)
        Publisher(night, scope).publish()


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
