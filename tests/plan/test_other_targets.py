"""The matrix with PyPy, GraalPy, Pyodide, iOS and Android."""

import re

import pytest
from cibuildwheel.platforms import ALL_PLATFORM_MODULES

from orchestrator.model.tags import identifier, python_in_image, unknown_to_cibuildwheel
from orchestrator.model.target import Target
from tests.support.cli import nightwheel_json
from tests.support.manual import blocks, page
from tests.support.projects import write_files

(EXAMPLE,) = blocks("toml", page("builders", "`cibuildwheel`"))


def matrix(folder, recipe):
    report = nightwheel_json("matrix", "--recipes", write_files(folder, {"k.toml": recipe}))
    jobs = {job["id"].removeprefix("k/"): job for job in report["jobs"]}
    return jobs, {each["id"].removeprefix("k/"): each["reason"] for each in report["skipped"]}


@pytest.mark.parametrize("system", ALL_PLATFORM_MODULES)
def test_every_build_of_cibuildwheel_is_a_target(system):
    for build in ALL_PLATFORM_MODULES[system].all_python_configurations():
        target = Target.parse(build.identifier)
        python, family = target.python, target.platform.row
        assert (identifier(target), family.cibuildwheel) == (build.identifier, system)
        assert unknown_to_cibuildwheel(target) is None
        assert not family.tags_by_python or python.minor in family.tags_by_python
        if system == "linux":
            assert python_in_image(target) == f"{build.path}/bin/python"
            assert build.path.name == f"{python.interpreter}-{python.abi}"


def test_the_manuals_matrix_is_what_it_says(tmp_path):
    jobs, skipped = matrix(tmp_path, EXAMPLE)

    assert (len(jobs), len(skipped)) == (10, 6)
    assert {"gp312-manylinux_x86_64-cpu", "cp314-android_arm64_v8a-cpu"} < set(jobs)
    assert "has no Python pypy3.11" in skipped["pp311-ios_arm64_iphoneos-cpu"]


def test_abi3_is_shared_only_where_one_wheel_installs_on_both(tmp_path):
    jobs, _ = matrix(tmp_path, f'{EXAMPLE}kind = "abi3"')

    assert {name for name, job in jobs.items() if job["served_by"]} == {
        f"cp314-{platform}-cpu"
        for platform in ("manylinux_x86_64", "ios_arm64_iphoneos", "android_arm64_v8a")
    }


def test_a_python_newer_than_cibuildwheel_has_a_reason(tmp_path):
    _, skipped = matrix(tmp_path, EXAMPLE.replace('"3.14"', '"3.25", "pypy3.25"'))

    for name, newest in (("cp325", r"3\.\d+"), ("pp325", r"pypy3\.\d+")):
        reason = skipped[f"{name}-manylinux_x86_64-cpu"]
        assert re.search(rf"pins cibuildwheel [\d.]+, whose newest is {newest}; upgrade", reason)
