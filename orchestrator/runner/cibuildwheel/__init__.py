"""`builder = "cibuildwheel"`: one identifier at a time, with the project's own settings kept."""

from orchestrator.runner.cibuildwheel.builder import CibuildwheelBuilder

__all__ = ["CibuildwheelBuilder"]
