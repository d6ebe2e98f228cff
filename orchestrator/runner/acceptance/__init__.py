"""What decides whether a built wheel may be listed: stamping, verification and tests."""
