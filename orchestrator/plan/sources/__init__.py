"""Fetch the sources that recipes name, store them, and read their projects."""
