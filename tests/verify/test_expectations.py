"""The rules that judge a wheel against its job, and what a recipe may do to findings."""

import random

import pytest

from tests.support.binaries import elf

LINUX = "cp312-cp312-manylinux_2_28_x86_64"


@pytest.mark.parametrize(
    ("tag", "target"),
    [
        ("cp314-cp314t-manylinux_2_28_x86_64", "cp314t-manylinux_x86_64"),
        ("cp39-abi3-manylinux2014_aarch64", "cp314-manylinux_aarch64"),
        ("cp312-cp312-macosx_10_9_universal2", "cp312-macosx_arm64"),
        ("cp312-cp312-macosx_10_9_universal2", "cp312-macosx_universal2"),
        ("cp312-none-win32", "cp312-win32"),
        ("py3-none-any", "cp314t-musllinux_aarch64-cu130"),
    ],
)
def test_a_wheel_that_installs_on_the_target_fits(judge, tag, target):
    assert judge(tag, expect={"target": target}).clean


@pytest.mark.parametrize(
    ("tag", "target"),
    [
        ("cp314-cp314t-manylinux_2_28_x86_64", "cp314-manylinux_x86_64"),
        ("cp314-cp314-manylinux_2_28_x86_64", "cp314t-manylinux_x86_64"),
        ("cp39-abi3-win_amd64", "cp314t-win_amd64"),
        ("cp311-abi3-win_amd64", "cp310-win_amd64"),
        (LINUX, "cp312-manylinux_aarch64"),
        (LINUX, "cp312-musllinux_x86_64"),
        ("cp312-cp312-macosx_11_0_arm64", "cp312-macosx_universal2"),
        ("py2-none-any", "cp312-win32"),
    ],
)
def test_a_sound_wheel_for_another_target_is_rejected(judge, tag, target):
    assert judge(tag).clean
    assert judge(tag, expect={"target": target}).errors == {"target"}


def test_every_covered_target_must_install_it(judge):
    expect = {"target": "cp310-win_amd64", "covers": ["cp312-win_amd64", "cp39-win_amd64"]}
    (finding,) = judge("cp310-abi3-win_amd64", expect=expect).report.findings
    assert "cp39-win_amd64" in finding.message


@pytest.mark.parametrize(
    ("version", "fits"), [("1.0+xpu", True), ("1.0", True), ("1.0+cpu", False), ("1.1+xpu", False)]
)
def test_version_and_variant_must_be_those_asked_for(judge, version, fits):
    verdict = judge(version=version, expect={"target": "cp312-win32-xpu", "version": "1.0+xpu"})
    assert verdict.errors == (set() if fits else {"target"})


def test_the_label_is_checked_without_a_version_and_the_project_by_its_normal_name(judge):
    assert judge(version="1.0+cu130", expect={"target": "cp312-win32-cpu"}).errors == {"target"}
    assert judge(name="a_b", expect={"project": "A.B"}).clean
    assert judge(name="a_b", expect={"project": "ab"}).errors == {"target"}


@pytest.mark.parametrize("kind", ["native", "abi3", "pure"])
@pytest.mark.parametrize(
    ("tag", "kinds"),
    [
        (LINUX, "native"),
        ("cp39-abi3-win32", "abi3"),
        ("py3-none-any", "pure"),
        ("py3-none-win32", "native abi3"),
    ],
)
def test_a_wheel_of_another_kind_is_rejected_naming_the_key(judge, tag, kinds, kind):
    verdict = judge(tag, expect={"kind": kind})
    assert verdict.errors == (set() if kind in kinds else {"target"})
    assert verdict.clean or "build.kind" in verdict.text


def test_a_platform_tag_without_compiled_code_is_not_native(judge):
    assert judge(LINUX, {"a.py": ""}, {"kind": "native"}).errors == {"target"}


@pytest.mark.parametrize(
    ("platform", "settings", "fits"),
    [
        ("manylinux_2_28_x86_64", {"glibc": "2.17"}, False),
        ("manylinux_2_28_x86_64", {"glibc": "2.28"}, True),
        ("manylinux_2_28_x86_64.manylinux2014_x86_64", {"glibc": "2.17"}, True),
        ("musllinux_1_2_x86_64", {"glibc": "1.0"}, True),
        ("macosx_14_0_arm64", {"macos": "11"}, False),
        ("macosx_11_0_arm64", {"macos": "10.9"}, True),
        ("macosx_11_0_universal2", {"macos": "10.13"}, False),
    ],
)
def test_the_floor_may_not_rise(judge, platform, settings, fits):
    verdict = judge(f"cp312-cp312-{platform}", expect={"settings": settings})
    assert verdict.errors == (set() if fits else {"target"})


def test_required_contents_must_be_there(judge):
    files = {"demo/a.h": "", "demo-1.0.data/platlib/demo/py.typed": ""}
    globs = ["demo/**/*.h", "demo/py.typed", "demo/", "demo/*.pyi"]
    verdict = judge(files=files, expect={"settings": {"contents": globs}})
    assert (verdict.errors, verdict.paths) == ({"contents"}, ["demo/*.pyi"])


def test_size_has_a_cap_and_a_large_change_is_a_warning(judge):
    files = {"noise": random.Random(0).randbytes(100_000)}
    assert judge(files=files, expect={"settings": {"max_size": "100kB"}}).errors == {"size"}
    assert judge(files=files, expect={"settings": {"max_size": "1MB"}, "last_size": 95_000}).clean
    for last_size in (50_000, 200_000):
        assert judge(files=files, expect={"last_size": last_size}).warnings == {"size"}


def test_a_waiver_covers_its_rule_and_path_and_records_its_reason(judge):
    files = {"demo/old/a.so": elf(stack="rwx"), "demo/b.so": elf(stack="rwx")}
    waive = [
        {"rule": "exec-stack", "path": "demo/old/*", "reason": "vendor's"},
        {"rule": "arch", "reason": "other"},
    ]
    findings = judge(LINUX, files, {"settings": {"waive": waive}}).report.findings
    assert [(each.path, each.severity, each.waived) for each in findings] == [
        ("demo/b.so", "error", None),
        ("demo/old/a.so", "warning", "vendor's"),
    ]


def test_a_promoted_warning_rejects_unless_it_is_waived(judge):
    files, promoted = {"a.so": elf(runpath="/build")}, {"errors": ["rpath"]}
    assert judge(LINUX, files, {"settings": promoted}).errors == {"rpath"}
    waived = promoted | {"waive": [{"rule": "rpath", "reason": "known"}]}
    assert judge(LINUX, files, {"settings": waived}).report.ok
