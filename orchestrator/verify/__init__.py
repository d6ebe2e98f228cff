"""Checks a wheel against the packaging rules and against what its job asked for."""
