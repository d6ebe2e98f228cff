"""Builds on other machines, through Temporal: the coordinator's side and the worker's."""
