"""The command that we print installs our files and their upstreams, and all else as usual."""

import os
import re

import pytest

from orchestrator.model.target import Platform, Python
from orchestrator.system.interpreters import find_interpreters
from tests.check.local_index import serving
from tests.support import picker
from tests.support.installers import INSTALLERS, follow, printed_commands
from tests.support.nights import PYTHON, commit, job
from tests.support.projects import quick_project, write_files
from tests.support.tools import ROOT, missing

pytestmark = pytest.mark.slow
DAY = ("--date", "2026-03-01")


@pytest.fixture
def index(tmp_path, monkeypatch):
    """Its `simple` is the usual index, and nothing else is known to this machine."""
    with serving(tmp_path / "wheels") as served:
        for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
            monkeypatch.delenv(name)
        settings = {"PIP_CONFIG_FILE": os.devnull, "UV_NO_CONFIG": "1", "UV_NO_CACHE": "1"}
        for name, value in (settings | {"UV_PYTHON_DOWNLOADS": "never"}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("PIP_INDEX_URL", served.url)
        served.as_json = False
        yield served


def picked(project, recipe, installer):
    page = project.store.get("status/index.html").data.decode()
    return picker.picked(page, recipe)[installer].replace("{root}", project.store.url)


def test_no_namesake_pre_release_or_old_copy_gets_in(project, index, tmp_path, monkeypatch):
    # The site's machine may have the upstream's index among its own; users do not.
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{index.root}/upstream/")
    for version in ("1.0", "2.0", "3.0rc1", "9.0"):
        index.wheel("dep", version, on="upstream" if version in ("1.0", "9.0") else "simple")
    index.wheel("triton", "1.0.dev1", on="upstream")
    index.wheel("theirs", "1.0", on="upstream")
    index.wheel("base", "2.0.dev1", requires=["triton==1.0.dev1"], on="upstream")
    project.add("core", more=f'[upstream.base]\nindex = "{index.root}/upstream/"')
    project.add("app", needs=["core"], dependencies=["core", "dep", "theirs"])

    [printed] = printed_commands(project.for_real().call("run", *DAY).stdout)

    assert re.findall(r"\+ dep==(\S+)", project.call("logs", "app").stdout) == ["2.0"]
    assert printed_commands(project.call("status", "--markdown").stdout) == [printed]
    ours = {"app": "1.0.1.dev20260301", "core": "1.0.1.dev20260301", "base": "2.0.dev1"}
    ours |= {"triton": "1.0.dev1", "theirs": "1.0"}
    for name, version in ours.items():
        index.wheel(name, version, build=9)
        index.wheel(name, f"{version}+x", on="extra")
    user = dict.fromkeys(("PIP_EXTRA_INDEX_URL", "UV_INDEX"), f"{index.root}/extra/")
    links = tmp_path / "links"
    links.mkdir()
    index.wheel("core", ours["core"], build=10, on="nowhere").rename(
        links / f"core-{ours['core']}-10-py3-none-any.whl"
    )
    user |= dict.fromkeys(("PIP_FIND_LINKS", "UV_FIND_LINKS"), str(links))
    for line in (printed, *(picked(project, "app", installer) for installer in INSTALLERS)):
        index.requests.clear()
        installed = follow(line, tmp_path, index.url, **user)
        assert installed.versions() == ours | {"dep": "2.0"}
        assert installed.run("import app, core; print(app.answer(), core.answer())") == "42 42"
        assert not [path for path, _ in index.requests if "-9-" in path]


def test_a_broken_target_gets_its_last_good_wheel_with_that_nights_inputs(project, index, tmp_path):
    index.wheel("base", "2.0.dev1", on="upstream")
    source = project.add("core", more=f'[upstream.base]\nindex = "{index.root}/upstream/"')
    project.add("app", needs=["core"])
    project.call("run", *DAY)
    index.wheel("base", "2.0.dev2", on="upstream")
    index.wheel("base", "2.0.dev1+x")
    commit(source, {"news": ""})
    project.fail("app-cpu")

    assert project.states("run", "--date", "2026-03-02", code=1)[job("core")] == "published"

    assert follow(picked(project, "app", "uv"), tmp_path, index.url).versions() == {
        **dict.fromkeys(("app", "core"), "1.0.1.dev20260301"),
        "base": "2.0.dev1",
    }


def test_wheels_that_pin_different_upstreams_get_a_command_each(project, index, tmp_path):
    index.wheel("base", "1.0")
    index.wheel("base", "2.0")
    project.add("old", more='[upstream.base]\nversion = "<2"')
    project.add("new", more="[upstream.base]")

    commands = printed_commands(project.call("run", *DAY).stdout)

    index.wheel("base", "2.0+namesake")
    got = [follow(f"uv {line.strip()}", tmp_path, index.url).versions() for line in commands]
    assert sorted(versions["base"] for versions in got) == ["1.0", "2.0"]


def test_the_manual_shows_the_printed_command(project):
    project.add("core", version="3.0")
    project.add("kernels", version="3.0", needs=["core"])
    project.site('public-url = "https://wheels.example.org"')

    [printed] = printed_commands(project.call("run", *DAY).stdout)

    manual = (ROOT / "docs/installing-nightlies.md").read_text(encoding="utf-8")
    shown = re.sub(r"\w{64}", "…", printed).replace("3.0.1.dev20260301", "3.1.0.dev20261226")
    assert shown == printed_commands(manual)[0]


@pytest.mark.skipif(Platform.host().family != "manylinux", reason="it builds manylinux wheels")
def test_one_command_serves_each_python_and_fails_on_any_other(project, index, tmp_path):
    here = find_interpreters()
    old = Python(9) if Python(9) in here else missing("Python 3.9")
    quick_project(project.folder / "core", "core")
    recipe = f'source.path = "../core"\nmatrix.python = ["{old}", "{PYTHON}"]'
    write_files(project.recipes, {"core.toml": recipe})

    [printed] = printed_commands(project.call("run").stdout)

    for python in old, Python.parse(PYTHON):
        installed = follow(f"uv {printed.strip()}", tmp_path, index.url, python=here[python])
        assert installed.run("import core; print(core.answer())") == "42"
    assert follow(printed, tmp_path, index.url).ok
    project.add("tools")
    assert f"Python {old}, {PYTHON}; tools only on {PYTHON}):" in project.call("run").stdout
    for other in list(here.keys() - {old, Python.parse(PYTHON)})[:1]:
        assert not follow(
            f"uv {printed.strip()}", tmp_path, index.url, python=here[other], ok=False
        ).ok


def test_pythons_that_share_their_files_share_one_plain_command(project):
    quick_project(project.folder / "core", "core", native=False)
    pythons = f'matrix.python = ["{PYTHON}", "3.14t"]'
    recipe = f'source.path = "../core"\nbuild.kind = "pure"\n{pythons}'
    write_files(project.recipes, {"core.toml": recipe})
    project.site("[third-party]")

    said = project.call("run").stdout

    [printed] = printed_commands(said)
    assert f"Python {PYTHON}, 3.14t):" in said
    assert "--extra-index-url" not in printed


@pytest.mark.parametrize("namesake", ["1.0", "2.0"])
def test_third_party_pages_link_what_the_night_was_tested_with(
    project, index, tmp_path, monkeypatch, namesake
):
    index.wheel("dep", "2.0", files={"dep.py": "WHOSE = 'ours'"}, on="private")
    index.wheel("dep", namesake, build=1)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", private := f"{index.root}/private/")
    project.for_real().add(
        "app", dependencies=["dep"], files={"app/__init__.py": "from dep import WHOSE"}
    )
    project.site(f'third-party.index = "{index.url}"')

    assert "dep gets no third-party page" in project.call("run").stderr
    assert not project.install("app", ok=False).ok

    project.site(f'third-party.index = ["{index.url}", "{private}"]')
    [printed] = printed_commands(project.call("run").stdout)
    for installed in project.install("app"), follow(printed, tmp_path, f"{index.root}/none/"):
        assert installed.run("import app; print(app.WHOSE)") == "ours"


@pytest.mark.parametrize("on", ["upstream", "simple"])
def test_an_unpinned_upstream_that_is_deleted_gives_way_to_its_newest(project, index, tmp_path, on):
    first = index.wheel("base", "2.0.dev1", on=on)
    own_index = f'index = "{index.root}/upstream/"' * (on == "upstream")
    project.add("core", more=f"[upstream.base]\npin = false\n{own_index}")
    project.add("app", needs=["core"])
    project.call("run", *DAY)
    del index.blobs[f"/files/{first.name}"]
    index.pages[f"/{on}/base/"].clear()
    assert "names base==2.0.dev1, which its upstream" in project.call("run", *DAY, code=1).stdout
    project.call("fsck")

    second = index.wheel("base", "2.0.dev2", on=on)
    [printed] = printed_commands(project.call("run", *DAY).stdout)

    for line in (f"uv {printed.strip()}", picked(project, "app", "uv")):
        assert follow(line, tmp_path, index.url).versions()["base"] == "2.0.dev2"

    del index.blobs[f"/files/{second.name}"]
    index.pages[f"/{on}/base/"].clear()
    assert not printed_commands(project.call("run", *DAY, code=1).stdout)
