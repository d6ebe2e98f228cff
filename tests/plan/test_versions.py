from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from orchestrator.model.run_id import RunId
from orchestrator.model.target import Target
from orchestrator.plan.versions import for_job, nightly

NIGHT = RunId(date(2026, 12, 25))


@pytest.mark.parametrize(
    ("declared", "base"),
    [
        ("2.15.0a0", "2.15.0"),
        ("2.15.0a0+git1234567", "2.15.0"),
        ("2.15.0.dev0", "2.15.0"),
        ("3.0.4", "3.0.5"),
        ("3.1", "3.1.1"),
        ("1.2.3.4", "1.2.3.5"),
        ("3.1.0rc1", "3.1.0rc2"),
        ("3.1.0rc0", "3.1.0rc1"),
        ("3.1.0rc2.dev4+g1234567", "3.1.0rc2"),
        ("1.0.post1", "1.0.1"),
        ("1.0.post2.dev3", "1.0.post2"),
        ("2!1.0.0", "2!1.0.1"),
    ],
)
def test_the_base_is_the_release_to_come(declared, base):
    assert nightly(Version(declared), NIGHT) == f"{base}.dev20261225"


@given(st.from_regex(r"[0-3](\.[0-3]){0,3}((a[1-3])|(b|rc)[0-3])?(\.post[0-3])?", fullmatch=True))
def test_a_nightly_sorts_above_what_is_released(released):
    assert Version(nightly(Version(released), NIGHT)) > Version(released)


@pytest.mark.parametrize(
    ("target", "accelerated", "version"),
    [
        ("cp312-manylinux_x86_64-rocm5.2", True, "1.dev1+rocm5.2"),
        ("cp312-win_amd64-cpu", True, "1.dev1+cpu"),
        ("cp312-macosx_arm64-cpu", True, "1.dev1"),
        ("cp312-win_amd64-cpu", False, "1.dev1"),
    ],
)
def test_the_variant_is_the_local_part_except_on_macos(target, accelerated, version):
    assert for_job("1.dev1", Target.parse(target), accelerated) == version
