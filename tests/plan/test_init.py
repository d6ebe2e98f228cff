import re
import shlex
import tomllib

import pytest

from orchestrator.plan.init.survey import kind_of_source, kind_of_wheels
from tests.support.cli import nightwheel, nightwheel_json
from tests.support.nights import commit
from tests.support.projects import abi3_project, c_project, pure_project, quick_project, write_files


def recipe(folder, name):
    return tomllib.loads((folder / "recipes" / f"{name}.toml").read_text(encoding="utf-8"))


def test_init_then_run_publishes_a_folder_with_an_awkward_name(tmp_path):
    quick_project(tmp_path / "it's my é {version}", "My_Demo", native=False)

    nightwheel("init", "it's my é {version}", cwd=tmp_path)

    assert recipe(tmp_path, "my-demo")["source"] == {"path": "../it's my é {version}"}
    assert {job["state"] for job in nightwheel_json("run", cwd=tmp_path)["jobs"]} == {"published"}
    assert (
        "exists already" in nightwheel("init", "it's my é {version}", cwd=tmp_path, code=2).stderr
    )


def test_init_inside_the_project_does_not_snapshot_its_own_store(tmp_path):
    quick_project(tmp_path, native=False)
    nightwheel("init", ".", cwd=tmp_path)

    nightwheel("run", "--date", "2026-03-01", cwd=tmp_path)

    jobs = nightwheel_json("run", "--date", "2026-03-02", cwd=tmp_path)["jobs"]
    assert {job["state"] for job in jobs} == {"reused"}


@pytest.mark.parametrize("in_git", [False, True])
def test_recipes_and_trial_builds_inside_a_project_are_not_part_of_it(tmp_path, in_git):
    script = "import os; assert not {'recipes', 'dist'} & set(os.listdir())"
    quick_project(tmp_path, native=False, script=script)
    if in_git:
        commit(tmp_path)
    nightwheel("init", ".", cwd=tmp_path)

    nightwheel("build", "--out", "dist", cwd=tmp_path)

    assert {job["state"] for job in nightwheel_json("run", cwd=tmp_path)["jobs"]} == {"published"}


def test_a_sub_folder_that_reads_above_itself_brings_its_repository(tmp_path):
    for name, setup in (("alone", ""), ("tied", "open('../VERSION')")):
        quick_project(tmp_path / "all" / name, name, files={"setup.py": setup})
    commit(tmp_path / "all")

    for name in ("alone", "tied"):
        nightwheel("init", f"all/{name}", cwd=tmp_path)

    assert recipe(tmp_path, "alone")["source"] == {"path": "../all/alone"}
    assert recipe(tmp_path, "tied")["source"] == {"path": "../all", "subdirectory": "tied"}


def test_the_printed_command_takes_up_a_fix_in_a_plain_folder(tmp_path):
    quick_project(tmp_path / "demo", native=False, script="raise SystemExit('a.c:1:1: error: no')")
    nightwheel("init", "demo", cwd=tmp_path)
    said = nightwheel("run", cwd=tmp_path, code=1).stdout
    quick_project(tmp_path / "demo", native=False)

    line = re.search(r"After a fix in the source:\s+nightwheel (.*)", said)[1]
    jobs = nightwheel_json(*shlex.split(line), cwd=tmp_path)["jobs"]

    assert {job["state"] for job in jobs} == {"published"}


def test_a_project_that_cannot_give_its_version_is_blamed_with_its_own_error(tmp_path):
    setup = "raise LookupError('no tag here\\n' + 'Try this.\\n' * 9)"
    files = {"demo/setup.py": setup, "recipes/demo.toml": 'source.path = "../demo"'}
    write_files(tmp_path, files)

    said = nightwheel("run", cwd=tmp_path, code=3).stdout

    assert "LookupError: no tag here" in said
    assert "the project or its recipe has a fault" in said


