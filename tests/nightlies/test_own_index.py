"""`diff` and `bisect` know the commits of a site's own nights."""

import json
import shlex

import pytest

from tests.support.nights import Project, commit, job

CHECK = 'python -c "import sys, core; sys.exit(core.answer() != 42)"'
WRONG = {"core/__init__.py": "def answer():\n    return 41\n"}


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def commits(project):
    """Three nights. The second has four commits, and the third of those is wrong."""
    project.add("base")
    source = project.add("core", needs=["base"])
    project.call("run", "--date", "2026-03-01")
    edits = [{"core/new.py": ""}, {"a": ""}, WRONG, {"b": ""}]
    made = [commit(source, files, f"<b>Change {n}") for n, files in enumerate(edits)]
    project.call("run", "--date", "2026-03-02")
    made.append(commit(source, {"c": ""}))
    project.call("run", "--date", "2026-03-03")
    return made


def test_the_index_gives_commits_and_its_commit_runs_the_culprit(project, commits):
    index = ("--index", f"{project.store.url}whl/nightly/cpu/")
    page = project.store.get("status/nights/2026-03-02/index.html").data.decode()
    assert commits[2][:10] in page
    assert "Modules: 2 -&gt; 3" in page
    assert "Change 2" not in page

    old, new = "core==1.0.1.dev20260301", "core==1.0.1.dev20260303"
    changed = json.loads(project.call("diff", old, new, *index, "--json", code=1).stdout)
    assert ([each["sha"] for each in changed["commits"]], changed["all_commits"]) == (commits, True)

    report = project.call("bisect", "core", *index, "--run", CHECK).stdout
    assert f"..{commits[3][:10]}\n" in report
    owners = shlex.split(report.splitlines()[-1])[1:]
    said = project.call(*owners).stdout
    assert f"The first bad commit is {commits[2]}" in said
    assert all(f".whl, from commit {sha[:10]}\n" in said for sha in commits[1:3])

    for sha in commits[1:3]:
        project.call("run", "--commit", f"core={sha}")
    found = json.loads(project.call("bisect", "core", *index, "--run", CHECK, "--json").stdout)
    assert (found["last_good"], found["first_bad"]) == ("1.0.1.dev20260301", "1.0.1.dev20260302")
    assert found["culprit"]["sha"] == commits[2]


def test_a_published_regression_is_found_by_building_the_commits_between(project, commits):
    assert "--run" in project.call("bisect", job("core"), code=2).stderr
    before = len(project.builds())

    keys = dict.fromkeys(("AWS_SECRET_ACCESS_KEY", "TWINE_PASSWORD", "SOME_TOKEN"), "dummy-key")
    blind = f"! env | grep -q dummy-ke[y] && {CHECK}"
    found = json.loads(
        project.call("bisect", job("core"), "--run", blind, "--json", env=keys).stdout
    )

    assert found["culprit"] == {"sha": commits[2], "subject": "<b>Change 2"}
    assert [member["path"] for member in found["diff"]["members"]] == ["core/__init__.py"]
    assert len(project.builds()) - before == 2


def test_a_need_that_changed_blames_no_commit(project):
    base, core = project.add("base"), project.add("core", needs=["base"])
    project.call("run", "--date", "2026-03-01")
    commit(base, {"base/__init__.py": WRONG["core/__init__.py"]})
    commit(core, {"a": ""})
    project.call("run", "--date", "2026-03-02")

    said = project.call("bisect", job("core"), "--run", CHECK.replace("core", "base"), code=1)

    assert "No commit is to blame" in said.stdout


def test_an_old_commit_is_tried_although_it_lacks_what_came_later(project):
    source = project.add("core")
    project.call("run", "--date", "2026-03-01")
    wrong = commit(source, WRONG)
    commit(source, {"core/sub/__init__.py": "", "core/sub/more.py": ""})
    project.call("run", "--date", "2026-03-02")

    said = project.call("bisect", job("core"), "--run", CHECK).stdout

    assert f"The first bad commit is {wrong}" in said
