"""Where the target's headers come from, and which jobs the builder turns down."""

import json
import os
import shutil
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.model.target import Target
from orchestrator.runner import capability
from orchestrator.runner.builders.cross import pythons
from tests.support.attempts import Runner
from tests.support.cross import ARM, CROSS, MAC, WINDOWS, job_for, need_builder, on_linux
from tests.support.projects import quick_project, write_files

pytestmark = on_linux


@pytest.fixture
def runner(tmp_path, monkeypatch):
    """On a machine without conda, where uv may download nothing."""
    need_builder()
    monkeypatch.setattr(pythons, "_CONDAS", ("absent-conda",))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    return Runner(tmp_path)


@pytest.fixture
def attempt(runner, source):
    """It stops at pyproject.toml, when the log has said which headers were chosen."""
    write_files(source, {"pyproject.toml": "["})
    return lambda platform=MAC: runner.run(source, CROSS, job=job_for(platform))


def headers(prefix, config="HAVE_KQUEUE", minor=9, folder="include/python3.9"):
    files = {
        "Python.h": "",
        "patchlevel.h": f"#define PY_MINOR_VERSION   {minor}\n",
        "pyconfig.h": "".join(f"#define {name} 1\n" for name in config.split()),
    }
    return write_files(prefix / folder, files)


def conda_that(script, folder, monkeypatch):
    """A stand-in, to count calls and to fail. $5 is the prefix."""
    program = write_files(folder, {"absent-conda": f"#!/bin/sh\n{script}\n"}) / "absent-conda"
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("inside", ["", "python"])
def test_the_pools_folder_comes_first(runner, attempt, tmp_path, inside):
    include = headers(tmp_path / "given" / f"cp39-{MAC}" / inside)
    runner.pool["cross-pythons"] = str(tmp_path / "given")

    assert f"the headers in {include}\n" in attempt().log


@pytest.mark.parametrize(
    ("platform", "content", "problem"),
    [
        (MAC, {"minor": 12}, "for another Python than cp39-macosx_arm64"),
        (MAC, {"config": "HAVE_KQUEUE Py_GIL_DISABLED"}, "for another Python than"),
        (MAC, {"config": "HAVE_EPOLL"}, "for another operating system"),
        (ARM, {"config": "HAVE_EPOLL HAVE_GCC_ASM_FOR_X64"}, "for another processor"),
        (MAC, {"folder": "Headers"}, "holds no headers of Python 3.9"),
        (WINDOWS, {"config": "MS_WIN32", "folder": "include"}, "python39.lib is missing"),
    ],
)
def test_the_wrong_python_is_refused(runner, attempt, tmp_path, platform, content, problem):
    headers(tmp_path / "given" / f"cp39-{platform}", **content)
    runner.pool["cross-pythons"] = str(tmp_path / "given")

    outcome = attempt(platform).outcome

    assert (outcome.state, outcome.diagnosis.kind) == ("failed", "toolchain")
    assert problem in outcome.reason


def test_without_any_source_the_reason_names_them(attempt):
    outcome = attempt().outcome

    assert (outcome.state, outcome.diagnosis.kind) == ("failed", "toolchain")
    assert "no Python headers for cp39-macosx_arm64" in outcome.reason
    assert "install micromamba" in outcome.reason
    assert "`cross-pythons`" in outcome.reason


def test_jobs_at_once_fetch_once_and_a_broken_fetch_is_not_kept(attempt, tmp_path, monkeypatch):
    whole, calls = headers(tmp_path / "whole").parents[1], tmp_path / "calls"
    conda_that(f'cp -r {whole} "$5"; exit 1', tmp_path / "bin", monkeypatch)
    assert "neither absent-conda nor uv could fetch them" in attempt().outcome.reason

    conda_that(f'echo "$@" >>{calls}; sleep 1; cp -r {whole} "$5"', tmp_path / "bin", monkeypatch)
    with ThreadPoolExecutor() as threads:
        logs = [ran.log for ran in threads.map(attempt, [MAC] * 3)]

    assert all("the headers in" in log for log in logs)
    (call,) = calls.read_text().splitlines()
    assert "--override-channels --channel conda-forge" in call


def test_uv_fetches_from_a_mirror(attempt, tmp_path, monkeypatch):
    prefix = headers(tmp_path / "python").parents[1]
    data = "# system configuration generated and used by the sysconfig module\nbuild_time_vars = {}"
    files = {"bin/python3.9": "", "lib/python3.9/_sysconfigdata__darwin_darwin.py": data}
    with tarfile.open(archive := tmp_path / "python.tar.gz", "w:gz") as tar:
        tar.add(write_files(prefix, files), "python")
    shutil.rmtree(prefix)
    download = {"name": "cpython", "os": "darwin", "libc": "none", "url": archive.as_uri()}
    download |= {"arch": {"family": "aarch64"}, "major": 3, "minor": 9, "patch": 1}
    listing = tmp_path / "downloads.json"
    listing.write_text(json.dumps({"cpython-3.9.1-darwin-aarch64-none": download}))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS_JSON_URL", str(listing))
    monkeypatch.delenv("UV_PYTHON_DOWNLOADS")

    assert "macos-aarch64-none/include/python3.9\n" in attempt().log


@pytest.mark.parametrize(
    ("target", "pool", "reason"),
    [
        ("cp39-win_arm64", {}, "builds for macosx_arm64, "),
        ("cp39-manylinux_aarch64-cu130", {}, "has no compiler for cu130"),
        ("cp399-macosx_arm64", {}, "Python 3.99 is not installed"),
        ("cp39-macosx_arm64", {"cross-pythons": "nowhere"}, "nowhere, is not a folder"),
    ],
)
def test_a_job_that_cannot_be_built_is_refused(runner, source, target, pool, reason):
    job = runner.assign(quick_project(source), CROSS, job={"target": Target.parse(target)}).job
    runner.pool |= pool

    assert reason in capability.refusal(job, runner.settings)


def test_a_missing_extra_names_its_install_command(attempt, monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)

    outcome = attempt().outcome

    assert outcome.state == "unroutable"
    assert "pip install '.[cross]'" in outcome.reason
