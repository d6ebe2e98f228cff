"""The build systems that docs/builders.md names for `cross`.

Zig compiles its C++ library once per target, which takes minutes. So C++ is built only for Windows,
unless ALL_CROSS_BUILDS is set.
"""

import os

import pytest

from tests.support.cross import ARM, MAC, WINDOWS, cross_build, how_tested, on_linux
from tests.support.projects import c_project, write_files
from tests.support.tools import need

pytestmark = on_linux

THROWING = """
#include <stdexcept>
#include <string>
static long thrown() {
    try { throw std::runtime_error(std::to_string(42)); }
    catch (const std::exception &error) { return std::stol(error.what()); }
}
"""
CMAKE = """\
    cmake_minimum_required(VERSION 3.21)
    project(demo {language})
    find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
    python_add_library(_native MODULE {file} WITH_SOABI)
    install(TARGETS _native DESTINATION demo)
"""
MESON = """\
    project('demo', '{suffix}')
    python = import('python').find_installation(pure: false)
    python.extension_module('_native', '{file}', install: true, subdir: 'demo')
    python.install_sources('demo/__init__.py', subdir: 'demo')
"""
SETUP = """\
    from setuptools import Extension, setup
    setup(packages=["demo"], ext_modules=[Extension("demo._native", ["{file}"])])
"""
BACKENDS = {
    "setuptools": ("setuptools.build_meta", "setup.py", SETUP),
    "scikit-build-core": ("scikit_build_core.build", "CMakeLists.txt", CMAKE),
    "meson-python": ("mesonpy", "meson.build", MESON),
}
QUICK = [
    ("setuptools", "cpp", WINDOWS),
    ("scikit-build-core", "c", MAC),
    ("meson-python", "c", ARM),
]
ALL = [(b, s, p) for b in BACKENDS for s in ("c", "cpp") for p in (MAC, ARM, WINDOWS)]


def project(folder, backend, suffix):
    module, build_file, text = BACKENDS[backend]
    code, file = (c_project(folder) / "native.c").read_text(), f"native.{suffix}"
    (folder / "setup.py").unlink()
    pyproject = f"""\
        build-system = {{ requires = ["{backend}"], build-backend = "{module}" }}
        project = {{ name = "demo", version = "1.0" }}
    """
    language = "C" if suffix == "c" else "CXX"
    files = {
        "pyproject.toml": pyproject,
        build_file: text.format(file=file, suffix=suffix, language=language),
        file: code if suffix == "c" else THROWING + code.replace("(42)", "(thrown())"),
    }
    return write_files(folder, files)


@pytest.mark.parametrize(
    ("backend", "suffix", "platform"), ALL if os.environ.get("ALL_CROSS_BUILDS") else QUICK
)
def test_an_unmodified_project_builds(tmp_path, source, backend, suffix, platform):
    if (suffix, platform) == ("cpp", WINDOWS):
        need("x86_64-w64-mingw32-g++")
    settings = "[test]\ncommand = \"python -c 'import demo; assert demo.answer() == 42'\""

    ran = cross_build(tmp_path, platform, project(source, backend, suffix), settings)

    assert ran.staged.tested == how_tested(platform)


def test_mingw_without_its_cpp_compiler_says_what_to_install(tmp_path, source):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "x86_64-w64-mingw32-gcc").symlink_to(need("x86_64-w64-mingw32-gcc"))
    settings = f"env.PATH = '{tmp_path / 'bin'}'"

    outcome = cross_build(tmp_path, WINDOWS, project(source, "setuptools", "cpp"), settings).outcome

    assert (outcome.state, outcome.diagnosis.kind) == ("failed", "toolchain")
    assert "g++-mingw-w64-x86-64" in outcome.reason
