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
        """Refuse the attempt. Only a test of a staged wheel comes here, and no CI job takes one."""
        reason = f"the external pool '{self.name}' cannot be sent work"
        return Outcome.unbuilt("unroutable", reason)
