"""Each module has `check(wheel)`, which yields the findings of one rule or a few close ones."""