def test_init_reads_a_git_url_as_pip_writes_it(tmp_path):
    c_project(tmp_path / "repository/python")
    commit(tmp_path / "repository")
    url = (tmp_path / "repository").as_uri()

    assert "--subdirectory python" in nightwheel("init", url, cwd=tmp_path, code=2).stderr
    assert not (tmp_path / "recipes").exists()
    nightwheel("init", f"git+{url}@main#subdirectory=python", cwd=tmp_path)

    assert recipe(tmp_path, "demo") == {
        "source": {"git": url, "ref": "main", "subdirectory": "python"},
        "build": {"kind": "native"},
    }


@pytest.mark.parametrize("password", ["first/second", "first#second", "first second"])
def test_init_takes_no_part_of_a_password_for_a_ref(tmp_path, password):
    said = nightwheel("init", f"http://me:{password}@127.0.0.1:9/a.git", cwd=tmp_path, code=2)

    assert "percent-encode" in said.stderr
    assert not re.search("first|second", said.stderr)


def test_init_takes_a_package_name(tmp_path):
    nightwheel("init", "MarkupSafe==3.0.2", cwd=tmp_path)

    assert recipe(tmp_path, "markupsafe")["source"] == {"sdist": "MarkupSafe==3.0.2"}
    assert recipe(tmp_path, "markupsafe")["build"] == {"kind": "native"}


@pytest.mark.parametrize("arguments", [("./no/such folder",), (".", "--name", "../up")], ids=str)
def test_init_refuses_what_it_cannot_use(tmp_path, arguments):
    quick_project(tmp_path)

    nightwheel("init", *arguments, cwd=tmp_path, code=2)

    assert not (tmp_path / "recipes").exists()


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (c_project, "native"),
        (quick_project, "native"),
        (abi3_project, "abi3"),
        (pure_project, "pure"),
    ],
)
def test_the_kind_is_guessed_from_the_build_files(tmp_path, make, kind):
    assert kind_of_source(make(tmp_path, files={"tests/sample.c": ""})) == kind


@pytest.mark.parametrize(
    ("tags", "kind"),
    [
        (["py3-none-any"], "pure"),
        (["cp39-abi3-win_amd64", "cp314-cp314t-win_amd64", "cp27-cp27m-win32"], "abi3"),
        (["cp39-cp39-win_amd64", "py3-none-any"], "native"),
        ([], None),
    ],
)
def test_published_wheels_show_the_kind(tags, kind):
    assert kind_of_wheels([f"demo-1.0-{tag}.whl" for tag in tags]) == kind


def test_init_offers_the_packages_of_a_repository_with_their_needs(tmp_path):
    root = write_files(tmp_path / "all", {"pyproject.toml": "[project]\n[tool.uv.workspace]"})
    extra = '[project.optional-dependencies]\ngpu = ["My_Plugin"]'
    quick_project(root / "api", "api", native=False, pyproject=extra)
    quick_project(root / "sdk", "sdk", native=False, dependencies=["api==1.0", "six"])
    quick_project(root / "plugins/one", "my-plugin", native=False, requires=["sdk"])
    quick_project(root / "examples/demo", native=False)
    commit(root)

    offer = nightwheel("init", root.as_uri(), cwd=tmp_path, code=2).stderr
    assert "3 packages" in offer
    assert "my-plugin in plugins/one, needs sdk" in offer
    nightwheel("init", root.as_uri(), "--package", "sdk", "--recipes", "some", cwd=tmp_path)
    assert sorted(path.name for path in (tmp_path / "some").iterdir()) == ["api.toml", "sdk.toml"]
    assert len(nightwheel_json("init", root.as_uri(), "--all", cwd=tmp_path)["recipes"]) == 3

    assert recipe(tmp_path, "api")["pins"] == ["my-plugin"]
    assert recipe(tmp_path, "sdk")["needs"] == ["api"]
    assert recipe(tmp_path, "my-plugin")["source"]["subdirectory"] == "plugins/one"
    nightwheel("run", "--dry-run", cwd=tmp_path)
