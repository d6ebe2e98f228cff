"""A project's code starts in one place."""

import sys

import pytest

from orchestrator.runner.places.base import ThisMachine
from orchestrator.system import process
from tests.support.projects import quick_project

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it names Linux's repair tool")


def test_every_process_of_a_build_is_started_by_its_place(runner, source, monkeypatch):
    by_place, by_attempt = [], []
    in_place, start = ThisMachine.run, process.run

    def run_in_place(place, command, **options):
        by_place.append(command)
        return in_place(place, command, **options)

    def run(command, **options):
        if options.get("owner"):
            by_attempt.append(command)
        return start(command, **options)

    monkeypatch.setattr(ThisMachine, "run", run_in_place)
    monkeypatch.setattr(process, "run", run)
    settings = """
        build.before = "echo before"
        build.repair = "auditwheel repair -w {out} {wheel}"
        test.command = "echo testing"
    """
    assert runner.run(quick_project(source), settings).staged

    assert by_attempt == by_place
    for part in ("echo before", "build_wheel", "auditwheel", "echo testing"):
        assert any(part in str(command) for command in by_place)
