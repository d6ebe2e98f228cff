"""The one way in which the index changes."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from orchestrator.index import cascade, invariants, journal
from orchestrator.index.draft import Draft
from orchestrator.index.journal import Entry, Index
from orchestrator.index.pages import writing
from orchestrator.model.plan import Plan
from orchestrator.store import documents, layout
from orchestrator.store.base import Store, in_parallel
from orchestrator.store.probe import require_conditional_writes

T = TypeVar("T")

#: A change says on a draft what is to be different, and returns what its command wants to know.
#: It writes nothing, and is called again if another writer came first.
Change = Callable[[Draft], T]


def apply(
    store: Store,
    change: Change[T],
    *,
    plan: Plan | None = None,
    approve: Change[None] | None = None,
    dry_run: bool = False,
    taking_in: bool = False,
) -> tuple[T, Draft]:
    """Complete a change, check it, append it to the journal, and bring the pages up to it.

    Returns the change's own result, and the draft with all that followed from it. `plan` is the
    run on whose behalf it is made, if any. `approve` sees the completed draft, and may refuse it.
    After a RefusedError nothing has changed. Whatever a killed writer left undone is finished too.
    A change that is `taking_in` another index leaves that one's pages alone; any other is refused.
    """

    def attempt() -> tuple[T, Draft, Index]:
        draft = Draft(index := journal.read_index(store, to_append=True))
        invariants.require_not_discarded(index.head, plan)
        result = change(draft)
        cascade.complete(draft)
        invariants.check(draft)
        if approve:
            approve(draft)
        if not dry_run and (draft.changed or draft.head != index.head):
            index = _commit(store, draft, taking_in)
        return result, draft, index

    result, draft, index = documents.on_conflict_again()(attempt)
    if not dry_run:
        _finish(store, index, _unfinished(store, index))
    return result, draft


def _commit(store: Store, draft: Draft, taking_in: bool) -> Index:
    require_conditional_writes(store)
    entry = journal.entry_between(
        draft.before,
        draft.head,
        draft.changed.values(),
        withdraws=cascade.withdraws(draft),
        whole=draft.restates,
    )
    # A need's page is written first when listing and last when withdrawing, so the two never mix.
    earlier = _unfinished(store, draft.before)
    if any(each.withdraws != entry.withdraws for each in earlier.values()):
        _finish(store, draft.before, earlier)
    writing.require_writable(store, entry, draft.revision, taking_in=taking_in)
    for note_id, request in draft.requests.items():
        documents.write(store, layout.request(note_id), request)
    return journal.append(draft.before, entry)


def _unfinished(store: Store, index: Index) -> dict[int, Entry]:
    """The entries that the pages may not show yet, by number."""
    numbers = range(journal.read_checkpoint(store).entry + 1, index.head.entry + 1)
    entries = in_parallel(partial(journal.require_entry, store), numbers)
    return dict(zip(numbers, entries, strict=True))


def _finish(store: Store, index: Index, entries: dict[int, Entry]) -> None:
    """Write all that is derived from these entries. Anybody may do that, and at the same time."""
    if entries:
        in_parallel(lambda item: journal.keep_spare(store, *item), entries.items())
        writing.show(store, index, list(entries.values()))
        journal.write_checkpoints(store, index, entries.values())
