"""Frozen values that the other folders pass around and store. No I/O."""
