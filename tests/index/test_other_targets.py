"""Where the catalog takes wheels for PyPy, GraalPy, Pyodide, iOS and Android to install."""

import pytest
from packaging.tags import parse_tag

from orchestrator.index import tags
from orchestrator.index.imports import exact_pins

PYPY = "pp311-pypy311_pp73-win_amd64"


@pytest.mark.parametrize(
    ("tag", "serves", "not_this"),
    [
        (PYPY, "pp311-win_amd64", "cp311-win_amd64"),
        ("graalpy312-graalpy250_312_native-win_amd64", "gp312-win_amd64", "gp313-win_amd64"),
        ("cp39-abi3-win_amd64", "cp311-win_amd64", "pp311-win_amd64"),
        ("py310-none-any", "pp311-ios_arm64_iphoneos", "pp39-win_amd64"),
        ("cp312-abi3-pyodide_2025_0_wasm32", "cp313-pyodide_wasm32", "cp314-pyodide_wasm32"),
        ("py3-none-pyemscripten_2026_0_wasm32", "cp314-pyodide_wasm32", "cp313-pyodide_wasm32"),
        ("cp313-abi3-android_21_x86_64", "cp314-android_x86_64", "cp314-manylinux_x86_64"),
        (
            "cp313-cp313-ios_13_0_arm64_iphoneos",
            "cp313-ios_arm64_iphoneos",
            "cp313-ios_arm64_iphonesimulator",
        ),
    ],
)
def test_a_wheel_serves_its_targets(tag, serves, not_this):
    places = {"-".join(place) for place in tags.places(parse_tag(tag))}
    assert serves in places
    assert not_this not in places


def test_wheels_for_two_releases_of_pypy_are_no_rivals():
    assert not tags.overlap(parse_tag(PYPY), parse_tag(PYPY.replace("pp73", "pp80")))
    assert tags.overlap(parse_tag(PYPY), parse_tag("py3-none-any"))


def test_an_imported_wheels_pins_go_by_its_own_implementation():
    metadata = (
        b'Requires-Dist: ours==1; implementation_name == "pypy" and python_version == "3.11"\n'
        b'Requires-Dist: cffi==1; platform_python_implementation == "CPython"\n'
    )
    name = tags.parse(f"demo-1.0-{PYPY}.whl")
    assert {project for project, _, _ in exact_pins(name, metadata)} == {"ours"}
