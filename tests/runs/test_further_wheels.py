"""With `build.also-makes`, the wheels of one build pass the same gates and stay together."""

import json
import os
import sys
import zipfile
from functools import partial

import pytest

from orchestrator.store.folder import FolderStore
from orchestrator.system.interpreters import find_interpreters
from tests.support.index import listed
from tests.support.installers import INSTALLERS
from tests.support.nights import commit, git, job
from tests.support.projects import quick_project, write_files
from tests.support.tools import missing

_SPLIT = """
import os, sys, backend
from pathlib import Path
settings = Path("pyproject.toml").read_text()
backend.build_wheel(sys.argv[1])
Path("pyproject.toml").write_text(settings.replace('["core-data"]', '["core"]'))
if Path("leak").exists():
    Path("core_data/token.py").write_text(f"TOKEN = {os.environ['TOKEN']!r}")
backend.NAME = "core_data"
backend.build_wheel(sys.argv[1])
"""
_ALSO = """
[[override]]
select = "*"
build = { command = "python split.py {out}", also-makes = "Core_Data", secrets = "TOKEN" }
test.command = "python -c 'import core'"
"""


@pytest.fixture
def source(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "a-dummy-secret-0123456789")
    files = {"split.py": _SPLIT, "core_data/__init__.py": "DATA = 1\n"}
    return project.add("core", dependencies=["core-data"], files=files, more=_ALSO)


def both(project, index="nightly/cpu"):
    """Whether each file is yanked, by version and build. The two projects must agree."""
    first, further = (
        {
            name.partition("-")[2]: why is not False
            for name, why in listed(project.store, p, index).items()
        }
        for p in ("core", "core-data")
    )
    assert first == further
    return list(first.values())


def test_they_are_listed_yanked_rebuilt_reused_and_pruned_together(project, source):
    assert "core-data @" in project.call("run", "--date", "2026-01-01").stdout
    [made] = project.jobs("status").values()
    [data] = made["further_wheels"]
    assert both(project) == both(project, "complete/cpu") == [False]
    assert project.install("core").versions() == dict.fromkeys(
        ("core", "core_data"), made["version"]
    )
    project.call("reproduce", data)

    assert made["wheel"] in project.call("yank", data).stdout
    assert both(project) == [True]
    project.call("run", "--date", "2026-01-02", code=1)
    project.call("yank", made["wheel"], "--undo")
    assert project.states("run", "--date", "2026-01-03") == {job("core"): "reused"}
    project.call("rebuild", "core", "--date", "2026-01-01")
    assert both(project) == [True, False]

    commit(source)
    commit(source, {"core/more.py": ""})
    project.call("run", "--date", "2026-06-01")
    project.call("prune", "--date", "2026-06-01", "--max-age", "30d", "--grace", "0s")
    assert both(project) == [False]
    project.call("fsck")


def test_a_nights_command_follows_a_later_rebuild_of_its_further_wheel(project, source):
    for day in ("2026-01-01", "2026-01-02"):
        project.call("run", "--date", day)
    [data] = project.jobs("rebuild", "core")[job("core")]["further_wheels"]
    assert "-1-" in data
    assert f"/{data}" in project.store.get("status/nights/2026-01-01/index.html").data.decode()


def test_the_command_for_a_dependents_last_good_wheel_names_every_file(project, source):
    project.add("app", needs=["core"])
    [data] = project.jobs("run", "--date", "2026-01-01")[job("core")]["further_wheels"]
    commit(source, {"core/more.py": ""})
    project.fail("app-cpu")
    project.call("run", "--date", "2026-01-02", code=1)
    assert f"/{data}" in project.store.get("status/index.html").data.decode()


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"split.py": _SPLIT.replace('["core"]', '["core ~~"]')}, "core-data: [metadata]"),
        ({"core_data/__init__.py": "1 / 0"}, "ZeroDivisionError"),
        ({"leak": ""}, "core-data: [secret"),
        ({"split.py": _SPLIT.partition("backend.NAME")[0]}, "left 0 wheels of core-data"),
    ],
)
def test_a_fault_of_a_further_wheel_lists_neither(project, source, files, reason):
    commit(source, files)
    assert reason in project.jobs("run", code=1)[job("core")]["reason"]
    assert both(project) == []


