"""How many jobs a pool's workers take at once, learnt from watching them."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

#: For each so many builds one more job may wait, so that a large fleet fills up in few rounds.
_BUILDS_PER_SPARE = 8
#: Seconds. Handing out a job this brief takes longer than building it, and its order hardly
#: matters. So every second one lets one more wait, up to a limit, until a job has to wait for long.
_BRIEF = 2
_MOST_AFTER_BRIEF = 16
#: Seconds for which a longer build keeps its room. The waiting job feeds its worker, and by then
#: the jobs that need its wheel are ready, which may be more urgent than any other.
_SETTLING = 1


class Uptake:
    """The number of attempts to give a pool so that its workers are busy and hardly any job waits.

    Temporal's queue keeps no order, and its priorities hold only within one of its partitions. So
    jobs wait with the coordinator, which knows the most urgent. The one that waits in Temporal is
    how a further worker is noticed; Temporal's list of pollers would miss some and keep dead ones.
    """

    def __init__(self) -> None:
        self._capacity = self._brief = 0
        self._settled: list[float] = []
        self._taken: set[str] = set()
        self._inherited: set[str] = set()

    @property
    def room(self) -> int:
        """How many attempts may be under way now."""
        spare = 1 + self._capacity // _BUILDS_PER_SPARE + min(self._brief // 2, _MOST_AFTER_BRIEF)
        settling = sum(time.monotonic() < moment for moment in self._settled)
        return self._capacity + spare + len(self._inherited) - settling

    @property
    def is_building(self) -> bool:
        """Whether a worker has any of the attempts."""
        return bool(self._taken)

    @contextmanager
    def following(self, workflow_id: str, *, inherited: bool) -> Iterator[None]:
        """Count an attempt while it lasts.

        One that is `inherited` from another coordinator brings its own room: if it waits, it must
        not keep the others from being taken over.
        """
        began = time.monotonic()
        if inherited:
            self._inherited.add(workflow_id)
        try:
            yield
        finally:
            if workflow_id in self._taken - self._inherited:
                self._note_end(began)
            self._taken.discard(workflow_id)
            self._inherited.discard(workflow_id)

    def note_taken(self, workflow_id: str) -> None:
        """Note that a worker has the attempt."""
        self._taken.add(workflow_id)
        self._capacity = max(self._capacity, len(self._taken - self._inherited))

    def note_full(self) -> None:
        """Note that an attempt has waited for longer than a free worker takes to come."""
        self._capacity, self._brief = len(self._taken - self._inherited), 0

    def _note_end(self, began: float) -> None:
        now = time.monotonic()
        if now - began < _BRIEF:
            self._brief += 1
        else:
            self._settled = [*(moment for moment in self._settled if moment > now), now + _SETTLING]
