"""Whatever is done to the input of a parser, the answer is a value or its one error."""

import io
import zipfile
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.errors import RefusedError
from orchestrator.runner.acceptance.stamp import stamp
from orchestrator.verify.binaries import device, elf, macho, pe
from orchestrator.verify.binaries.base import DamagedError, View
from tests.support import binaries
from tests.support.wheels import make_wheel

FATBIN = binaries.fatbin("sm_80", "compute_90")
BUNDLE = binaries.bundle("gfx90a:xnack-", "gfx11-generic")
ELF = {"versions": {"libc.so.6": ["GLIBC_2.17"]}, "runpath": "$ORIGIN", "calls": ["PyList_New"]}
MACHO = binaries.macho(needed=["@rpath/a.dylib"], rpaths=["@loader_path"], imports=["PyList_New"])
SAMPLES = {
    "elf64": (elf, binaries.elf(**ELF, sections={".nv_fatbin": FATBIN}), "manylinux2014_x86_64"),
    "elf32": (elf, binaries.elf("i686", **ELF), "musllinux_1_2_i686"),
    "thin": (macho, MACHO, "macosx_11_0_arm64"),
    "fat": (macho, binaries.fat(MACHO, binaries.macho("x86_64")), "macosx_10_9_universal2"),
    "pe": (pe, binaries.pe(imports={"python3.dll": ["PyList_New"]}, managed=True), "win_amd64"),
    "fatbin": (device, FATBIN * 2, "any"),
    "concatenated": (device, binaries.concatenated("sm_80", "sm_90a", "sm_120"), "any"),
    "bundle": (device, BUNDLE * 2, "any"),
    "zlib": (device, binaries.compressed(BUNDLE, 1, "zlib"), "any"),
    "zstd": (device, binaries.compressed(BUNDLE, 3, "zstd"), "any"),
}
NUMBERS = st.sampled_from(
    [b"\0", b"\xff", b"\0" * 4, b"\xff" * 4, b"\xff" * 8, b"\xff\xff\xff\x7f"]
)
TEXTS = st.sampled_from(
    [b"\n", b"\r", b"\n ", b",", b'"', b":", b"-", b".", b"=", b";", b"\xc3\xa9"]
)
with_files = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@st.composite
def mutated(draw, data, keep=0):
    """Edits fall on or beside bytes that are in use, not on padding."""
    used = [at for at in range(keep, len(data)) if any(data[max(0, at - 4) : at + 1])]
    result = bytearray(data)
    patches = st.binary(min_size=1, max_size=2) | NUMBERS | TEXTS
    for at, patch in draw(
        st.lists(st.tuples(st.sampled_from(used), patches), min_size=1, max_size=4)
    ):
        result[at : at + len(patch)] = patch
    return bytes(result[: draw(st.just(len(result)) | st.sampled_from(used))])


@pytest.mark.parametrize("sample", SAMPLES)
def test_every_single_byte_of_a_binary_may_be_wrong(sample):
    reader, data, _ = SAMPLES[sample]
    assert reader.read(View(io.BytesIO(data), 0, len(data)))
    for at in range(4, len(data)):
        for value in (0, 0xFF) if any(data[max(0, at - 8) : at + 1]) else ():
            changed = data[:at] + bytes([value]) + data[at + 1 :]
            with suppress(DamagedError):
                assert isinstance(reader.read(View(io.BytesIO(changed), 0, len(data))), list)


@pytest.mark.parametrize("sample", SAMPLES)
@with_files
@given(data=st.data())
def test_the_rules_take_whatever_a_damaged_binary_says(judge, sample, data):
    _, content, platform = SAMPLES[sample]
    files = {"demo/a": data.draw(mutated(content, keep=4))}
    assert not judge(f"cp39-abi3-{platform}", files, {"archs": "7.5"}).report.ok


@pytest.mark.parametrize("document", ["record", "metadata", "wheel"])
@with_files
@given(data=st.data())
def test_a_damaged_document_is_judged_and_stamped_without_a_crash(
    tmp_path, judge_file, document, data
):
    edit = {document: lambda text: data.draw(mutated(text.encode()))}
    path = make_wheel(tmp_path, requires=["a[b]>1; extra == 'c'"], requires_python=">=3.9", **edit)
    before = judge_file(path, target="cp312-win32")
    stamped = stamp(path, tmp_path / "out", version="2", pins={"a": "3"}, build_number=1)
    after = judge_file(stamped.path, target="cp312-win32")
    assert after.report.ok or not before.report.ok
    assert ("record" in after.errors) == ("record" in before.errors)


@settings(with_files, max_examples=300)
@given(data=st.data())
def test_an_archive_that_is_accepted_holds_what_it_held(tmp_path, judge_file, data):
    path = make_wheel(tmp_path)
    content = members_of(path)
    path.write_bytes(data.draw(mutated(path.read_bytes())))
    if judge_file(path).report.ok:
        assert members_of(path) == content
    else:
        with suppress(RefusedError):
            stamped = stamp(path, tmp_path / "out", version="2", pins={}, build_number=0)
            assert not judge_file(stamped.path).report.ok


def test_a_name_that_was_wiped_is_found_as_nothing(tmp_path, judge_file):
    path = make_wheel(tmp_path)
    name_size = (data := path.read_bytes()).index(b"demo-1.0.dist-info/METADATA") - 4
    path.write_bytes(data[:name_size] + bytes(2) + data[name_size + 2 :])
    assert [each.found for each in judge_file(path).report.findings] == ["nothing"]


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}
