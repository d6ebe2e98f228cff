"""`init`, then `run`, on other people's projects. It takes minutes: `make real-projects`."""

import json
import os
import shutil
import zipfile
from collections import defaultdict

import pytest
from packaging.requirements import Requirement

from orchestrator.check import lookup
from orchestrator.model.target import Python, Target
from orchestrator.network.index_settings import default_index, load_settings
from orchestrator.system.files import unpack_tar
from orchestrator.system.interpreters import find_interpreters
from tests.support.cli import COMMAND, nightwheel_json
from tests.support.installers import install
from tests.support.nights import HERE, commit, git
from tests.support.projects import write_files
from tests.support.tools import ROOT, missing, need

pytestmark = pytest.mark.usefixtures("every_python")

#: For a project whose build refuses newer Pythons, although its `requires-python` does not.
NEWEST = {"orjson": Python(13)}
#: psutil's own test command installs system packages, which only a container allows.
MORE = {"psutil": '[[override]]\nselect = "*"\ntest.command = ""'}


def call(*arguments, cwd):
    return nightwheel_json(*arguments, cwd=cwd, command=COMMAND, timeout=3000)


def python_of(job):
    return Target.parse(job["id"].partition("/")[2]).python


def night(folder, newest=None):
    """Build on the oldest and the newest Python that all the projects admit, up to `newest`.

    Returns each job with its interpreter.
    """
    admitted = defaultdict(set)
    for job in call("run", "--dry-run", cwd=folder)["jobs"]:
        admitted[job["id"].partition("/")[0]].add(python_of(job))
    usual = [p for p in set.intersection(*admitted.values()) if not p.free_threaded]
    ends = sorted({min(usual), max(p for p in usual if not newest or p <= newest)})
    site = f"defaults.matrix.python = {json.dumps(list(map(str, ends)))}"
    write_files(folder, {"recipes/nightwheel.toml": site})

    jobs = call("run", cwd=folder)["jobs"]

    print(*(job["id"] for job in jobs))
    assert len(jobs) == len(ends) * len(admitted)
    assert {(job["state"], job["tested"]) for job in jobs} == {("published", "run")}
    return [(job, find_interpreters()[python_of(job)]) for job in jobs]


def init(folder, *arguments, more=""):
    """`more` is added to the recipe."""
    recipe = folder / call("init", *arguments, cwd=folder)["recipe"]
    recipe.write_text(recipe.read_text() + more)
    return folder


def installed(folder, python, *arguments):
    """With that Python's own pip, since ours may be too new for it."""
    index = (folder / ".nightwheel/whl/nightly/cpu").as_uri()
    return install("own pip", folder, index, *arguments, python=python)


def unpacked(requirement, folder):
    file = lookup.newest_sdist(Requirement(requirement))
    lookup.download(file, folder / file.filename)
    unpack_tar(folder / file.filename, folder / "unpacked")
    source = folder / "unpacked" / file.filename.removesuffix(".tar.gz")
    (source / "PKG-INFO").unlink()
    return source


@pytest.mark.parametrize(
    ("requirement", "module", "tag"),
    [
        pytest.param("markupsafe==3.0.2", "markupsafe._speedups", "-cp3", id="setuptools"),
        pytest.param("cymem==2.0.11", "cymem.cymem", "-cp3", id="cython"),
        pytest.param("levenshtein==0.27.1", "Levenshtein", "-cp3", id="scikit-build-core"),
        pytest.param("pywavelets==1.8.0", "pywt", "-cp3", id="meson-python"),
        pytest.param("orjson==3.10.18", "orjson", "-cp3", id="maturin"),
        pytest.param("platformdirs==4.3.8", "platformdirs", "-py3-none-any", id="hatchling"),
        pytest.param("psutil==7.0.0", "psutil._psutil_linux", "-abi3-", id="abi3"),
    ],
)
def test_a_package_from_the_index_gets_an_importable_nightly(tmp_path, requirement, module, tag):
    name = Requirement(requirement).name

    for job, python in night(
        init(tmp_path, requirement, more=MORE.get(name, "")), NEWEST.get(name)
    ):
        assert tag in job["wheel"]
        wanted = (f"{name}=={job['version']}", "--extra-index-url", default_index())
        wanted += (f"--cert={cert}",) if (cert := load_settings().cert) else ()
        assert installed(tmp_path, python, *wanted).run(f"import {module}; print(1)") == "1"


