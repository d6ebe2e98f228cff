"""Builds outside any night, which are never published: `build` and `bisect`."""
