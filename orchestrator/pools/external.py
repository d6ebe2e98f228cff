"""The pool for hosted CI, whose jobs claim their own work while the coordinator waits."""

from orchestrator.model.attempt import Assignment, Outcome
from orchestrator.model.base import now
from orchestrator.model.site import PoolSettings
from orchestrator.pools.base import Pool, Stop


class ExternalPool(Pool):
    """A pool that is sent nothing. Only outcomes that its jobs have stored are taken up."""

    def __init__(self, name: str, settings: PoolSettings) -> None:
        super().__init__(name, settings, slots=8)

    def run(self, assignment: Assignment, stop: Stop) -> Outcome:
        """Refuse the attempt. Only a test of a staged wheel comes here, and no CI job takes one."""
        reason = f"the external pool '{self.name}' cannot be sent work"
        return Outcome(state="unroutable", reason=reason, started=now(), finished=now())
