"""Converts each run: its plan, its job records and its attempts' documents, all together.

A step needs them all in their old shape, also after a kill or beside another machine that is
migrating. So a run's first write replaces its plan with a bundle of all its old documents. The
other documents are then converted from that bundle, and the last write is the new plan.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from orchestrator.model.base import FORMAT
from orchestrator.store.base import MissingKeyError, Store, in_parallel
from orchestrator.store.documents import on_conflict_again
from orchestrator.store.migrations import fields, plain, revisions, wheel_tests
from orchestrator.store.migrations.old_run import OldRun
from orchestrator.store.migrations.plain import Found, Json

#: In order. Each gets the run as the one before left it.
STEPS: tuple[Callable[[OldRun], None], ...] = (
    fields.of_records,
    fields.of_jobs,
    wheel_tests.migrate,
    fields.of_findings,
    revisions.migrate,
)

_PLANS, _COPIES = "state/plans/", "state/plan-copies/"
_RECORDS, _STAGING, _COMMITS = "state/records/", "state/staging/", "state/commits/"
_ATTEMPT_DOCUMENTS = ("/assignment.json", "/outcome.json", "/served.json")
_BUNDLE = "being-migrated"

#: Documents by key.
Documents = dict[str, Json]


def migrate(store: Store) -> None:
    """Convert every run, the newest first."""
    keys: defaultdict[str, list[str]] = defaultdict(list)
    for prefix in (_PLANS, _COPIES, _RECORDS, _STAGING):
        for key in plain.keys_below(store, prefix):
            run, _, below = key.removeprefix(prefix).partition("/")
            is_part = key.endswith(_ATTEMPT_DOCUMENTS) if prefix == _STAGING else bool(below)
            keys[run.removesuffix(".json")] += [key] * is_part
    for run in sorted(keys, reverse=True):
        on_conflict_again()(_Migration(store, run, keys[run]).finish)
    in_parallel(partial(_move, store), _of_commit_runs(store), plain.AT_ONCE)


def _of_commit_runs(store: Store) -> Iterator[tuple[str, str]]:
    """The old and the new key of each commit run's plan, and of the note that leads to it."""
    for entry in (*store.list(_PLANS), *store.list(_COMMITS)):
        if plan := re.fullmatch(rf"{_PLANS}(([\d-]+)\.2\d{{3}}\.json)", entry.key):
            yield entry.key, f"state/commit-plans/{plan[2]}/{plan[1]}"
        elif note := re.fullmatch(rf"{_COMMITS}([\d-]+\.\d+)/(\w+)", entry.key):
            yield entry.key, f"{_COMMITS}{note[2]}/{note[1]}"


def _move(store: Store, keys: tuple[str, str]) -> None:
    with suppress(MissingKeyError):  # another machine has moved it
        store.copy(*keys)
        store.delete(keys[0])


class _Migration:
    """The conversion of one run. `keys` are those of its records and its attempts' documents."""

    def __init__(self, store: Store, run: str, keys: list[str]) -> None:
        self._store, self._run, self._keys = store, run, keys
        #: The plan, and the spare copy from which `fsck` restores a damaged one.
        self._plans = [f"{_PLANS}{run}.json", f"{_COPIES}{run}.json"]

    def finish(self) -> None:
        """Do what is left to do. Raises ConflictError if another writer came first."""
        # The plan is read first: once it is converted, so is everything that is read after it.
        plans = plain.read_all(self._store, self._plans[:1])
        plans |= plain.read_all(self._store, self._plans[1:])
        if any(plan.format > FORMAT for plan in plans.values()):
            return
        stored = plans | plain.read_all(self._store, self._keys)
        stale = {key: found for key, found in stored.items() if found.is_old}
        old = {key: found.fields for key, found in stale.items()}
        holder, etag = next(iter(plans), ""), None
        if holder in stale:
            bundle = plain.encode({_BUNDLE: old})
            etag = self._store.put(holder, bundle, expect=stale.pop(holder).etag)
        elif holder and _BUNDLE in plans[holder].fields:
            old, etag = plans[holder].fields[_BUNDLE] | old, plans[holder].etag
        elif not stale:
            return

        new = self._converted(old)
        in_parallel(lambda key: self._replace(key, stale[key], new), stale, plain.AT_ONCE)
        if etag:
            self._store.put(holder, plain.encode(new[holder]), expect=etag)

    def _replace(self, key: str, found: Found, new: Documents) -> None:
        if key in new:
            self._store.put(key, plain.encode(new[key]), expect=found.etag)
        else:
            self._store.delete(key)

    def _converted(self, old: Documents) -> Documents:
        """The run's new documents. One on which a step fails stays as it is, and so damaged."""
        plans = [key for key in self._plans if key in old and self._passes({key: old[key]})]
        others = {key: each for key, each in old.items() if key not in self._plans}
        new: Documents = {}
        # The plan comes last, so the records go with its copy only if the plan is damaged.
        for start in [{key: old[key]} for key in reversed(plans)] or [{}]:
            sound = self._with_sound(start, others)
            new |= self._stepped(sound) | {k: others[k] for k in others.keys() - sound.keys()}
        return {key: old[key] for key in self._plans if key in old} | new

    def _with_sound(self, sound: Documents, more: Documents) -> Documents:
        """`sound`, and those of `more` on which no step fails. They are found by halving."""
        if self._passes(sound | more):
            return sound | more
        if len(more) <= 1:
            return sound
        items, half = sorted(more.items()), len(more) // 2
        return self._with_sound(self._with_sound(sound, dict(items[:half])), dict(items[half:]))

    def _passes(self, old: Documents) -> bool:
        try:
            self._stepped(old)
        except plain.DAMAGE:
            return False
        return True

    def _stepped(self, old: Documents) -> Documents:
        old = json.loads(json.dumps(old))
        folder, plans = f"{_RECORDS}{self._run}/", [key for key in self._plans if key in old]
        run = OldRun(
            plan=old[plans[0]] if plans else None,
            records={
                key.removeprefix(folder).removesuffix(".json"): each
                for key, each in old.items()
                if key.startswith(folder)
            },
            staged={key: each for key, each in old.items() if key.startswith(_STAGING)},
        )
        for step in STEPS:
            step(run)
        by_key = {f"{folder}{job}.json": record for job, record in run.records.items()}
        return by_key | run.staged | dict.fromkeys(plans, run.plan or {})
