import os
import subprocess
import sys

import pytest

from orchestrator.config.archs import arch_mistake
from orchestrator.model.accelerator import GpuArch, Variant
from orchestrator.runner.workbench import SCRIPTS
from tests.support.attempts import target
from tests.support.projects import quick_project, write_files
from tests.support.tools import need

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUDA and ROCm tests are for Linux")

QUICK = '[build]\nrepair = ""\n'


def variant(name):
    return {"target": target(name), "accelerated": True}


def program(file, prints):
    write_files(file.parent, {file.name: f"#!/bin/sh\necho '{prints}'\n"})
    file.chmod(0o755)


@pytest.fixture
def toolkits(tmp_path):
    """Stand-ins for toolkits of other versions than the installed ones."""
    program(tmp_path / "cuda/bin/nvcc", "Cuda compilation tools, release 12.6, V12.6.85")
    write_files(tmp_path, {"rocm/.info/version": "7.14.1-66\n"})
    return f'env = {{CUDA_HOME = "{tmp_path}/cuda", ROCM_PATH = "{tmp_path}/rocm"}}\n'


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("cu130", "needs CUDA 13.0, but"),
        ("rocm7.1", "is ROCm 7.14.1"),
        ("rocm7.14.2", "needs ROCm"),
    ],
)
def test_another_toolkit_stops_the_job_before_it_builds(runner, source, toolkits, name, said):
    ran = runner.run(quick_project(source), QUICK + toolkits, job=variant(name))

    assert (ran.outcome.state, ran.outcome.diagnosis.kind) == ("failed", "toolchain")
    assert said in ran.outcome.reason
    assert "build_wheel" not in ran.log


def test_a_missing_toolkit_stops_the_job_unless_the_check_is_off(runner, source):
    settings = QUICK + 'env.CUDA_HOME = "{source}"\n'
    checked = runner.run(quick_project(source), settings, job=variant("cu130"))
    unchecked = runner.run(source, settings + "check-toolkit = false", job=variant("cu130"))

    assert "no CUDA toolkit was found" in checked.outcome.reason
    assert "verify" in unchecked.outcome.steps


@pytest.mark.parametrize("name", ["cu126", "rocm7.14", "xpu"])
def test_the_right_toolkit_lets_the_job_build(runner, source, toolkits, name):
    settings = QUICK + toolkits + 'before = "nvcc --version || true"'
    ran = runner.run(quick_project(source), settings, job=variant(name))

    assert "verify" in ran.outcome.steps, ran.log
    assert ("V12.6.85" in ran.log) == (name == "cu126")


def header(name, *version):
    parts = zip(("MAJOR", "MINOR", "PATCH"), version, strict=True)
    return "".join(f"#define {name}_VERSION_{part}   {number}\n" for part, number in parts)


@pytest.mark.parametrize(
    ("rocm", "hip", "wanted", "said"),
    [
        ((10, 1, 0), (7, 16, 26332), "10.1", "ROCm 10.1.0 at"),
        ((10, 1, 0), (7, 16, 26332), "7.16", "is ROCm 10.1.0"),
        (None, (7, 16, 26332), "7.16", "HIP 7.16, which does not tell its ROCm version"),
        (None, (7, 16, 26332), "10.1", "HIP 7.16, which does not tell its ROCm version"),
        (None, (6, 4, 43484), "6.4.2", "ROCm 6.4 at"),
    ],
)
def test_hips_version_stands_for_rocms_only_while_they_were_one(tmp_path, rocm, hip, wanted, said):
    write_files(tmp_path, {"include/hip/hip_version.h": header("HIP", *hip)})
    if rocm:
        write_files(tmp_path, {"include/rocm-core/rocm_version.h": header("ROCM", *rocm)})
    command = [sys.executable, SCRIPTS / "toolkit.py", "rocm", wanted]

    done = subprocess.run(command, env={"HIP_PATH": str(tmp_path)}, capture_output=True, text=True)

    assert said in done.stdout + done.stderr
    assert (done.returncode == 0) == said.endswith(" at")


@pytest.mark.parametrize("arch", ["10.7", "10.7a", "10.7f"])
def test_cuda_builds_for_10_7_from_13_4_on(arch):
    mistakes = [arch_mistake(Variant(f"cu13{n}"), GpuArch.parse(arch), set()) for n in (3, 4, 5)]
    assert mistakes == [f"CUDA 13.3 cannot build '{arch}': it needs 13.4", None, None]


def test_the_compiler_cache_serves_a_later_attempt(runner, source):
    need("ccache")
    quick_project(source)

    rates = [runner.run(source, QUICK).staged.cache_hit_rate for _ in range(2)]
    runner.pool["compiler-cache"] = False

    assert rates == [0, 1]
    assert runner.run(source, QUICK).staged.cache_hit_rate is None


@pytest.mark.parametrize(
    ("name", "driver_says", "command", "state", "result"),
    [
        ("xpu", "No device discovered", "exit 1", "staged", "not run"),
        ("xpu", "Device Name: Arc", "python -c 'import demo'", "staged", "passed"),
        ("xpu", "Device Name: Arc", "exit 1", "failed", "failed"),
        ("cpu", "Device Name: Arc", "exit 1", "staged", "not run"),
    ],
)
def test_device_tests_run_only_on_a_device(
    runner, source, tmp_path, monkeypatch, name, driver_says, command, state, result
):
    program(tmp_path / "driver/xpu-smi", driver_says)
    monkeypatch.setenv("PATH", f"{tmp_path / 'driver'}:{os.environ['PATH']}")
    settings = QUICK + f'[test]\ndevice-command = "{command}"'

    outcome = runner.run(quick_project(source), settings, job=variant(name)).outcome

    assert (outcome.state, outcome.device_tests) == (state, result)


def test_a_device_pool_runs_only_the_device_tests(runner, source, tmp_path):
    settings = f"""
        [test]
        device-pool = "gpus"
        device-check = "test -f {tmp_path}/device"
        device-command = "python -c 'import demo' && test -f {{source}}/native.c"
    """
    (tmp_path / "device").touch()
    ran = runner.run(quick_project(source), QUICK + settings)
    built = ran.staged
    tested = runner.test_separately(ran).staged
    (tmp_path / "device").unlink()
    without = runner.test_separately(ran).outcome

    assert (built.device_tests, tested.device_tests) == ("not run", "passed")
    assert (tested.wheel, list(tested.steps)) == (
        built.wheel,
        ["snapshot", "install", "device-test"],
    )
    assert (without.state, without.device_tests) == ("failed", "not run")
    assert "pool 'gpus' is to run device tests, but this runner has no device" in without.reason
