"""The usual index, for those who ask an index about it."""

from orchestrator.index_settings import default_index

__all__ = ["default_index"]
