"""Another name for `orchestrator.words`."""

from orchestrator.words import counted, size, some

__all__ = ["counted", "size", "some"]
