"""RECORD, METADATA and WHEEL."""

import hashlib

import pytest

from orchestrator.verify.consistency import compare_metadata
from tests.support.wheels import make_wheel, record_hash

FILES = {"a.py": "x"}
LINE = f"a.py,{record_hash('x')},1\n"


def replacing(old, new):
    def edit(text):
        assert old in text
        return text.replace(old, new)

    return edit


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("", "is not in RECORD"),
        (LINE + LINE.replace("a.py", "b.py"), "not in the wheel"),
        ("/" + LINE, "not in the wheel"),
        (f"a.py,{record_hash('y')},1\n", "a wrong hash"),
        (f"a.py,sha256={hashlib.sha256(b'x').hexdigest()},1\n", "URL-safe base64"),
        (f"a.py,{record_hash('x')}=,1\n", "URL-safe base64"),
        (f"a.py,{record_hash('x', 'md5')},1\n", "weak"),
        ("a.py,,\n", "no hash"),
        (f"a.py,{record_hash('x')},2\n", "wrong size"),
        ("a.py\n", "1 fields on line 1"),
    ],
)
def test_record_must_describe_the_members(judge, line, problem):
    verdict = judge(files=FILES, record=replacing(LINE, line))
    assert verdict.errors == {"record"}
    assert problem in verdict.text


def test_record_must_exist(judge):
    assert judge(record=lambda _: None).errors == {"record"}


@pytest.mark.parametrize(
    "edit",
    [
        replacing("\n", "\r\n"),
        replacing("\n", "\n\n"),
        replacing("demo-1.0.dist-info/", "demo-1.0.dist-info\\"),
        replacing(record_hash("x"), record_hash("x", "sha512")),
        lambda text: text + "folder/,,\n",
    ],
)
def test_record_may_be_written_as_other_tools_write_it(judge, edit):
    assert judge(files=FILES, record=edit).clean


def test_folders_and_signatures_need_no_line(judge):
    extra = ["demo/", "demo-1.0.dist-info/RECORD.jws", "demo-1.0.dist-info/RECORD.p7s"]
    assert judge(unrecorded=[(name, "") for name in extra]).clean


def test_a_vendored_dist_info_is_an_ordinary_folder(judge):
    assert judge(files={"demo/_vendor/six-1.0.dist-info/RECORD": ""}).clean
    assert judge(unrecorded=[("demo/_vendor/six-1.0.dist-info/RECORD", "")]).errors == {"record"}


@pytest.mark.parametrize(
    "edit",
    [
        replacing("Name: demo", "Name: other"),
        replacing("Name: demo\n", ""),
        replacing("Version: 1.0", "Version: 1.1"),
        replacing("Version: 1.0", "Version: 1.0+cpu"),
        replacing("Version: 1.0", "Version: one"),
        replacing("Version: 2.1", "Version: 3.0"),
        lambda text: text + "Version: 1.0\n",
        lambda text: text + "Requires-Dist: pytz (>dev)\n",
        lambda text: text + "Requires-Dist: a; " + "(" * 5000 + "\n",
        lambda text: text + "Requires-Python: 3.9\n",
        lambda text: text.encode() + b"Author: Jos\xe9\n",
        lambda text: None,
    ],
)
def test_metadata_must_be_valid_and_agree_with_the_name(judge, edit):
    assert judge(metadata=edit).errors == {"metadata"}


@pytest.mark.parametrize(
    "edit",
    [
        replacing("Version: 2.1", "Version: 2.0"),
        replacing("Name: demo", "Name: Demo"),
        replacing("\n", "\r\n"),
        lambda text: text + "License-File: LICENSE\nX-Own: 1\n\nName: in the body\n",
    ],
)
def test_metadata_that_installers_read_is_accepted(judge, edit):
    assert judge(metadata=edit).clean


def test_a_mistake_in_a_descriptive_field_is_a_warning(judge):
    verdict = judge(metadata=lambda text: text + "Description-Content-Type: UNKNOWN\n")
    assert (verdict.errors, verdict.warnings) == (set(), {"metadata"})


@pytest.mark.parametrize(
    "name",
    [
        "other-1.0-py3-none-any.whl",
        "demo-2.0-py3-none-any.whl",
        "demo.whl",
        "demo-1.0-py3-none-any (1).zip",
    ],
)
def test_a_renamed_file_is_rejected(tmp_path, judge_file, name):
    assert judge_file(make_wheel(tmp_path).rename(tmp_path / name)).errors == {"metadata"}


