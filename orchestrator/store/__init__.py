"""Get, conditional put, copy, list and delete, on a folder or on S3."""
