import re
import shlex
import subprocess
import sys
import tomllib

import pytest

from orchestrator.config.load import load_config
from orchestrator.model.site import pool_name
from orchestrator.plan.init.recipes import InitRequest, write_recipes
from orchestrator.plan.init.survey import kind_of_source, kind_of_wheels
from tests.support.cli import nightwheel, nightwheel_json
from tests.support.nights import PYTHON, commit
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


def test_a_malformed_pyproject_ends_in_no_traceback(tmp_path):
    write_files(tmp_path / "odd", {"pyproject.toml": 'build-system = "hatch"'})
    write_files(tmp_path / "deep", {"pyproject.toml": "a = " + "[" * 5000})

    assert kind_of_source(tmp_path / "odd") == "pure"
    assert "cannot be read" in nightwheel("init", "deep", cwd=tmp_path, code=2).stderr


def test_settings_for_an_older_cibuildwheel_stop_only_a_recipe_that_needs_them(tmp_path):
    file = quick_project(tmp_path / "demo") / "pyproject.toml"
    file.write_text(f"{file.read_text()}\n[tool.cibuildwheel]\nfree-threaded-support = true\n")
    commit(tmp_path)

    refused = nightwheel("init", "demo", "--github", cwd=tmp_path, code=2)
    written = nightwheel("init", "demo", cwd=tmp_path)

    assert all("free-threaded-support" in said.stderr for said in (refused, written))
    assert recipe(tmp_path, "demo")["build"] == {"kind": "native"}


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


def test_the_projects_own_steps_and_tests_count_without_a_container(tmp_path):
    own = """
        [tool.cibuildwheel]
        skip = "pp*"
        before-all = "yum install nothing"
        before-build = "echo 'N = 1' > {package}/demo/made.py"
        environment = { HERE = "$(pwd)/native.c", RUN = "$(touch ran)", OTHER = "$HOME/x" }
        config-settings = { key = "{version}" }
        test-sources = ["check.py"]
        test-environment = { WANTED = "2" }
        test-command = "python check.py"
    """
    script = "assert os.environ['HERE'][0] == '/' and config_settings['key'] == '{version}'"
    check = "import os, demo.made as m; assert str(m.N) == os.environ['WANTED'], 'OWN-TEST'"
    files = {"check.py": check}
    quick_project(tmp_path / "demo", native=False, pyproject=own, script=script, files=files)
    write_files(tmp_path, {"recipes/nightwheel.toml": f'defaults.matrix.python = "{PYTHON}"'})

    said = nightwheel_json("init", "demo", cwd=tmp_path)
    nightwheel("run", cwd=tmp_path, code=1)

    assert said["not_taken"] == ["before-all", "environment.RUN", "environment.OTHER", "skip"]
    assert not list(tmp_path.rglob("ran"))
    assert "AssertionError: OWN-TEST" in nightwheel("logs", "demo/*", cwd=tmp_path).stdout


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux builds in an image")
@pytest.mark.parametrize(
    ("own", "has_image", "builder"),
    [("", True, "cibuildwheel"), ("", False, "host"), ('before-all = "x"', False, "cibuildwheel")],
)
def test_cibuildwheel_is_chosen_if_its_image_is_here_or_needed(tmp_path, own, has_image, builder):
    quick_project(tmp_path / "demo", pyproject=f'[tool.cibuildwheel]\ntest-command = "t"\n{own}')
    request = InitRequest(
        source=str(tmp_path / "demo"),
        folder=tmp_path / "recipes",
        runs_cibuildwheel=lambda image, may_fetch: "linux" in image and (has_image or may_fetch),
    )

    [starter] = write_recipes(request)
    assert starter.builder == builder
    assert ("pulls the image" in "".join(starter.notes)) == (builder == "cibuildwheel")
    assert ("test" in recipe(tmp_path, "demo")) == (builder == "host")


def test_a_setting_for_one_python_becomes_an_override(tmp_path):
    own = '[tool.cibuildwheel]\ntest-command = "t"\ntest-extras = "test"\ntest-skip = "cp312-*"'
    quick_project(tmp_path / "demo", native=False, pyproject=own)

    nightwheel("init", "demo", cwd=tmp_path)

    [override] = recipe(tmp_path, "demo")["override"]
    assert override["test"] == {"requires": ["demo[test]"], "command": "t"}
    assert {"cp312-*", "cp313-*"} & {*override["select"]} == {"cp313-*"}


