"""The import test of a free-threaded target."""

import pytest

from orchestrator.system.interpreters import find_interpreters
from tests.support.attempts import target
from tests.support.projects import quick_project
from tests.support.tools import TOOLS, missing

SILENT = "import warnings\nwarnings.simplefilter('ignore')\nfrom ._native import answer\n"


@pytest.fixture
def job(runner):
    runner.pool["interpreters"] = [str(TOOLS / "free-threaded" / "bin")]
    found = find_interpreters(runner.pool["interpreters"])
    python = next((each for each in found if each.free_threaded), None)
    return {"target": target(python=python or missing(".ci/install brings a free-threaded Python"))}


def test_a_module_that_runs_without_the_gil_is_not_reported(runner, source, job):
    assert not runner.run(quick_project(source), job=job).staged.warnings


@pytest.mark.parametrize(
    ("files", "named"),
    [({}, "demo._native"), ({"demo/__init__.py": SILENT}, "an extension module that it loads")],
)
def test_a_module_that_turns_the_gil_on_is_reported(runner, source, job, files, named):
    code = quick_project(source, files=files) / "native.c"
    code.write_text(code.read_text().replace("Py_MOD_GIL_NOT_USED", "Py_MOD_GIL_USED"))
    (warning,) = runner.run(source, job=job).staged.warnings
    assert warning.startswith(f"importing demo turns the GIL back on: {named} does not declare")
