"""Readers of the files in which projects keep their requirements."""
