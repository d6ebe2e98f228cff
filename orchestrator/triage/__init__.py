"""Reads the log of a failed build, and says what caused the failure."""
