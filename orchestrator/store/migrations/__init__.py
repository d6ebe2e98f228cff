"""Converts a store of format 1 or 2 to today's format. `upgrade.py` has the order of the work.

Steps work on plain JSON and never on today's models. Defaults were not stored, so a step fills in
the old ones. Nothing outside this folder reads an older shape.
"""
