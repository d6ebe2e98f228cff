"""Nightwheel as a user installs it: without extras, and away from this folder."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from orchestrator import __version__
from orchestrator.cli.app import COMMANDS
from tests.support.nights import PYTHON, commit
from tests.support.projects import quick_project, write_files
from tests.support.tools import ROOT


def call(*command, code=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "orchestrator", folder / "orchestrator")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    commit(folder)
    return folder


def installed(folder, requirement):
    call(find_uv_bin(), "venv", "--python", sys.executable, folder / "environment")
    scripts = folder / "environment" / ("Scripts" if sys.platform == "win32" else "bin")
    locked = ("--constraints", ROOT / "requirements.lock")
    call(find_uv_bin(), "pip", "install", "--python", scripts.parent, *locked, requirement)
    return scripts / "nightwheel"


def test_the_wheel_holds_every_file_of_the_package_and_runs_a_night(tmp_path, repository):
    call(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", tmp_path, repository)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert set(call("git", "ls-files", "orchestrator", cwd=repository).split()) < set(
            archive.namelist()
        )
    nightwheel = installed(tmp_path, wheel)
    quick_project(tmp_path / "demo", native=False)

    call(nightwheel, "init", "demo", cwd=tmp_path)
    assert "pip install" in call(nightwheel, "run", cwd=tmp_path)

    assert "demo" in (tmp_path / ".nightwheel/status/index.html").read_text(encoding="utf-8")
    assert "compile" in call(nightwheel, "explain", "-", input="a.c:1:1: error: no\n", cwd=tmp_path)
    assert '"source"' in call(nightwheel, "schema", cwd=tmp_path)


def test_from_a_git_url_a_missing_extra_names_its_install_command(tmp_path, repository):
    nightwheel = installed(tmp_path, f"git+{repository.as_uri()}")
    quick_project(tmp_path / "demo")
    call(nightwheel, "init", "demo", cwd=tmp_path)

    write_files(tmp_path, {"recipes/nightwheel.toml": 'pools.far.engine = "temporal"'})
    for command in (["run"], ["worker", "--pool", "far"]):
        assert "pip install '.[fleet]'" in call(nightwheel, *command, cwd=tmp_path, code=2)
    matrix = f'matrix = {{ python = "{PYTHON}", platform = "macosx_arm64" }}'
    cross = f'[defaults]\nbuild.builder = "cross"\n{matrix}'
    write_files(tmp_path, {"recipes/nightwheel.toml": cross})
    assert "pip install '.[cross]'" in call(nightwheel, "build", cwd=tmp_path, code=1)


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_and_version_import_nothing_dear(flag):
    said = call(sys.executable, "-X", "importtime", "-m", "orchestrator", flag)

    assert __version__ in said or "To mend a red night:" in said
    for module in ("boto3", "structlog", "jinja2", "requests", "orchestrator.model"):
        assert module not in said


@pytest.mark.parametrize(
    ("typed", "offered"), [("nightwheel reb", "rebuild"), ("nightwheel run --no-b", "--no-build")]
)
def test_the_shell_completes_commands_and_flags(typed, offered):
    asking = {"_NIGHTWHEEL_COMPLETE": "complete_bash", "COMP_WORDS": typed}
    asking["COMP_CWORD"] = str(typed.count(" "))

    assert call(sys.executable, "-m", "orchestrator", env=os.environ | asking).split() == [offered]


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_starts_with_only_its_own_imports(name):
    """Most tests fork a process that has imported everything, which would hide an import cycle."""
    assert f"Usage: nightwheel {name}" in call(sys.executable, "-m", "orchestrator", name, "--help")
