"""Take a run out of the index and the history."""

from orchestrator.errors import RefusedError, UsageError
from orchestrator.index.publishing.discard import discard_wheels
from orchestrator.model.run_id import RunId
from orchestrator.night.cancel import abandon_attempts
from orchestrator.night.coordinator import Coordinator
from orchestrator.night.records import leases
from orchestrator.store import layout, nights
from orchestrator.store.base import delete_below
from orchestrator.text.words import some


def discard(coordinator: Coordinator, run_id: RunId, reason: str, *, dry_run: bool) -> list[str]:
    """Returns the files that leave the pages. After a kill, the same call finishes the work."""
    store = coordinator.store
    if not any(map(store.stat, (layout.plan(run_id), layout.discarding(run_id)))):
        known = some(nights.run_ids(store, None)[::-1], 3) or "none"
        raise UsageError(f"no night ran on {run_id}; the newest are {known}")
    keys = [entry.key for entry in store.list(layout.records(run_id))]
    records = nights.read_records(store, keys).values()
    if running := [record.id for record in records if leases.is_held(record)]:
        raise RefusedError(
            f"{run_id} is still at work on {some(running, 3)}; "
            f"`nightwheel cancel --date {run_id}` stops it"
        )
    files = discard_wheels(store, run_id, reason, dry_run=dry_run)
    if not dry_run:
        store.put(layout.discarding(run_id), b"This run is being discarded.\n")
        abandon_attempts(coordinator, records)
        for prefix in (f"{layout.STAGING}{run_id}/", layout.records(run_id)):
            delete_below(store, prefix)
        for key in (layout.record_pack(run_id), layout.plan_copy(run_id), layout.plan(run_id)):
            store.delete(key)
        coordinator.reporter.forget(run_id)
        store.delete(layout.discarding(run_id))
    return [file.filename for file in files]