def test_init_guesses_neither_abi3_nor_a_vendored_package_and_suggests_torch(tmp_path):
    system = '[build-system]\nrequires = ["torch"]\nbuild-backend = "mesonpy"'
    files = {
        "pyproject.toml": f'{system}\n[project]\nname = "fast"\nversion = "1"',
        "meson.build": "py.extension_module('fast', 'fast.c', limited_api: '3.11')",
        "vendored-meson/meson/setup.py": "",
    }

    said = nightwheel("init", write_files(tmp_path / "fast", files), cwd=tmp_path)

    assert (recipe(tmp_path, "fast")["build"], said.stderr) == ({"kind": "native"}, "")
    assert "[upstream.torch]" in said.stdout


def test_a_repository_of_release_scripts_gets_the_package_as_a_checkout(tmp_path):
    commit(quick_project(tmp_path / "example/demo.git"))
    steps = """
        - uses: actions/checkout@v6
          with:
            repository: example/demo
            path: demo-src
        - uses: pypa/cibuildwheel@v4
          with:
            package-dir: demo-src
    """
    own = '[tool.cibuildwheel]\nbuild = "cp313-win_amd64"'
    scripts = write_files(tmp_path / "scripts", {".github/workflows/wheels.yml": steps})
    commit(scripts, {"cibuildwheel.toml": own})

    for _ in range(2):
        nightwheel("init", "--github", cwd=scripts, env={"GITHUB_SERVER_URL": tmp_path.as_uri()})

    written, url = recipe(scripts, "demo"), f"{tmp_path.as_uri()}/example/demo.git"
    assert written["source"] == {"path": "..", "subdirectory": "demo-src"}
    assert written["checkout"] == {"demo": {"git": url, "into": "demo-src"}}
    assert written["build"]["cibuildwheel-config"] == "../cibuildwheel.toml"
    assert "win_amd64  pending" in nightwheel("run", "--dry-run", cwd=scripts).stdout


def test_the_matrix_for_github_is_what_cibuildwheel_selects(tmp_path):
    own = """
        [tool.cibuildwheel]
        build = "cp39-* cp314t-* pp311-manylinux*"
        skip = "*-musllinux_aarch64 cp39-win32"
        enable = "pypy"
        linux.archs = "auto s390x"
        macos.archs = "universal2"
    """
    commit(quick_project(tmp_path, pyproject=own))
    hosted = {"linux": "x86_64,aarch64,s390x", "macos": "universal2", "windows": "all"}
    command = [sys.executable, "-m", "cibuildwheel", "--print-build-identifiers"]
    lines = ([*command, f"--platform={name}", f"--archs={archs}"] for name, archs in hosted.items())
    selected = [subprocess.check_output(line, cwd=tmp_path, text=True).split() for line in lines]

    said = nightwheel("init", "--github", cwd=tmp_path).stdout

    jobs = {job["id"] for job in nightwheel_json("matrix", cwd=tmp_path)["jobs"]}
    assert jobs == {f"demo/{name}-cpu" for names in selected for name in names}
    pools = load_config(tmp_path / "recipes").site.pools
    unconfined = {job for job in jobs if not pools[pool_name(pools, job)].sandbox}
    assert unconfined == {job for job in jobs if "linux" not in job}
    assert "`sandbox = false`, because Windows" in said


def test_init_for_github_again_updates_all_but_an_edited_recipe(tmp_path):
    def again(build, *source):
        own = f'[tool.cibuildwheel]\nbuild = "{build}"'
        commit(quick_project(tmp_path, pyproject=own))
        nightwheel("init", *source, "--github", cwd=tmp_path)
        return recipe(tmp_path, "demo")["matrix"]["python"]

    assert again("cp312-*") == ["3.12"]
    site, workflow = (
        tmp_path / "recipes/nightwheel.toml",
        tmp_path / ".github/workflows/nightly.yml",
    )
    pools = site.read_text()
    site.write_text(f'alerts.heartbeat = "$BEAT"\n{pools}')
    assert again("cp313-*") == ["3.13"]
    assert "secrets.BEAT" in workflow.read_text()
    assert site.read_text().endswith(f'"$BEAT"\n{pools}')

    file = tmp_path / "recipes/demo.toml"
    file.write_text(f"# Ours.\n{file.read_text()}")
    assert again("cp314-*") == again("cp314-*", ".") == ["3.13"]


def test_init_for_github_needs_a_repository_that_holds_the_source(tmp_path):
    site = quick_project(tmp_path / "site")
    assert "git repository" in nightwheel("init", "--github", cwd=site, code=2).stderr
    commit(site)
    quick_project(tmp_path / "other")
    assert "git URL" in nightwheel("init", "../other", "--github", cwd=site, code=2).stderr
