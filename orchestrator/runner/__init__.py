"""Carry out one job."""
