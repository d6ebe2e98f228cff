"""Cross builds in tests. They share one cache, because zig's and wine's first runs are slow."""

import os
import shutil
import zipfile
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import pytest

from orchestrator.model.target import Platform, Python, Target
from orchestrator.system.interpreters import find_interpreters
from tests.support.attempts import Runner
from tests.support.tools import TOOLS, missing, need

CACHE = TOOLS / "cross"
PYTHON = Python(9)
MAC, ARM, WINDOWS = "macosx_arm64", "manylinux_aarch64", "win_amd64"
CROSS = '[build]\nbuilder = "cross"\n'
#: uv's own downloads come from hosts that CI may not reach.
ONLY_CONDA = {
    "UV_PYTHON_DOWNLOADS": "never",
    "PATH": os.pathsep.join((*os.get_exec_path(), str(TOOLS / "bin"))),
}

on_linux = pytest.mark.skipif(
    str(Platform.host()) != "manylinux_x86_64", reason="they cross build from x86_64 Linux"
)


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
        if not Path("/usr/aarch64-linux-gnu/lib/libc.so.6").exists():
            missing("libc6-arm64-cross is not installed; .ci/run installs it")
    if WINDOWS in platforms:
        need("x86_64-w64-mingw32-gcc")


def how_tested(platform):
    """Wine is large, so it is used only where it happens to be."""
    runs = platform == ARM or (platform == WINDOWS and shutil.which("wine"))
    return "emulated" if runs else "inspected"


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
