import hashlib
import io
import struct
import zipfile

import pytest

from orchestrator.verify import limits
from tests.support.wheels import make_wheel, write_zip

CENTRAL = b"PK\x01\x02"


def patched(path, anchor, offset, layout, value):
    data = bytearray(path.read_bytes())
    struct.pack_into(layout, data, data.index(anchor) + offset, value)
    path.write_bytes(data)
    return path


def repacked(path, sink, *, force_zip64=False, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(sink, "w", compression) as new:
        new.comment = b"a comment"
        for name in old.namelist():
            with new.open(name, "w", force_zip64=force_zip64) as member:
                member.write(old.read(name))
    path.write_bytes(sink.getvalue())
    return path


class Pipe(io.BytesIO):
    def seek(self, *_):
        raise OSError


def test_a_sound_wheel_has_no_findings_and_its_hash_and_metadata_are_reported(tmp_path, judge_file):
    path = make_wheel(tmp_path, files={'demo/é ,".py': "", "demo/large": bytes(3 << 20)})
    report = judge_file(path).report
    assert report.findings == ()
    assert (report.file, report.size) == (path.name, path.stat().st_size)
    assert report.sha256 == hashlib.sha256(path.read_bytes()).hexdigest()
    assert b"Name: demo" in report.metadata


@pytest.mark.parametrize("sink", [io.BytesIO, Pipe])
@pytest.mark.parametrize("zip64", [False, True])
@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_descriptors_zip64_and_comments_are_sound(tmp_path, judge_file, sink, zip64, compression):
    path = make_wheel(tmp_path, files={"demo/empty": "", "demo/full": "text"})
    assert judge_file(repacked(path, sink(), force_zip64=zip64, compression=compression)).clean


@pytest.mark.parametrize("content", [b"", b"<html>404</html>", b"PK\x03\x04" + bytes(100)])
def test_what_is_not_a_zip_is_a_finding_that_no_waiver_lifts(tmp_path, judge_file, content):
    path = tmp_path / "demo-1.0-py3-none-any.whl"
    path.write_bytes(content)
    waived = {"waive": [{"rule": "archive", "reason": "no"}]}
    assert judge_file(path, settings=waived).errors == {"archive"}


@pytest.mark.parametrize(
    "change", [lambda d: d[:-9], lambda d: d + b"x", lambda d: b"#!sh\n" + d, lambda d: d + d]
)
def test_a_cut_or_padded_archive_is_rejected(tmp_path, judge_file, change):
    path = make_wheel(tmp_path)
    path.write_bytes(change(path.read_bytes()))
    assert judge_file(path).errors == {"archive"}


@pytest.mark.parametrize(
    ("offset", "layout", "value", "field"),
    [
        (8, "<H", 0, "compression"),
        (14, "<I", 1, "CRC"),
        (18, "<I", 1, "compressed size"),
        (22, "<I", 1, "size"),
        (30, "<B", 65, "name"),
    ],
)
def test_local_and_central_headers_must_agree(tmp_path, judge_file, offset, layout, value, field):
    verdict = judge_file(patched(make_wheel(tmp_path), b"PK\x03\x04", offset, layout, value))
    assert (verdict.errors, verdict.paths) == ({"archive"}, ["demo/__init__.py"])
    assert f"about its {field}:" in verdict.text


@pytest.mark.parametrize(
    ("offset", "layout", "value", "problem"),
    [
        (14, "<I", 1, "bad CRC"),
        (22, "<I", 3, "larger than its header"),
        (22, "<I", 300, "smaller than its header"),
        (6, "<H", 1, "encryption"),
        (8, "<H", 14, "compression method 14"),
    ],
)
def test_content_must_match_headers_that_agree(
    tmp_path, judge_file, offset, layout, value, problem
):
    path = patched(make_wheel(tmp_path), b"PK\x03\x04", offset, layout, value)
    verdict = judge_file(patched(path, CENTRAL, offset + 2, layout, value))
    assert "archive" in verdict.errors
    assert problem in verdict.text


def test_a_size_that_points_to_an_absent_zip64_field_is_rejected(tmp_path, judge_file):
    verdict = judge_file(patched(make_wheel(tmp_path), CENTRAL, 24, "<I", 0xFFFFFFFF))
    assert "too short a ZIP64 field" in verdict.text


def test_a_wrong_size_in_a_zip64_field_is_rejected(tmp_path, judge_file):
    path = repacked(make_wheel(tmp_path), io.BytesIO(), force_zip64=True)
    # Early releases of Python 3.11 write the field, but do not point the header at it.
    assert not judge_file(patched(path, b"PK\x03\x04", 18, "<q", -1)).errors
    assert judge_file(patched(path, b"\x01\x00\x10\x00", 4, "<Q", 1 << 32)).errors == {"archive"}


def test_a_member_that_the_directory_leaves_out_is_seen(tmp_path, judge_file):
    path = make_wheel(tmp_path, unrecorded=[("hidden.pth", "import os")])
    with zipfile.ZipFile(path, "a") as archive:
        archive.filelist.pop()
        archive.comment = b""
    assert "precedes a gap" in judge_file(path).text


@pytest.mark.parametrize(
    "name",
    [
        "../up",
        "demo/../../up",
        "/etc/x",
        "C:/x",
        "demo\\x.py",
        "demo/a\nb",
        "demo-1.0.data/etc/x",
        "a/" * 101 + "b",
    ],
)
def test_paths_must_stay_plain_and_inside(judge, name):
    verdict = judge(files={name: ""})
    assert "archive" in verdict.errors
    assert all(each.message.isprintable() for each in verdict.report.findings)


def test_dots_within_a_name_do_not_escape(judge):
    assert judge(files={"demo/..hidden": "", "demo/a..b/c..": ""}).clean


def test_a_duplicate_member_is_rejected_even_with_the_same_content(judge):
    assert judge(files={"a.py": ""}, unrecorded=[("a.py", "")]).errors == {"archive"}


@pytest.mark.parametrize(
    "other", ["demo-1.0.data/purelib/a/b", "demo-1.0.data/platlib/a/b", "a/./b", "a/b/c"]
)
def test_two_members_may_not_share_an_install_path(judge, other):
    assert judge(files={"a/b": "", other: ""}).errors == {"archive"}


def test_a_script_may_be_named_like_a_module(judge):
    assert judge(files={"a": "", "demo-1.0.data/scripts/a": ""}).clean


def test_names_that_differ_in_case_collide_where_case_is_ignored(judge):
    files = {"a.py": "", "A.py": ""}
    assert judge("py3-none-win_amd64", files).errors == {"archive"}
    assert judge("py3-none-any", files).warnings == {"archive"}
    assert judge("py3-none-manylinux_2_17_x86_64", files).clean


def test_a_declared_size_past_the_limit_is_refused_unread(tmp_path, judge_file):
    path = write_zip(tmp_path / "demo-1.0-py3-none-any.whl", [(f"{n}", "") for n in range(20)])
    with zipfile.ZipFile(path, "a") as archive:
        for entry in archive.filelist:
            entry.file_size = 1 << 32
        archive.comment = b""
    assert "too large when inflated" in judge_file(path).text


@pytest.mark.parametrize(
    ("limit", "value", "problem"),
    [("MEMBERS", 3, "too many"), ("DOCUMENT_BYTES", 999, "too large a demo")],
)
def test_other_limits_refuse_with_one_finding(judge, monkeypatch, limit, value, problem):
    monkeypatch.setattr(limits, limit, value)
    (finding,) = judge(metadata=lambda text: text + "\n" + "x" * 1000).report.findings
    assert (finding.rule, problem in finding.message) == ("archive", True)


def test_a_flood_of_findings_is_counted_rather_than_listed(judge):
    verdict = judge(unrecorded=[(f"{n}.py", "") for n in range(limits.FINDINGS + 50)])
    assert len(verdict.paths) == limits.FINDINGS + 1
    assert verdict.report.findings[-1].found == str(limits.FINDINGS + 50)
