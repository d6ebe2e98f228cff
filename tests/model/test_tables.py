"""The tables of interpreters and platform families."""

import pytest

from orchestrator.check.machine import Machine
from orchestrator.index import tags
from orchestrator.index.imports import exact_pins
from orchestrator.model.families import family_named
from orchestrator.model.job import Cell
from orchestrator.model.settings import Settings
from orchestrator.model.tags import accepted_platforms, split_name, split_platform
from orchestrator.model.target import PLATFORMS, Platform, Python, Target
from orchestrator.plan import matrix, versions
from orchestrator.verify.platforms import promises, serving

PYTHON = Python(13)


@pytest.mark.parametrize(
    "ask",
    [
        str,
        lambda platform: family_named(platform.family),
        lambda platform: platform.is_linux,
        lambda platform: Machine(Target(PYTHON, platform), None).environment,
        lambda platform: Machine(Target(PYTHON, platform), None).platforms,
        lambda platform: matrix.impossible(Target(PYTHON, platform)),
        lambda platform: versions.for_job(
            "1.0",
            Cell(
                recipe="a", target=Target(PYTHON, platform), settings=Settings(), accelerated=True
            ),
        ),
    ],
)
def test_an_unknown_family_raises(ask):
    with pytest.raises(ValueError, match="'haiku' is not a platform family"):
        ask(Platform("haiku", "x86_64"))


def test_an_unknown_implementation_raises():
    with pytest.raises(ValueError, match="'jython' is not an implementation"):
        str(Python(13, implementation="jython"))


def test_the_tag_of_an_unknown_family_is_no_other_familys():
    assert split_name("haiku_x86_64") is None
    assert split_platform("haiku_13_0_x86_64") is None
    assert promises("haiku_x86_64") == []


@pytest.mark.parametrize(
    ("platform", "pinned"),
    [
        ("manylinux2014_x86_64", {"linux", "posix"}),
        ("win32", {"x86"}),
        ("any", {"linux", "posix", "x86"}),
        ("android_24_arm64_v8a", {"posix"}),
    ],
)
def test_an_imported_wheels_pins_go_by_its_own_family(platform, pinned):
    metadata = (
        b'Requires-Dist: linux==1; sys_platform == "linux"\n'
        b'Requires-Dist: posix==1; os_name == "posix"\n'
        b'Requires-Dist: x86==1; platform_machine == "x86"\n'
    )
    name = tags.parse(f"demo-1.0-py3-none-{platform}.whl")
    assert {project for project, *_ in exact_pins(name, metadata)} == pinned


@pytest.mark.parametrize("platform", PLATFORMS, ids=str)
def test_every_platform_is_whole(platform):
    row = platform.row
    assert Platform.parse(str(platform)) == platform
    assert split_name(str(platform)) == (row, platform.arch)
    assert row.hosted_runners[platform.arch]
    floor = row.versioning.assumed if row.versioning else (0, 0)
    accepted = accepted_platforms(Target(PYTHON, platform), floor)
    assert serving([promise for tag in accepted for promise in promises(tag)], platform)


def test_pypy_is_a_row():
    target = Target.parse("pp311-manylinux_x86_64")
    assert (str(target), str(target.python)) == ("pp311-manylinux_x86_64-cpu", "pypy3.11")
    assert target.python == Python.parse("pypy3.11") != Python(11)
    assert not target.python.has_stable_abi
    with pytest.raises(ValueError, match="free-threading is not part of pypy"):
        Python.parse("pypy3.13t")
