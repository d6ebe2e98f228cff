"""Nightwheel builds, verifies and publishes nightly wheels."""

__version__ = "0.3.0"
