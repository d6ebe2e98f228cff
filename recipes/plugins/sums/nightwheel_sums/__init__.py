"""Adds numbers on the CPU, or on a device that a plugin serves."""

from importlib.metadata import distributions


def backends():
    """The function of each installed backend, by its name."""
    offered = (each for project in distributions() for each in project.entry_points)
    return {each.name: each.load() for each in offered if each.group == "nightwheel_sums.backends"}


def total(numbers, backend="cpu"):
    """The sum of the numbers."""
    return backends()[backend](numbers)