def for_two_pythons(project, source, more=""):
    if sys.platform != "linux":
        pytest.skip("the quick backend compiles for Linux")
    if not {"3.9", "3.11"} <= set(map(str, find_interpreters())):
        missing("it needs Python 3.9 and 3.11")
    pure = f'{more}\nbackend.NAME, backend.NATIVE = "core_data", False'
    split = _SPLIT.replace('backend.NAME = "core_data"', pure)
    quick_project(source, "core", dependencies=["core-data"], files={"split.py": split})
    commit(source)
    recipe = f'source.git = "../sources/core"\nmatrix.python = ["3.9", "3.11"]\n{_ALSO}'
    write_files(project.recipes, {"core.toml": recipe})


def test_a_shared_further_wheel_with_other_bytes_does_not_replace_the_first(project, source):
    for_two_pythons(project, source, 'Path("core_data/made.py").write_text(repr(sys.version))')
    assert sorted(project.states("run", code=1).values()) == ["published", "rejected"]
    for name in ("core", "core-data"):
        assert [*listed(project.store, name, "nightly/cpu").values()] == [False]


def test_a_further_wheel_that_two_pythons_share_stays_complete_through_a_rebuild(project, source):
    for_two_pythons(project, source)
    project.call("run")
    project.call("rebuild", "core/cp311-*")
    for name, live in (("core", 2), ("core-data", 1)):
        assert [*listed(project.store, name, "complete/cpu").values()].count(False) == live


def test_the_coordinator_judges_a_further_wheel_again(project, source):
    project.call("run", "--no-publish")
    [staged] = (
        e.key
        for e in project.store.list("state/staging/")
        if e.key.endswith(".whl") and "core_data" in e.key
    )
    project.store.put(staged, b"other")
    assert project.jobs("run", code=1)[job("core")]["reason"].startswith("core-data: it is not")
    assert both(project) == []


def test_a_release_promotes_them_together_and_a_dependent_builds_on_both(project, source, tmp_path):
    git(source, "tag", "v1.0")
    project.call("release", "core==1.0")
    said = project.call("promote", "core==1.0", "--out", tmp_path / "out", "--json").stdout
    assert "core_data-1.0-py3-none-any.whl" in json.dumps(json.loads(said))
    assert both(project, "release/cpu") == [False]
    with zipfile.ZipFile(tmp_path / "out" / "core_data-1.0-py3-none-any.whl") as wheel:
        assert b"Requires-Dist: core==1.0\n" in wheel.read("core_data-1.0.dist-info/METADATA")

    project.add("app", needs=["core"], more="[test]\ncommand = \"python -c 'import core_data'\"")
    assert set(project.states("run").values()) == {"published"}


def die_at(part):
    put = FolderStore.put
    FolderStore.put = lambda self, key, *a, **k: (
        os._exit(9) if part in key else put(self, key, *a, **k)
    )


@pytest.mark.parametrize(
    "key", ["/core_data-", "whl/nightly/cpu/core-data/", "whl/nightly/cpu/core/"]
)
def test_a_run_that_is_killed_while_it_lists_them_is_finished_by_the_next(project, source, key):
    project.call("run", prepare=partial(die_at, key), code=9)
    assert project.jobs("run")[job("core")]["attempts"] == 1
    assert both(project) == both(project, "complete/cpu") == [False]


@pytest.mark.parametrize("installer", INSTALLERS)
def test_between_their_two_pages_installers_take_the_earlier_pair(project, source, installer):
    earlier = project.jobs("run", "--date", "2026-01-01")[job("core")]["version"]
    commit(source)

    killed = partial(die_at, "whl/nightly/cpu/core/")
    project.call("run", "--date", "2026-01-02", prepare=killed, code=9)

    assert [len(listed(project.store, p, "nightly/cpu")) for p in ("core", "core-data")] == [1, 2]
    for name in ("core", "core-data"):
        installed = project.install(name, installer=installer).versions()
        assert installed == {"core": earlier, "core_data": earlier}