@pytest.mark.parametrize("member", ["other-1.0.dist-info/METADATA", "demo-0.9.data/scripts/a"])
def test_folders_of_another_name_or_version_are_rejected(judge, member):
    assert judge(files={member: ""}).errors == {"metadata"}


def test_a_wheel_format_from_the_future_is_rejected(judge):
    assert judge(wheel=replacing("Version: 1.0", "Version: 2.0")).errors == {"metadata"}


@pytest.mark.parametrize(
    ("allowed", "errors"),
    [
        (">=3.10", {"metadata"}),
        ("<3.9", {"metadata"}),
        (">=3.9.2", set()),
        ("!=3.9.0,<3.10", set()),
    ],
)
def test_requires_python_must_hold_the_target_and_the_tag(judge, allowed, errors):
    assert judge(requires_python=allowed, expect={"target": "cp39-win_amd64"}).errors == errors
    assert judge("cp39-cp39-win_amd64", requires_python=allowed).errors == errors


def test_requires_python_may_begin_above_an_abi3_tag(judge):
    assert judge("cp37-abi3-win_amd64", requires_python=">=3.9").clean


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (replacing("Tag: py3-none-any\n", ""), "has no Tag"),
        (replacing("Tag:", "\nTag:"), "below a blank line"),
        (replacing("py3-none-any", "py3-none"), "malformed"),
        (replacing("py3-none-any", "cp36-cp36m-any"), "other tags"),
        (lambda text: text + "Tag: py2-none-any\n", "other tags"),
    ],
)
def test_wheel_must_repeat_the_tags(judge, edit, problem):
    verdict = judge(wheel=edit)
    assert verdict.errors == {"tags"}
    assert problem in verdict.text


def test_a_compressed_tag_line_is_expanded(judge):
    assert judge("py2.py3-none-any", wheel=replacing("py2-none-any\nTag: ", "py2.")).clean


@pytest.mark.parametrize(
    "tag",
    [
        "cp39-cp39-macosx_10_9_arm64",
        "cp39-cp39-macosx_12_3_arm64",
        "cp39-cp39-linux_x86_64",
        "cp39-cp39-manylinux1_aarch64",
        "cp39-cp39-win_x86_64",
        "cp39-cp39-manylinux_x86_64",
        "cp39-cp38-win32",
        "cp39-cp39m-win32",
        "cp312-cp312t-win32",
        "cp314t-cp314t-win32",
        "py3-abi3-win32",
        "cp39-abi3-any",
    ],
)
def test_a_tag_that_no_installer_accepts_is_rejected(judge, tag):
    assert judge(tag, FILES).errors == {"tags"}


@pytest.mark.parametrize(
    "tag",
    [
        "cp27-cp27mu-manylinux1_i686",
        "cp36-cp36m-macosx_10_6_intel",
        "cp312-none-win_arm64",
        "cp315-abi3.abi3t-musllinux_1_2_riscv64",
        "pp310-pypy310_pp73-manylinux_2_50_s390x",
        "cp313-cp313-ios_13_0_arm64_iphoneos",
    ],
)
def test_unusual_tags_that_install_are_accepted(judge, tag):
    assert judge(tag, FILES).clean


def test_a_dead_tag_beside_a_live_one_is_a_warning(judge):
    verdict = judge("py3-none-macosx_10_9_arm64.macosx_11_0_arm64")
    assert (verdict.errors, verdict.warnings) == (set(), {"tags"})


@pytest.mark.parametrize(
    ("header", "field"),
    [
        (b"Requires-Dist: triton\n", "Requires-Dist"),
        (b"Provides-Extra: gpu\n", "Provides-Extra"),
        (b"Requires-Python: >=3.9\n", "Requires-Python"),
    ],
)
def test_differing_metadata_within_a_version_is_a_warning(header, field):
    (finding,) = compare_metadata(header, {"same.whl": header, "other.whl": b""})
    assert (finding.rule, finding.severity) == ("consistency", "warning")
    assert f"differs in {field} from other.whl" in finding.message


def test_order_and_spelling_are_no_difference():
    one = b"Requires-Dist: A_b (>=1,<2)\nRequires-Dist: c;os_name=='nt'\n"
    other = b'Requires-Dist: c ; os_name == "nt"\r\nRequires-Dist: a-b<2,>=1\r\n'
    assert compare_metadata(one, {"other.whl": other}) == []
