"""Unmodified projects of the common build backends, under the host builder."""

import subprocess
import sys

import pytest

from tests.support.projects import c_project, write_files
from tests.support.tools import need

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the projects are for Linux")

TEST = "[test]\ncommand = \"python -c 'import demo; assert demo.answer() == 42'\""
CMAKE = """
    cmake_minimum_required(VERSION 3.18)
    project(demo C)
    find_package(Python COMPONENTS Interpreter Development.Module REQUIRED)
    Python_add_library(_native MODULE WITH_SOABI native.c)
    install(TARGETS _native DESTINATION demo)
"""
MESON = """
    project('demo', 'c')
    python = import('python').find_installation(pure: false)
    python.extension_module('_native', 'native.c', subdir: 'demo', install: true)
    python.install_sources('demo/__init__.py', subdir: 'demo')
"""


def pyproject(requires, backend, version='version = "1.0"'):
    system = f'[build-system]\nrequires = {requires}\nbuild-backend = "{backend}"'
    return {"pyproject.toml": f'{system}\n[project]\nname = "demo"\n{version}\n'}


@pytest.mark.parametrize(
    "files",
    [
        pyproject(["scikit-build-core"], "scikit_build_core.build") | {"CMakeLists.txt": CMAKE},
        pyproject(["meson-python"], "mesonpy") | {"meson.build": MESON},
    ],
    ids=["scikit-build-core", "meson-python"],
)
def test_cmake_and_meson_projects_build_through_the_cache(runner, source, files):
    need("ccache")
    need("sccache")  # which Meson would rather use

    assert runner.run(c_project(source, files=files), TEST).staged.cache_hit_rate is not None


def test_cython_with_setuptools_scm(runner, source):
    setup = """
        from Cython.Build import cythonize
        from setuptools import setup
        setup(ext_modules=cythonize("demo.pyx"), use_scm_version=True)
    """
    requires = ["setuptools", "setuptools-scm", "Cython"]
    files = pyproject(requires, "setuptools.build_meta", 'dynamic = ["version"]')
    write_files(source, files | {"setup.py": setup, "demo.pyx": "def answer(): return 42"})
    git = [need("git"), "-C", source, "-c", "user.name=a", "-c", "user.email=a@example.org"]
    for arguments in (["init"], ["add", "."], ["commit", "-m", "a"], ["tag", "v7.7"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)

    ran = runner.run(source, 'tell_version = false\n[build]\nenv.CFLAGS = "-O0"\n' + TEST)

    assert "cython" in ran.staged.dependencies
    assert "demo-7.7-" in ran.log


def test_hatchling(runner, source):
    files = pyproject(["hatchling"], "hatchling.build") | {"demo.py": "def answer(): return 42"}

    assert runner.run(write_files(source, files), '[build]\nkind = "pure"\n' + TEST).staged


def test_maturin(runner, source):
    need("cargo")
    files = {
        "Cargo.toml": '[package]\nname = "demo"\nversion = "1.0.0"\nedition = "2021"',
        "src/main.rs": 'fn main() { println!("forty-two"); }',
    }
    write_files(source, files | pyproject(["maturin"], "maturin"))

    ran = runner.run(source, '[test]\ncommand = "demo | grep forty-two"')

    assert "manylinux" in ran.staged.wheel.filename
