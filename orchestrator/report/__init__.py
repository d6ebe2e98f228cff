"""Reports on runs: the history, the dashboard, JSON and Markdown, and alerts.

`overview.py` works out once what all of them say. `reporter.py` keeps them up to date.
"""
