"""How a step ends an attempt early."""

from typing import Literal

from orchestrator.model.diagnosis import FailureKind

State = Literal["failed", "rejected", "unroutable", "cancelled"]


class StopError(Exception):
    """Never leaves the runner: it becomes the outcome. Without a `kind`, the log is diagnosed."""

    def __init__(
        self, reason: str, kind: FailureKind | None = None, state: State = "failed"
    ) -> None:
        super().__init__(reason)
        self.reason, self.kind, self.state = reason, kind, state
