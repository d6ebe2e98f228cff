"""Expand the matrix, pin sources, choose versions and link jobs."""
