"""A release is its tag."""

import json
import re
import shlex

import pytest

from tests.support.cli import nightwheel
from tests.support.nights import commit, git
from tests.support.projects import write_files

NIGHT = ("--date", "2026-03-01")


def answering(number):
    return {"core/__init__.py": f"ANSWER = {number}\n"}


def released(project, *arguments):
    """The commit of each recipe that a release would build."""
    jobs = project.jobs("release", *arguments, "--dry-run")
    return {name.partition("/")[0]: job["commit"] for name, job in jobs.items()}


def from_folder(project):
    recipe = project.recipes / "core.toml"
    recipe.write_text(recipe.read_text().replace("source.git", "source.path"))


@pytest.mark.parametrize("tag", [["v2.0"], ["core-2.0.0"], ["-a", "-m", "Release", "2.0"]])
def test_the_versions_tag_is_built_and_not_the_last_night(project, tag):
    source = project.add("core")
    project.call("run", *NIGHT, "--plan-only")
    tagged = commit(source, answering(1))
    git(source, "tag", *tag)
    commit(source, answering(2))

    assert released(project, "core==2.0") == released(project, "v2.0") == {"core": tagged}
    git(source, "tag", "core-3.0a0", tagged)
    assert released(project, "core==3.0a0") == {"core": tagged}
    assert "has no tag for 2.1" in project.call("release", "core==2.1", code=2).stderr


def test_a_commit_that_the_tags_contradict_needs_force(project):
    source = project.add("core")
    git(source, "tag", "v1.0")
    project.call("run", *NIGHT, "--plan-only")
    candidate = commit(source, answering(1))
    git(source, "tag", "v2.0rc1")

    def refusal(*arguments):
        return project.call("release", *arguments, code=1).stderr

    assert "its tag v1.0 is on" in refusal("core==1.0", "--ref", "main")
    assert "that is tagged v1.0" in refusal("core==2.0", "--ref", "v1.0")
    assert "that is tagged v1.0" in refusal("core==2.0", *NIGHT)
    assert "that is tagged v2.0rc1" in refusal("core==2.1", "--ref", "main")
    assert released(project, "core==2.0", "--ref", "v2.0rc1") == {"core": candidate}
    project.call("release", "core==1.0", "--ref", "main", "--force")
    project.call("promote", "core==1.0")


def test_uncommitted_changes_are_never_released(project):
    source = project.add("core")
    commit(source, answering(1))
    git(source, "tag", "v2.0")
    from_folder(project)
    write_files(source, answering(2))
    project.call("run", *NIGHT, "--plan-only")
    project.fail("core-cpu", once=True)

    assert "uncommitted" in project.call("release", "core==2.0", *NIGHT, "--force", code=2).stderr
    said = project.call("release", "core==2.0", code=1).stdout
    project.call(*shlex.split(re.search(r"After tagging a fix as 2.0:\s+nightwheel (.*)", said)[1]))

    installed = project.install("core", channel="test")
    assert installed.run("import core; print(core.ANSWER)") == "1"


def test_a_tag_that_moves_stops_the_release_until_it_is_followed(project):
    source = project.add("core")
    git(source, "tag", "v2.0")
    planned = project.call("release", "core==2.0", "--plan-only", "--json")
    run = ("--date", json.loads(planned.stdout)["night"])
    commit(source, answering(1))

    assert "its tag v2.0" in project.call("rebuild", "core", "--ref", "main", *run, code=1).stderr
    git(source, "tag", "--force", "v2.0")
    assert "--fresh-source" in project.call("release", "core==2.0", code=1).stderr
    project.call("rebuild", "core", "--fresh-source", *run)
    assert project.install("core", channel="test").run("import core; print(core.ANSWER)") == "1"

    commit(source, answering(2))
    git(source, "tag", "--force", "v2.0")
    assert "its tag v2.0" in project.call("promote", "core==2.0", code=1).stderr
    write_files(project.recipes, {"other.toml": "colour = 1"})
    assert "other.toml" in project.call("promote", "core==2.0", code=2).stderr
    elsewhere = ("promote", "v2.0", "--store", project.store.location)
    assert "needs the recipes" in nightwheel(*elsewhere, cwd=project.control, code=2).stderr
    nightwheel(*elsewhere, "--force", cwd=project.control)
