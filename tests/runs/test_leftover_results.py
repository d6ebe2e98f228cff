"""What an earlier life of a run left in staging must not decide about today's wheel."""

import shutil

import pytest

from orchestrator.store import layout
from tests.support.cli import wait_until
from tests.support.nights import Project, commit, job, posix_only

pytestmark = posix_only
DAY = ("--date", "2026-03-01")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def start_over(project):
    """Forget the run as a restored backup would, but keep its staging folders."""
    state, staging = (project.folder / "store" / key for key in (layout.STATE, layout.STAGING))
    kept = staging.rename(project.folder / "kept")
    shutil.rmtree(state)
    shutil.copytree(project.folder / "backup", state)
    shutil.rmtree(staging, ignore_errors=True)
    kept.rename(staging)


def back_up(project):
    shutil.copytree(project.folder / "store" / layout.STATE, project.folder / "backup")


def test_every_attempt_stores_its_assignment(project):
    project.add("core", more='[[test.also]]\nname = "smoke"\ncommand = "true"')
    project.call("run", *DAY)

    keys = [entry.key for entry in project.store.list(layout.STAGING)]
    assigned = {key.removesuffix(layout.ASSIGNMENT) for key in keys if layout.ASSIGNMENT in key}
    assert assigned == {key.removesuffix(layout.OUTCOME) for key in keys if layout.OUTCOME in key}
    assert len(assigned) == 2


def test_a_test_that_passed_another_source_is_run_again(project):
    project.add("other")
    project.call("run", "--date", "2026-02-28")
    back_up(project)
    source = project.add(
        "core", more='[[test.also]]\nname = "ok"\ncommand = "test ! -e {source}/x"'
    )
    assert project.states("run", *DAY, "--no-publish")[job("core")] == "staged"
    start_over(project)
    commit(source, {"x": ""})

    assert project.states("run", *DAY, code=1)[job("core")] == "failed"


def test_a_wheel_of_another_source_is_not_taken_for_that_of_a_killed_build(project):
    project.add("other")
    project.call("run", "--date", "2026-02-28")
    back_up(project)
    source = project.add("core")
    project.call("run", *DAY, "--no-publish")
    start_over(project)
    commit(source, {"broken": "error: this commit does not build"})
    project.hold("core-cpu")
    with project.started("run", *DAY) as run:
        wait_until(lambda: project.builds().count("core-cpu") == 2, "the second build")
        run.kill()
    project.release("core-cpu")

    assert project.states("run", *DAY, code=1)[job("core")] == "failed"
