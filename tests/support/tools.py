"""Real programs that tests need."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
#: Where .ci/run installs servers and interpreters.
TOOLS = ROOT / ".tools"


def missing(reason):
    """Skip on a laptop; under CI, where everything is installed, fail."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def need(program):
    """The path of a program on PATH or in .tools."""
    found = shutil.which(program) or shutil.which(program, path=TOOLS / "bin")
    return found or missing(f"{program} is not installed; .ci/run installs it")
