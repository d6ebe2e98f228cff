"""Add up what happened in all seeds of the year, and fail a whole year that lacks something."""

from collections import Counter

import pytest

_COUNTS = Counter()


def _never_happened():
    return [name for name, count in _COUNTS.items() if not count and _COUNTS["nights"] >= 365]


def pytest_runtest_logreport(report):
    if report.when == "call":
        _COUNTS.update(dict(report.user_properties).get("year", {}))


def pytest_sessionfinish(session):
    if _never_happened():
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    for name, count in sorted(_COUNTS.items()):
        terminalreporter.write_line(f"{count:6} {name}")
    for name in _never_happened():
        terminalreporter.write_line(f"FAILED: never in a whole year: {name}", red=True)
