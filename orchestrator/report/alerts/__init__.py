"""Tell people what has changed, once."""
