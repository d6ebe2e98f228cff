import json
import os
import subprocess
import sys
import sysconfig

import pytest

from orchestrator.model.target import Python
from orchestrator.system import interpreters
from orchestrator.system.interpreters import find_interpreters

posix = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")


def stand_in(file, minor, *, name="cpython", free=False, headers=True, platform=None):
    header = str(file if headers else file.with_name("Python.h"))
    answer = json.dumps([name, platform or sysconfig.get_platform(), minor, free, header, ""])
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#!/bin/sh\necho '{answer}'\n")
    file.chmod(0o755)
    return file


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in (
        "NIGHTWHEEL_INTERPRETERS",
        "PYENV_ROOT",
        "XDG_DATA_HOME",
        "XDG_CACHE_HOME",
        "UV_PYTHON_INSTALL_DIR",
        "MAMBA_ROOT_PREFIX",
        "CONDA_EXE",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for cached in (interpreters._find, interpreters._installed):
        monkeypatch.setattr(interpreters, cached.__name__, cached.__wrapped__)
    return tmp_path.resolve()


def test_each_interpreter_found_is_the_python_that_it_is_listed_as():
    found = find_interpreters()

    assert Python(sys.version_info.minor) in found
    for python, program in found.items():
        said = subprocess.check_output([program, "-V"], text=True)
        assert said.startswith(f"Python {python.version}.")


@posix
def test_path_uv_pyenv_and_conda_are_searched(home):
    expected = {
        Python(20): stand_in(home / "bin/python3.20", 20),
        Python(20, True): stand_in(home / "bin/python3.20t", 20, free=True),
        Python(21): stand_in(home / ".local/share/uv/python/cpython-3.21/bin/python", 21),
        Python(22): stand_in(home / ".pyenv/versions/3.22.10/bin/python", 22),
        Python(23): stand_in(home / "anywhere/bin/python3", 23),
    }
    stand_in(home / "bin/python3.21", 21, headers=False)
    stand_in(home / ".pyenv/versions/3.22.9/bin/python", 22)
    (home / ".conda").mkdir()
    (home / ".conda/environments.txt").write_text(f"{home}/removed\n{home}/anywhere\n")

    assert find_interpreters().items() >= expected.items()


@posix
def test_what_cannot_build_for_this_machine_is_passed_over(home):
    stand_in(home / "bin/python3", 8)
    stand_in(home / "bin/python3.20", 20, name="jython")
    stand_in(home / "bin/python3.21", 21, platform="linux-other")
    (home / "bin/python3.22").write_text("not a program")

    assert not {Python(minor) for minor in (8, 20, 21, 22)} & find_interpreters().keys()


@posix
@pytest.mark.parametrize("named", ["own/a/bin/python", "own/a", "own", "own/*/bin/python"])
def test_the_pools_interpreters_come_first(home, named):
    stand_in(home / "bin/python3.20", 20)
    own = stand_in(home / "own/a/bin/python", 20)

    assert find_interpreters([f"~/{named}"])[Python(20)] == own


@posix
def test_the_variable_takes_the_place_of_the_search_but_not_of_the_pools_own(home, monkeypatch):
    stand_in(home / "bin/python3.20", 20)
    listed = [stand_in(home / f"listed/{minor}/python", minor) for minor in (21, 22)]
    own = stand_in(home / "own/python", 22)
    monkeypatch.setenv("NIGHTWHEEL_INTERPRETERS", os.pathsep.join(map(str, listed)))

    assert find_interpreters([str(own)]) == {Python(21): listed[0], Python(22): own}


def test_the_suite_sees_only_its_own_pythons():
    assert set(find_interpreters()) <= {Python(9), Python(11), Python(sys.version_info.minor)}


@posix
def test_a_python_is_asked_once_until_its_file_changes(home, monkeypatch):
    program, asked = home / "python3", home / "asked"
    monkeypatch.setenv("NIGHTWHEEL_INTERPRETERS", str(program))

    def install(minor, running_as):
        answer = json.dumps(["cpython", sysconfig.get_platform(), minor, False, "", running_as])
        program.write_text(f"#!/bin/sh\necho >> '{asked}'\necho '{answer}'\n")
        program.chmod(0o755)
        asked.write_text("")
        assert [*find_interpreters(), *find_interpreters()] == [Python(minor)] * 2
        return len(asked.read_text())

    assert install(9, str(program)) == 1
    assert install(12, str(program)) == 1
    assert install(13, "/what/a/shim/starts") == 2
