"""The interface of a pool, and the signal that stops one of its attempts."""

import threading
from abc import ABC, abstractmethod

from orchestrator.model.attempt import Assignment, Outcome
from orchestrator.model.job import Job
from orchestrator.model.site import PoolSettings
from orchestrator.store.attempts import store_assignment
from orchestrator.store.base import Store


class Stop:
    """The signal that asks an attempt to end."""

    def __init__(self) -> None:
        self.event = threading.Event()
        self.cancelled = False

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
        self._store = store

    def room(self) -> int:
        """How many attempts it should have under way now. Never more than `slots`."""
        return self.slots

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
