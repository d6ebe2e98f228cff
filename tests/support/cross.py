"""Cross builds in tests. They share one cache, because zig's and wine's first runs are slow."""

import os
import shutil
import sys
import zipfile
from importlib.util import find_spec
from unittest import mock

import pytest

from orchestrator.interpreters import find_interpreters
from orchestrator.model.target import Python, Target
from tests.support.attempts import Runner
from tests.support.tools import TOOLS, missing, need

CACHE = TOOLS / "cross"
PYTHON = Python(9)
MAC, ARM, WINDOWS = "macosx_arm64", "manylinux_aarch64", "win_amd64"
CROSS = '[build]\nbuilder = "cross"\n'
#: uv's own downloads come from hosts that CI may not reach.
ONLY_CONDA = {"UV_PYTHON_DOWNLOADS": "never"}

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="cross builds run on Linux")


def need_builder():
    if not find_spec("ziglang"):
        missing("the extra 'cross' is not installed")
    if PYTHON not in find_interpreters():
        missing(f"Python {PYTHON} is not installed")


def need_tools_for(*platforms):
    need_builder()
    need("micromamba")
    if ARM in platforms:
        need("qemu-aarch64-static")
    if WINDOWS in platforms:
        need("x86_64-w64-mingw32-gcc")


def tested_on(platform):
    """Wine is large, so it is used only where it happens to be."""
    runs = platform == ARM or (platform == WINDOWS and shutil.which("wine"))
    return "emulated" if runs else "inspected"


tested_on.__test__ = False


def job_for(platform):
    return {"target": Target.parse(f"{PYTHON.tag}-{platform}")}


def cross_build(folder, platform, source, settings="", **more):
    """`settings` continues the table `[build]`."""
    need_tools_for(platform)
    runner = Runner(folder, **{"cache-dir": str(CACHE)})
    with mock.patch.dict(os.environ, ONLY_CONDA):
        return runner.run(source, CROSS + settings, job=job_for(platform), **more)


def members(ran):
    with zipfile.ZipFile(ran.file) as wheel:
        return {name: wheel.read(name) for name in wheel.namelist()}
