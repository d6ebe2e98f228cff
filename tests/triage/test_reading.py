import codecs
import gzip
import random
import tracemalloc
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import UsageError
from orchestrator.triage.diagnose import diagnose
from tests.support.build_logs import SAMPLES, diagnosed

ERROR = "demo.c:2:25: error: \u2018widht\u2019 undeclared (first use in this function)"
BLOCK = 1 << 16

PREFIXES = {
    "github": "2026-12-25T03:00:01.1234567Z ",
    "gh-run-view": "build (3.12)\tBuild wheels\t2026-12-25T03:00:01.1234567Z ",
    "gitlab": "2026-12-25T03:00:01.123456Z 01E ",
    "jenkins": "03:00:01  ",
    "jenkins-pipeline": "[2026-12-25T03:00:01.123Z] ",
    "teamcity": "[03:00:01] ",
    "buildkite": "\x1b_bk;t=1798167601000\x07",
    "buildkit": "#12 31.25 ",
    "buildkit-on-github": "2026-12-25T03:00:01.1234567Z #12 31.25 ",
    "compose": "builder-1  | ",
    "journal": "Dec 25 03:00:01 box builder[71]: ",
    "colour": "\x1b[0K\x1b[31;1m",
}
FORMS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "crlf-twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "cr": lambda text: text.replace("\r", "").replace("\n", "\r").encode(),
    "no-break-spaces": lambda text: text.replace(" ", "\xa0").encode(),
    "utf-8-bom": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "after-a-hole": lambda text: bytes(4096) + text.encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip-of-utf-16": lambda text: gzip.compress(text.replace("\n", "\r\n").encode("utf-16")),
}
samples = st.sampled_from(
    [sample for sample in SAMPLES if sample.cause and "\r" not in sample.text]
)


def without_filler(excerpt):
    return excerpt.replace(".", "").strip("…\n")


def gist(diagnosis):
    return replace(diagnosis, excerpt="")


@pytest.mark.parametrize("prefix", PREFIXES.values(), ids=PREFIXES)
def test_a_prefix_on_every_line_changes_nothing(prefix):
    for sample in SAMPLES:
        text = "".join(f"{prefix}{line}\n" for line in sample.text.split("\n"))
        assert gist(diagnosed(text)) == gist(diagnosed(sample.text)), sample.name


@given(samples, st.sampled_from(sorted(FORMS)))
def test_encodings_and_line_endings_change_nothing(sample, form):
    assert diagnosed(FORMS[form](sample.text)) == diagnosed(sample.text)


@given(samples, st.floats(0, 1), st.integers(1, 3))
def test_it_does_not_matter_where_a_block_ends(sample, share, blocks):
    ending = ("\n" + "." * 8000) * 20
    rows, rest = divmod(blocks * BLOCK - int(len(sample.text) * share), 64)
    text = ("." * 63 + "\n") * rows + "." * rest + "\n" + sample.text + ending
    alone = diagnosed("...\n" * 30 + sample.text + ending)
    found = diagnosed(text)
    assert gist(found) == replace(gist(alone), line=alone.line - 30 + rows + 1)
    assert without_filler(found.excerpt) == without_filler(alone.excerpt)


@given(samples, st.lists(st.tuples(st.integers(0, 5000), st.binary(max_size=30)), max_size=8))
def test_a_damaged_log_gets_a_printable_diagnosis(sample, damage):
    data = bytearray(sample.text.encode())
    for place, junk in damage:
        data[place : place + 3] = junk
    diagnosis = diagnosed(b"\n" + bytes(data))
    assert 0 <= diagnosis.line <= data.count(b"\n") + 2
    assert not set(diagnosis.excerpt + diagnosis.cause + diagnosis.hint) & set("\x1b\0\r\x07")


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "cp1252"])
def test_other_encodings_without_a_mark_are_read(encoding):
    diagnosis = diagnosed("café\r\nété.c:1:1: error: expected ';'\r\n".encode(encoding))
    assert (diagnosis.kind, diagnosis.line) == ("compile", 2)


def test_only_line_feeds_count_as_lines():
    diagnosis = diagnosed(f"10%\r50%\r100%\nform\x0cfeed \u2028 \x85\n1%\r{ERROR}\r2%\n")
    assert (diagnosis.line, diagnosis.cause) == (3, ERROR)
    assert diagnosis.excerpt.startswith("100%\n")


def test_an_error_after_binary_junk_is_found():
    junk = b"start\n" + random.Random(1).randbytes(300_000)
    diagnosis = diagnosed(junk + f"\n{ERROR}\n".encode())
    assert (diagnosis.cause, diagnosis.line) == (ERROR, junk.count(b"\n") + 2)


@pytest.mark.parametrize("length", [1990, 2990, BLOCK - 30, 1_000_000])
def test_an_error_inside_a_long_line_is_shown(length):
    diagnosis = diagnosed(f"one\n{'x' * length} {ERROR} {'y' * length}\nthree\n")
    assert (diagnosis.kind, diagnosis.line) == ("compile", 2)
    assert ERROR in diagnosis.cause
    assert ERROR in diagnosis.excerpt
    assert len(diagnosis.excerpt) < 2000


@given(st.integers(0, 80))
def test_an_error_is_found_where_a_long_line_is_cut(offset):
    diagnosis = diagnosed(f"one\n{'x' * (2 * BLOCK - offset)} {ERROR} {'y' * BLOCK}\nthree\n")
    assert (diagnosis.kind, diagnosis.line) == ("compile", 2)


@pytest.mark.parametrize("log", [b"", b"\n", gzip.compress(b"", mtime=0), b"\xff\xfe"])
def test_an_empty_log_is_unknown(log):
    diagnosis = diagnosed(log)
    assert (diagnosis.kind, diagnosis.line, diagnosis.excerpt) == ("unknown", 0, "")


def test_what_is_left_of_a_cut_gzip_file_is_read(capsys):
    packed = gzip.compress(
        f"one\n{ERROR}\n".encode() + random.Random(1).randbytes(50_000).hex().encode()
    )
    assert diagnosed(packed[:20_000]).line == 2
    assert "damaged" in capsys.readouterr().err


def test_a_zip_file_is_refused_by_name():
    with pytest.raises(UsageError, match="packed with zip"):
        diagnosed(b"PK\x03\x04" + bytes(30))


@pytest.mark.parametrize("unit", ["compiling a file of the project\n", "one line without an end "])
def test_memory_does_not_grow_with_the_log(tmp_path, unit):
    text = "start\n" + unit * 600_000 + f"\n{ERROR}\n"
    (tmp_path / "log").write_text(text, encoding="utf-8")
    diagnosed(ERROR)
    tracemalloc.start()
    diagnosis = diagnose(tmp_path / "log")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert diagnosis.line == text.count("\n")
    assert peak < 3_000_000
