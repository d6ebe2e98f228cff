"""A wheel with nothing to bundle gets auditwheel's tags without auditwheel."""

import os
import platform
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from orchestrator.model.target import Platform
from orchestrator.runner.builders.retag import retagged, tags_as_it_is
from orchestrator.runner.scripts.front import without_idle_search_path
from orchestrator.verify.expectations import Expectations
from orchestrator.verify.wheel import read_wheel, verify_wheel
from tests.support.projects import quick_project
from tests.support.wheels import make_wheel

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is for manylinux")
ARCH = Platform.host().arch
TAG = f"py3-none-linux_{ARCH}"


def library(folder, name, *calls, options=(), defines="entry"):
    """The bytes of a library that calls these functions."""
    declared = "".join(f"void {each}(void);" for each in calls)
    body = "".join(f"{each}();" for each in calls)
    (folder / "source.c").write_text(f"{declared} void {defines}(void) {{ {body} }}")
    words = ["cc", "-w", "-fno-builtin", "-shared", "-fPIC", "source.c", "-o", name, "-L."]
    subprocess.run([*words, *options], cwd=folder, check=True)
    return (folder / name).read_bytes()


def ours(wheel, leave_out=()):
    return tags_as_it_is(read_wheel(wheel, Expectations()), Platform.host(), leave_out)


def tags_in(wheel):
    with zipfile.ZipFile(wheel) as archive:
        about = archive.read(next(n for n in archive.namelist() if n.endswith("/WHEEL")))
    return sorted(line for line in about.splitlines() if line.startswith(b"Tag:"))


def test_the_tags_are_auditwheels(tmp_path):
    def module(*calls, options=()):
        return {"demo/m.so": library(tmp_path, "m.so", *calls, options=options)}

    def with_helper(*calls):
        return {"demo/lib/libown.so": library(tmp_path, "libown.so", *calls, defines="own")}

    library(tmp_path, "libgiven.so", defines="given")
    contents = [
        module(options=["-nostdlib"]),
        *map(module, ("puts", "pipe2", "memcpy", "getrandom", "statx", "gettid", "dlopen")),
        module("exp", options=["-lm"]),
        module("__cxa_throw_bad_array_new_length", options=["-l:libstdc++.so.6"]),
        module("_ZSt28__throw_bad_array_new_lengthv", options=["-l:libstdc++.so.6"]),
        module("XML_Parse", options=["-l:libexpat.so.1"]),
        module("deflateBound", options=["-l:libz.so.1"]),
        module("given", options=["-lgiven"]),
        with_helper("statx") | module("own", options=["-lown", "-Wl,-rpath,$ORIGIN/lib"]),
    ]
    wheels = [make_wheel(tmp_path, f"p{n}", tag=TAG, files=f) for n, f in enumerate(contents)]
    wheels.append(make_wheel(tmp_path, tag=f"py3-none-manylinux_2_34_{ARCH}", files=module("puts")))
    (here := tmp_path / "ours").mkdir()
    for wheel in wheels:
        retagged(read_wheel(wheel, Expectations()), ours(wheel, ["libgiven.*"]), here)

    env = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"}
    command = [sys.executable, "-m", "auditwheel", "repair", "--exclude=libgiven.*", *wheels]
    subprocess.run(command, cwd=tmp_path, env=env, check=True)

    theirs = {wheel.name: tags_in(wheel) for wheel in (tmp_path / "wheelhouse").iterdir()}
    assert {wheel.name: tags_in(wheel) for wheel in here.iterdir()} == theirs
    assert len({name.rpartition("-")[2] for name in theirs}) >= 6
    assert not [f for w in here.iterdir() for f in verify_wheel(w).findings if f.rule == "record"]


def test_every_other_wheel_is_left_to_auditwheel(tmp_path):
    def module(*calls, options=(), member="demo/m.so"):
        return {member: library(tmp_path, "m.so", *calls, options=options)}

    helper = {"demo/libown.so": library(tmp_path, "libown.so", defines="own")}
    outside_first = ["-lown", f"-Wl,-rpath,{tmp_path}:$ORIGIN"]
    cases = {
        "a library to bundle": {"files": module("own", options=["-lown"])},
        "no way to its own library": {"files": helper | module("own", options=["-lown"])},
        "another way first": {"files": helper | module("own", options=outside_first)},
        "a forbidden symbol": {"files": module("uncompress2", options=["-l:libz.so.1"])},
        "PyFPE": {"files": module("PyFPE_jbuf")},
        "purelib": {"files": module("puts", member="demo-1.0.data/purelib/m.so")},
        "a wrong RECORD": {"files": module("puts"), "unrecorded": [("demo/more.py", b"")]},
    }
    if ARCH == "x86_64":
        cases["a newer processor"] = {"files": module("puts", options=["-Wl,-z,x86-64-v3"])}

    assert ours(make_wheel(tmp_path, tag=TAG, files=module("puts")))
    assert not [why for why, how in cases.items() if ours(make_wheel(tmp_path, tag=TAG, **how))]


def test_a_job_with_nothing_to_bundle_does_not_start_auditwheel(runner, source):
    ran = runner.run(quick_project(source, script='tag = tag.replace("manylinux_2_17", "linux")'))

    assert "-manylinux" in ran.staged.wheel.filename
    assert "auditwheel" not in ran.log


def test_a_tag_that_is_asked_of_auditwheel_is_given(runner, source):
    project = quick_project(source, script='tag = tag.replace("manylinux_2_17", "linux")')
    ran = runner.run(project, f'[build]\nenv.AUDITWHEEL_PLAT = "manylinux_2_28_{ARCH}"')

    assert f"manylinux_2_28_{ARCH}" in ran.staged.wheel.filename


def test_only_a_search_path_that_nothing_uses_is_left_out_of_a_link(tmp_path):
    (tmp_path / "libpython3.12.so.1.0").touch()
    link = ["-shared", f"-Wl,-rpath,{tmp_path}", "-Wl,-rpath,/no/such/folder", "m.o"]
    assert without_idle_search_path(link) == ["-shared", "-Wl,-rpath,/no/such/folder", "m.o"]
    assert link[1] in without_idle_search_path([*link, "-lpython3.12"])
    (tmp_path / "libhdf5.so").touch()
    assert without_idle_search_path(link) == link