def test_setuptools_scm_takes_its_version_from_git(tmp_path):
    source = unpacked("ujson==5.10.0", tmp_path)
    commit(source)
    git(source, "add", "--force", "lib")  # its .gitignore would leave that out
    commit(source)
    git(source, "tag", "5.10.0")
    commit(source)

    for job, python in night(init(tmp_path, source.as_uri())):
        assert job["version"].startswith("5.10.1.dev")
        assert (
            installed(tmp_path, python, "ujson").run("import ujson; print(ujson.dumps(1))") == "1"
        )


def test_a_project_in_a_sub_folder_with_a_step_before_its_build(tmp_path):
    repository = tmp_path / "repository"
    repository.mkdir()
    shutil.move(unpacked("markupsafe==3.0.2", tmp_path), repository / "python")
    # As in many repositories, the package's folder lacks files that lie at the top.
    shutil.move(repository / "python/README.md", repository)
    commit(repository)

    more = '[[override]]\nselect = "*"\nbuild.before = "cp ../README.md ."'
    init(tmp_path, repository.as_uri(), "--subdirectory", "python", more=more)

    for _, python in night(tmp_path):
        assert installed(tmp_path, python, "markupsafe").run("import markupsafe._speedups") == ""


def test_spacys_libraries_install_together_from_one_night(tmp_path):
    shutil.copytree(ROOT / "recipes/spacy", tmp_path / "recipes")
    built = night(tmp_path)

    versions = {job["id"].partition("/")[0]: job["version"] for job, _ in built}
    for python in {python for _, python in built}:
        preshed = installed(tmp_path, python, "preshed")
        assert preshed.versions().items() >= versions.items()
        assert preshed.run("from preshed.maps import PreshMap; print(len(PreshMap()))") == "0"


_EXTENSION = {
    "pyproject.toml": """
        [build-system]
        requires = ["setuptools", "torch"]
        build-backend = "setuptools.build_meta"
        [project]
        name = "twice"
        version = "0.1"
        dependencies = ["torch"]
    """,
    "setup.py": """
        from setuptools import setup
        from torch.utils.cpp_extension import BuildExtension, CppExtension
        extension = CppExtension("twice._C", ["twice.cpp"])
        setup(packages=["twice"], ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
    """,
    "twice/__init__.py": "import torch\nfrom ._C import twice\n",
    "twice.cpp": """
        #include <torch/csrc/utils/pybind.h>
        PYBIND11_MODULE(_C, m) { m.def("twice", [](at::Tensor t) { return t.mul(2); }); }
    """,
}


def test_an_extension_is_built_against_a_cpu_torch_and_does_not_bundle_it(tmp_path):
    need("g++")
    index = os.environ.get("TORCH_INDEX") or missing(
        "set TORCH_INDEX to an index of CPU torch wheels"
    )
    check = "import torch, twice; assert twice.twice(torch.ones(1)).item() == 2"
    more = f"[upstream.torch]\nindex = '{index}'\n[test]\ncommand = 'python -c \"{check}\"'"

    init(tmp_path, write_files(tmp_path / "twice", _EXTENSION), more=more)

    # The upstream decides which Pythons there can be, and the index need hold only this one.
    (job,) = (
        job
        for job in call("run", "--only", f"{HERE}-*", cwd=tmp_path)["jobs"]
        if job["state"] == "published"
    )

    assert job["tested"] == "run"
    (wheel,) = (tmp_path / ".nightwheel/files").glob(f"*/{job['wheel']}")
    with zipfile.ZipFile(wheel) as archive:
        assert not [name for name in archive.namelist() if "libtorch" in name or "libc10" in name]
    assert "Requires-Dist: torch==" in wheel.with_name(f"{wheel.name}.metadata").read_text()
