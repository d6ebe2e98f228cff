"""Remove what has expired: published files, and what old runs leave behind."""
