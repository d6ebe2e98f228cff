"""Remove what has expired, and keep what is held or needed."""
