"""The pool for hosted CI, whose jobs claim their own work while the coordinator waits."""

from orchestrator.model.attempt import Assignment, Outcome
from orchestrator.model.site import PoolSettings
from orchestrator.pools.base import Pool, Stop
from orchestrator.store.base import Store


class ExternalPool(Pool):
    """A pool that is sent nothing. Only outcomes that its jobs have stored are taken up."""

    def __init__(self, name: str, settings: PoolSettings, store: Store) -> None:
        super().__init__(name, settings, store, slots=8)

    def _carry_out(self, assignment: Assignment, stop: Stop) -> Outcome:
        """Refuse the attempt. It is a test that no hosted job ran within the pool's `wait`."""
        return unclaimed(self.name, assignment)


def unclaimed(pool: str, assignment: Assignment) -> Outcome:
    """The outcome of an assignment that no job of an external pool has carried out."""
    done = "ran" if assignment.test else "built"
    return Outcome.unbuilt("unroutable", f"no job of the external pool '{pool}' {done} it")
