import pytest

from orchestrator.pools.local import usable_cores
from tests.support.nights import COMPILE_ERROR, NETWORK_ERROR, job, labelled_variants

RUN = ("run", "--date", "2026-03-01")
OUT_OF_MEMORY = "g++: fatal error: Killed signal terminated program cc1plus"


@pytest.fixture(autouse=True)
def _no_waiting(project):
    project.site("retries.backoff = 0")


def test_a_network_failure_is_tried_again(project):
    project.add("core")
    project.fail("core-cpu", NETWORK_ERROR, once=True)

    assert project.jobs(*RUN)[job("core")]["attempts"] == 2
    assert NETWORK_ERROR in project.call("logs", "core/*", "--attempt", "1").stdout


@pytest.mark.parametrize(
    ("message", "attempts"), [(COMPILE_ERROR, 1), (OUT_OF_MEMORY, 2), (NETWORK_ERROR, 3)]
)
def test_the_diagnosis_decides_how_often_a_job_is_tried(project, message, attempts):
    project.add("core")
    project.fail("core-cpu", message)

    entry = project.jobs(*RUN, code=1)[job("core")]

    assert (entry["state"], entry["attempts"]) == ("failed", attempts)


def test_after_running_out_of_memory_there_are_fewer_compile_jobs(project):
    project.add("core")
    project.fail("core-cpu", OUT_OF_MEMORY, once=True)

    project.call(*RUN)

    cores = project.install("core").run("import core.facts; print(core.facts.FACTS['cores'])")
    assert int(cores) == max(1, usable_cores() // 2)


def test_tests_are_repeated_only_where_the_recipe_says_so(project):
    failing = '[test]\ncommand = "python -c \\"assert 0\\""\n'
    project.add("once", more=failing)
    project.add("twice", more=failing + "retries = 1")

    project.call(*RUN, code=1)

    assert sorted(project.builds()) == ["once-cpu", "twice-cpu", "twice-cpu"]


@labelled_variants
def test_a_night_has_one_budget_for_all_retries(project):
    project.add("core", variants=["cpu", "xpu"])
    project.site("retries = { backoff = 0, budget = 1 }")
    project.fail("core-cpu", NETWORK_ERROR)
    project.fail("core-xpu", NETWORK_ERROR)

    jobs = project.jobs(*RUN, code=1)

    assert len(project.builds()) == 3
    assert all("budget is spent" in entry["reason"] for entry in jobs.values())
