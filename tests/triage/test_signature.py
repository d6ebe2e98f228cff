import pytest

from orchestrator.triage.diagnose import essence
from tests.support.build_logs import diagnosed


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("cannot read {}table.json", "/tmp/pip-build-env-k3j2h1g0/src/", "C:\\Users\\A B\\src\\"),
        ("cannot read '{}table.json'", "build/lib.linux-x86_64-cpython-39/", "../../"),
        ("cannot read {}", "/tmp/tmpk3j2_1g0", "/var/folders/T/tmpzzzzzzzz"),
        ("cannot read {}", "/tmp/ccZcmOk1.o", "/tmp/ccQdEolO.o"),
        ("cannot read {}", "/cache/.tmpAb3dE9", "/cache/.tmpZZZ111"),
        ("cannot load demo.{}", "cpython-39-x86_64-linux-gnu.so", "cp313t-win_amd64.pyd"),
        ("cannot load demo.{}", "cpython-314t-darwin.so", "cpython-312-aarch64-linux-musl.so"),
        (
            "bad wheel demo-{}.whl",
            "2.1.0.dev20261224+cu130-cp39-cp39-manylinux_2_28_x86_64",
            "2.1.0.dev20261225-cp314-cp314t-macosx_11_0_arm64",
        ),
        ("bad wheel demo-1.0+{}", "rocm5.2-cp39-cp39-win32", "cpu-cp313-cp313-win_arm64"),
        ("needs more than {}", "Python 3.9.18", "python3.15"),
        ("object at {} is stale", "0x7f3a2c001230", "0x000001F4A2B3"),
        ("no answer from {}", "10.0.0.7:8080", "192.168.1.20:443"),
        ("gave up at {}", "2026-12-24T03:00:01Z after 3.2s", "2026-12-25 04:10:59 after 150ms"),
        ("commit {} is dirty", "3f2a9c1", "0123456789abcdef0123456789abcdef01234567"),
        (
            "job {} lost",
            "123e4567-e89b-12d3-a456-426614174000",
            "deadbeef-aaaa-bbbb-cccc-abcdefabcdef",
        ),
    ],
)
def test_where_and_when_do_not_count(template, one, other):
    assert essence(template.format(one)) == essence(template.format(other))
    assert essence(template.format(one)).startswith(template.split()[0])


@pytest.mark.parametrize(
    ("template", "one", "other"),
    [
        ("a.c:1:1: error: '{}' undeclared", "temperature", "template_count"),
        ("a.c:1:1: error: '{}' undeclared", "float16", "float32"),
        ("a.c:1:1: error: '{}' undeclared", "tmp_rows", "tmp_columns"),
        ("a.c:1:1: error: expected '{}'", ";", "}"),
        ("a.c:1:1: error: expected '{}'", ")", "]"),
        ("src/{}.c:1:1: error: expected ';'", "reader", "writer"),
        ("a.c:1:1: fatal error: {}/version.h: No such file or directory", "zebra", "okapi"),
        ("nvcc fatal   : Unsupported gpu architecture '{}'", "compute_35", "compute_130"),
        ("ERROR: No matching distribution found for {}", "py3nvml", "py3dns"),
        ("FAILED tests/test_a.py::{} - assert 0", "test_v1", "test_v2"),
        ("FAILED tests/test_a.py::{} - assert 0", "test_read[a/b]", "test_write[a/b]"),
        ("RuntimeError: {}", "the table is stale", "the table is missing"),
        ("{}\nerror: command failed", "the table is stale", "the table is missing"),
    ],
)
def test_two_causes_have_two_signatures(template, one, other):
    assert diagnosed(template.format(one)).signature != diagnosed(template.format(other)).signature


def test_a_cause_keeps_its_signature_when_lines_move_and_tests_change_order():
    moved = ("/a/src/x.c:10:2: error: expected ';'", "C:/b/src/x.c:99:7: error: expected ';'")
    failed = ["FAILED /a/t.py::test_a - x\n", "FAILED ../t.py::test_b - y\n"]
    for one, other in (moved, ("".join(failed), "".join(reversed(failed)))):
        assert diagnosed(one).signature == diagnosed(other).signature
