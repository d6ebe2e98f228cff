"""The README's and the tutorial's commands as written, for every Python of this machine."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.model.implementations import CPYTHON
from orchestrator.system.interpreters import find_interpreters
from tests.support.installers import printed_commands
from tests.support.manual import blocks, page
from tests.support.nights import commit, git, posix_only
from tests.support.projects import quick_project
from tests.support.tools import ROOT, need

README = (ROOT / "README.md").read_text(encoding="utf-8")
FOR_USERS, FOR_DEVELOPERS = re.findall(r"(?s)```sh\n(.*?)```", README)

pytestmark = [posix_only, pytest.mark.usefixtures("every_python")]


@pytest.fixture
def clone(tmp_path):
    """What a clone would hold if the working tree were committed, and nothing that git ignores."""
    for name in git(ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines():
        if (ROOT / name).exists():
            (tmp_path / "nightwheel" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, tmp_path / "nightwheel" / name)
    commit(tmp_path / "nightwheel")
    return tmp_path / "nightwheel"


def typed(lines, cwd, environment=None):
    """What the lines print in a shell in which `environment` is active. Each must succeed."""
    of_our_make = ("MAKEFLAGS", "MAKELEVEL", "MFLAGS", "PYTHON", "TESTS")
    variables = {name: value for name, value in os.environ.items() if name not in of_our_make}
    if environment:
        lines = f". {environment}/bin/activate\n{lines}"
    done = subprocess.run(
        ["bash", "-ec", lines], cwd=cwd, env=variables, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, f"{lines}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def with_pip(folder, python):
    """An environment with the pip that comes with that Python, however old it is."""
    subprocess.run([python, "-m", "venv", folder], check=True)
    return folder


def cpythons():
    return {python: path for python, path in find_interpreters().items() if python.row is CPYTHON}


def printed_command(said, free_threaded=False):
    """The night's own install command, for a pip that knows of no other index."""
    command = printed_commands(said)[-free_threaded]
    return f"PIP_CONFIG_FILE={os.devnull} PIP_EXTRA_INDEX_URL= PIP_FIND_LINKS= {command}"


def test_a_user_installs_it_and_gets_a_nightly_of_their_project(clone, tmp_path):
    quick_project(tmp_path / "kernels", "kernels", native=False)
    (tmp_path / "site").mkdir()
    environment = with_pip(tmp_path / "environment", sys.executable)

    lines = FOR_USERS.replace("path/to/nightwheel", str(clone))
    said = typed(lines, tmp_path / "site", environment)

    assert f"Complete: {len(cpythons())} of {len(cpythons())} required targets" in said
    use = "python -c 'import kernels; print(kernels.answer())'"
    assert typed(f"{printed_command(said)}\n{use}", tmp_path / "site", environment).endswith("42\n")


def test_the_tutorial_works_as_typed(tmp_path):
    # The test above installs Nightwheel, so here the first block gives way to this one.
    _, *steps = blocks("sh", page("tutorial"))
    environment = with_pip(tmp_path / "tools", sys.executable)
    (environment / "bin/nightwheel").symlink_to(Path(sys.executable).with_name("nightwheel"))
    only_this_python = f"export NIGHTWHEEL_INTERPRETERS={sys.executable}\n"

    said = typed(only_this_python + "".join(steps), tmp_path, environment)

    assert re.search(r"(?s)\nGood evening\n.*\nrefused\n.*\nGood night\n", said)


def test_make_nightly_is_green_and_pip_installs_both_extensions_on_every_python(clone, tmp_path):
    need("make"), need("cc")

    said = typed(FOR_DEVELOPERS.splitlines()[0], clone)

    targets = 2 * len(cpythons())
    assert f"Complete: {targets} of {targets} required targets" in said
    assert git(clone, "status", "--porcelain") == ""
    use = "import markupsafe._speedups, simplejson._speedups"
    for python, program in cpythons().items():
        environment = with_pip(tmp_path / python.tag, program)
        command = printed_command(said, python.free_threaded)
        shown = typed(f"{command}\npython -c '{use}'", tmp_path, environment)
        assert re.search(r"installed markupsafe-\S+\.dev\d+ simplejson-\S+\.dev\d+", shown, re.I)


def test_ci_runs_the_other_commands():
    _, *others = (line.partition("#")[0].strip() for line in FOR_DEVELOPERS.splitlines())
    script = (ROOT / ".ci/run").read_text(encoding="utf-8")

    assert others
    assert [line for line in others if not re.search(rf"(?m)^{line}\b", script)] == []
