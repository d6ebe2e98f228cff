"""The interface of a pool, the signal that stops an attempt, and what remote ones share."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from orchestrator.model.attempt import Assignment, Outcome
from orchestrator.model.base import now
from orchestrator.model.job import Job
from orchestrator.model.settings import BuildSettings
from orchestrator.model.site import PoolSettings
from orchestrator.store.attempts import store_assignment
from orchestrator.store.base import Store, StoreError

#: A runner ends its own build at the time-out, but may be in the middle of an upload then.
_GRACE_IN_HEARTBEATS = 5


@dataclass(frozen=True)
class Census:
    """The workers and the jobs of one pool.

    `workers` gives the jobs that each is building. `queued` are jobs that none has taken.
    """

    workers: dict[str, list[str]]
    queued: list[str] = field(default_factory=list)

    @property
    def jobs(self) -> list[str]:
        """Every job that the pool has been given."""
        return [*self.queued, *(job_id for jobs in self.workers.values() for job_id in jobs)]


def time_limit(build: BuildSettings, pool: PoolSettings) -> float:
    """The seconds after which a remote runner that is still at work counts as hung."""
    return build.timeout + _GRACE_IN_HEARTBEATS * pool.heartbeat


def lost(kind: str, reason: str, started: datetime | None = None) -> Outcome:
    """The outcome of an attempt whose runner wrote none. Any other `kind` counts as `runner`."""
    from orchestrator.runner.failures import failure

    match kind:
        case "cancelled" | "unroutable":
            return Outcome.unbuilt(kind, reason, started)
        case "timeout" | "disk-full":
            return failure(kind, reason, started or now())
    return failure("runner", reason, started or now())


class Stop:
    """Asks an attempt to end. It also reports back: `tell` is called when `queued_on` changes."""

    def __init__(self, tell: Callable[[], None] = lambda: None) -> None:
        self.event, self._tell = threading.Event(), tell
        self.cancelled, self.queued_on = False, ""

    def note_queue(self, pool: str) -> None:
        """Note that the attempt waits for its turn on this pool or, with "", that it does not."""
        if pool != self.queued_on:
            self.queued_on = pool
            with suppress(StoreError):  # the next renewal of the lease records it
                self._tell()

    def cancel(self) -> None:
        """End the build."""
        self.cancelled = True
        self.event.set()

    def leave(self) -> None:
        """Stop waiting. A build on a worker goes on, for the next coordinator to attach to."""
        self.event.set()


class Pool(ABC):
    """Runs attempts. `run` and `attach` block, and are called from one thread per attempt."""

    def __init__(self, name: str, settings: PoolSettings, store: Store, slots: int) -> None:
        self.name, self.settings, self.slots = name, settings, slots
        self._store, self._busy, self._slot_freed = store, 0, threading.Condition()

    def room(self) -> int:
        """How many attempts it should have under way now. Never more than `slots`."""
        return self.slots

    def take_slot(self, *, timeout: float = 0, sparing: int = 0) -> bool:
        """Take a slot, waiting up to `timeout` seconds. `sparing` slots must stay free.

        Nobody is woken when `room` grows, so a caller waits briefly and asks again.
        """
        with self._slot_freed:
            free = self._slot_freed.wait_for(lambda: self._busy + sparing < self.room(), timeout)
            self._busy += free
            return free

    def free_slot(self) -> None:
        """Give a slot back."""
        with self._slot_freed:
            self._busy -= 1
            self._slot_freed.notify()

    def refusal(self, job: Job) -> str | None:
        """Why this pool cannot build the job, if that is known without trying."""
        return None

    def run(self, assignment: Assignment, stop: Stop) -> Outcome:
        """Store the assignment, and carry it out. A failed build is an outcome.

        Only an unreachable store or engine raises.
        After `stop` the outcome is `cancelled`, unless the attempt had already ended.
        """
        store_assignment(self._store, assignment)
        return self._carry_out(assignment, stop)

    @abstractmethod
    def _carry_out(self, assignment: Assignment, stop: Stop) -> Outcome:
        """Have a runner carry out the stored assignment."""

    def attach(self, staging: str, stop: Stop) -> Outcome | None:
        """Wait, as `run` does, for another coordinator's attempt. None if it is gone."""
        return None

    def abandon(self, staging: str) -> None:  # noqa: B027
        """End an attempt that may have no coordinator watching it."""

    def close(self) -> None:  # noqa: B027
        """Let go of connections and threads."""
