"""PyPy and Pyodide for real, and what cibuildwheel is told for the targets that cannot be built."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest

from orchestrator.model.tags import identifier
from orchestrator.model.target import Platform, Python, Target
from orchestrator.runner.builders.cibuildwheel.builder import CibuildwheelBuilder
from orchestrator.runner.capability import refusal
from orchestrator.system.interpreters import find_interpreters
from tests.support.attempts import PYTHON, Runner
from tests.support.cli import nightwheel, nightwheel_json
from tests.support.containers import containers, seed
from tests.support.installers import install
from tests.support.projects import c_project, quick_project, write_files
from tests.support.tools import TOOLS, missing, need
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the tools are for Linux")

CIBUILDWHEEL = '[build]\nbuilder = "cibuildwheel"\n'
ON_PYPY = "import sys, demo; assert (sys.implementation.name, demo.answer()) == ('pypy', 42)"


def installed(path):
    return path if path.exists() else missing(f"{path} is missing; .ci/install installs it")


@pytest.fixture
def pypy():
    return installed(TOOLS / "pypy/bin/pypy3").resolve()


def night(folder, site, pythons, more=""):
    recipe = (
        f'source.path = "../demo"\nmatrix.python = {json.dumps(pythons)}\n'
        f'test.command = """python -c "{ON_PYPY}" """\n{more}'
    )
    recipes = write_files(folder / "recipes", {"nightwheel.toml": site, "demo.toml": recipe})
    return nightwheel_json("run", "--recipes", recipes, "--store", folder / "store")["jobs"]


def assert_listed_for_pypy(folder, pypy, job):
    assert (job["id"], job["state"]) == (f"demo/pp39-{Platform.host()}-cpu", "published")
    assert job["tested"] == "run"
    index = (folder / "store/whl/nightly/cpu").as_uri()
    install("uv", folder, index, "demo", python=pypy).run(ON_PYPY)
    install("uv", folder, index, "demo", ok=False)


def test_host_builds_tests_and_lists_for_pypy(tmp_path, pypy):
    c_project(tmp_path / "demo")

    (job,) = night(tmp_path, f'pools.local.interpreters = ["{pypy}"]', ["pypy3.9"])

    assert_listed_for_pypy(tmp_path, pypy, job)
    assert "setuptools" in job["dependencies"]
    question = ["demo", "--pre", "--index-url", (tmp_path / "store/whl/nightly/cpu").as_uri()]
    nightwheel("check", *question, "--python", "pypy3.9")
    nightwheel("check", *question, "--python", "3.9", code=1)


def test_cibuildwheel_builds_tests_and_lists_for_pypy(tmp_path, pypy):
    c_project(tmp_path / "demo")
    engine, environment = containers(), TOOLS / "containers/pypy"
    prefix = seed(environment, pypy)
    mounts = [f"{prefix}:{prefix}:ro", f"{environment}:/opt/python/pp39-pypy39_pp73:O"]
    arguments = [*engine.pool["container-args"], *(f"--volume={each}" for each in mounts)]
    site = replace(engine, pool=engine.pool | {"container-args": arguments}).site_file()

    (job,) = night(tmp_path, site, ["pypy3.9"], f'{CIBUILDWHEEL}image = "{engine.image}"')

    assert_listed_for_pypy(tmp_path, pypy, job)


def test_pypy_is_found_but_is_not_among_the_installed(tmp_path, pypy):
    assert find_interpreters([str(pypy.parent)])[Python.parse("pypy3.9")].samefile(pypy)
    site = f'pools.local.interpreters = ["{pypy}"]'
    write_files(tmp_path, {"nightwheel.toml": site, "demo.toml": 'source.path = "."'})

    printed = nightwheel("matrix", "--recipes", tmp_path, "--json").stdout

    assert f"demo/{PYTHON.tag}-" in printed
    assert "pp39" not in printed


#: Python.h is not at hand for WebAssembly, so this spells out the two structures of the stable ABI.
MODULE = """
typedef struct { const char *name; void *(*call)(void *, void *); int flags; const char *doc; } Method;
typedef struct { long head[5]; const char *name, *doc; long size; Method *methods; void *rest[4]; } Module;
void *PyLong_FromLong(long), *PyModule_Create2(Module *, int);
static void *answer(void *self, void *none) { return PyLong_FromLong(42); }
static Method methods[] = {{"answer", answer, 4, 0}, {0}};
static Module module = {{1}, "_native", 0, -1, methods};
__attribute__((visibility("default"))) void *PyInit__native(void) { return PyModule_Create2(&module, 3); }
"""  # noqa: E501
LOAD = """
const [home, wheel] = process.argv.slice(1);
require(home).loadPyodide().then(async (pyodide) => {
  await pyodide.loadPackage(wheel, { messageCallback: () => {} });
  console.log(pyodide.runPython("import sys, demo; f'{sys.platform} {demo.answer()}'"));
});
"""


def test_a_pyodide_wheel_is_verified_listed_found_and_loaded_in_node(tmp_path):
    pyodide = installed(TOOLS / "pyodide/node_modules/pyodide")
    write_files(tmp_path, {"native.c": MODULE})
    compile_it = ["--target=wasm32-unknown-emscripten", "-fPIC", "-O1", "-c", "native.c"]
    subprocess.run([need("clang-15"), *compile_it], cwd=tmp_path, check=True)
    link_it = ["--experimental-pic", "-shared", "native.o", "-o", "native.so"]
    subprocess.run([need("wasm-ld-15"), *link_it], cwd=tmp_path, check=True)
    files = {
        "demo/__init__.py": "from ._native import answer",
        "demo/_native.cpython-313-wasm32-emscripten.so": (tmp_path / "native.so").read_bytes(),
    }
    wheel = make_wheel(tmp_path, tag="cp313-cp313-pyodide_2025_0_wasm32", files=files)
    store = tmp_path / "store"

    nightwheel("verify", wheel, "--target", "cp313-pyodide_wasm32")
    nightwheel("publish", wheel, "--store", store, cwd=tmp_path)
    question = ["demo", "--index-url", (store / "whl/nightly/cpu").as_uri()]
    nightwheel("check", *question, "--platform", "pyodide_wasm32", "--python", "3.13")

    (listed,) = store.glob("files/*/*.whl")
    said = subprocess.check_output([need("node"), "-e", LOAD, pyodide, listed], text=True)
    assert said == "emscripten 42\n"


class Reached(Exception):
    """cibuildwheel was about to be called."""


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pp39-win_amd64", "pp39-win_amd64"),
        ("pp311-macosx_x86_64", "pp311-macosx_x86_64"),
        ("graalpy3.12-macosx_x86_64", "gp312_250-macosx_x86_64"),
        ("cp312-pyodide_wasm32", "cp312-pyodide_wasm32"),
        ("cp315-pyodide_wasm32", "cp315-pyodide_wasm32"),
        ("cp313-ios_arm64_iphonesimulator", "cp313-ios_arm64_iphonesimulator"),
        ("cp314-android_arm64_v8a", "cp314-android_arm64_v8a"),
    ],
)
def test_cibuildwheel_selects_the_one_build_that_it_is_sent(tmp_path, monkeypatch, name, expected):
    """The builds download their Pythons, so cibuildwheel is only asked what it would build."""
    sent = {}

    def only_ask(bench, command, *, cwd, env, **_):
        ask = [*command, "--print-build-identifiers"]
        sent.update(env, selected=subprocess.check_output(ask, cwd=cwd, env=env, text=True))
        raise Reached

    monkeypatch.setattr("orchestrator.runner.workbench.Workbench.run", only_ask)
    monkeypatch.setattr(CibuildwheelBuilder, "refusal", staticmethod(lambda *_: None))
    monkeypatch.setenv("ANDROID_HOME", "/opt/android")
    source, target = quick_project(tmp_path / "demo"), Target.parse(name)

    Runner(tmp_path).run(source, f'{CIBUILDWHEEL}[test]\ncommand = "true"', job={"target": target})

    assert sent["selected"].split() == [expected] == [identifier(target)]
    assert ("ANDROID_HOME" in sent) == ("android" in name)
    assert ("CIBW_TEST_SKIP" in sent) == name.startswith(("pp", "graalpy"))


@pytest.mark.parametrize(
    ("builder", "name", "reason"),
    [
        ("cibuildwheel", "cp313-pyodide_wasm32", None),
        ("cibuildwheel", "cp313-ios_arm64_iphoneos", "only on macOS; add a pool"),
        ("cibuildwheel", "cp313-android_x86_64", "ANDROID_HOME is not set"),
        ("cibuildwheel", "cp325-manylinux_x86_64", "whose newest is 3.15; upgrade Nightwheel"),
        ("cross", "pp311-win_amd64", "builds for CPython, not pypy3.11"),
        ("host", "cp313-pyodide_wasm32", "builds for this machine"),
    ],
)
def test_a_machine_that_cannot_build_a_target_says_why(
    tmp_path, monkeypatch, builder, name, reason
):
    monkeypatch.delenv("ANDROID_HOME", raising=False)
    runner, source = Runner(tmp_path), quick_project(tmp_path / "demo")
    settings = f'build.builder = "{builder}"'
    job = runner.assign(source, settings, job={"target": Target.parse(name)}).job

    said = refusal(job, runner.settings)

    assert reason in said if reason else said is None
