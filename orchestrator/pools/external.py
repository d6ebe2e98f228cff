"""Hosted CI: its jobs claim their own work, and the coordinator only waits for them."""

from orchestrator.model.attempt import Assignment, Outcome
from orchestrator.model.base import now
from orchestrator.model.site import PoolSettings
from orchestrator.pools.base import Pool, Stop


class ExternalPool(Pool):
    """A pool that is sent nothing. Only outcomes that its jobs have stored are taken up."""

    def __init__(self, name: str, settings: PoolSettings) -> None:
        super().__init__(name, settings, slots=8)

    def run(self, assignment: Assignment, stop: Stop) -> Outcome:
        """Reached only by a test of a staged wheel, which no CI job can be sent."""
        reason = f"the external pool '{self.name}' cannot be sent work"
        return Outcome(state="unroutable", reason=reason, started=now(), finished=now())
