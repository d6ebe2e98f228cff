"""`builder = "cross"`: wheels for macOS, Windows and other processors, built on Linux."""

from orchestrator.runner.cross.builder import CrossBuilder

__all__ = ["CrossBuilder"]
