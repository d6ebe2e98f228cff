import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model.placeholders import expand, mistakes, needed

VALUES = {"version": "1+cpu", "archs": "8.0;9.0", needed("My_Core"): "2.dev1", "out": "C:\\a b"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{version} {archs} {archs:,}", "1+cpu 8.0;9.0 8.0,9.0"),
        ("{needs.my-core} {needs.My_Core} {upstream.my_core}", "2.dev1 2.dev1 2.dev1"),
        ("${version} {print $1} {} {a,b} {{other}}", "${version} {print $1} {} {a,b} {{other}}"),
        ("{{version}} {{versions}}", "{version} {versions}"),
    ],
)
def test_placeholders_are_filled_and_other_braces_stay(text, expected):
    assert expand(text, VALUES) == expected


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
@given(st.text("a '\"$`\\;&\n{}*#"), st.sampled_from(["{out}", "'{out}'", '"{out}"']))
def test_a_value_stays_one_word_wherever_it_stands(value, written):
    command = expand(f"# it's a comment\nprintf '[%s]' \"'\" {written}", {"out": value}, "sh")

    assert subprocess.check_output(["sh", "-c", command], text=True) == f"['][{value}]"


def test_values_are_quoted_for_cmd():
    assert expand('x {out} "{out}" {version}', VALUES, "cmd") == 'x "C:\\a b" "C:\\a b" 1+cpu'
    assert expand('rem 5" disk\nx {out}', VALUES, "cmd") == 'rem 5" disk\nx "C:\\a b"'


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{verison}", "did you mean '{version}'"),
        ("{VERSION}", "did you mean '{version}'"),
        ("{dest_dir}", "did you mean '{out}'"),
        ("{needs.cor}", "did you mean 'needs.core'"),
        ("{needs.torch}", "names no need or upstream"),
    ],
)
def test_a_misspelt_placeholder_is_named(text, said):
    (mistake,) = mistakes(f"echo {text}", ["core"])

    assert said in mistake


def test_other_braces_are_no_mistakes():
    assert (
        mistakes("${verison} {{verison}} awk '{print}' f'{x.y} {name}' {needs.core}", ["core"])
        == []
    )
