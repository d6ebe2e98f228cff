"""Fixtures for real servers on loopback."""
