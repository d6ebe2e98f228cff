"""Wheels for glibc 2.28, from cibuildwheel and from `host`, installed and called on that glibc."""

import platform
import re

import pytest

from tests.support.cli import nightwheel_json
from tests.support.manual import page
from tests.support.old_glibc import HOME, old_glibc
from tests.support.projects import c_project, write_files
from tests.support.tools import need

MANUAL = page("builders", "`host`")
#: glibc 2.28 brought `statx`. Later ones give `stat` and `pthread_create` newer versions.
FACTS = """\
    #include <fcntl.h>
    #include <filesystem>
    #include <gnu/libc-version.h>
    #include <pthread.h>
    #include <sys/stat.h>
    extern "C" void *PyInit_facts() { return nullptr; }
    static void *nothing(void *) { return nullptr; }
    extern "C" const char *facts() {
        struct statx found;
        pthread_t thread;
        pthread_create(&thread, nullptr, nothing, nullptr);
        pthread_join(thread, nullptr);
        bool works = !statx(AT_FDCWD, "/", 0, STATX_MODE, &found) && std::filesystem::exists("/");
        return works ? gnu_get_libc_version() : "broken";
    }
"""
SETUP = """\
    from setuptools import Extension, setup
    modules = [Extension("demo._native", ["native.c"]), Extension("demo.facts", ["facts.cpp"])]
    setup(packages=["demo"], ext_modules=modules)
"""
CALL = """import ctypes, demo, importlib.util
facts = ctypes.CDLL(importlib.util.find_spec("demo.facts").origin).facts
facts.restype = ctypes.c_char_p
print(demo.answer(), facts().decode())"""


def night(folder, site, recipe="", code=0):
    """The one job of a night, whose store is `folder / "store"`."""
    c_project(folder / "demo", files={"facts.cpp": FACTS, "setup.py": SETUP, "tests/call.py": CALL})
    recipe = f'source.path = "../demo"\nmatrix.python = "3.11"\n{recipe}'
    recipe = f'test.skip-import = "demo.facts"\n{recipe}'  # it is only called through ctypes
    write_files(folder, {"recipes/nightwheel.toml": site, "recipes/demo.toml": recipe})
    report = nightwheel_json("run", "--store", "store", cwd=folder, code=code)
    [job] = report["jobs"]
    return job


def on_old_glibc(store):
    """Install the nightly with pip and call it. Returns its file's name and what it prints."""
    old, python = old_glibc(), "/opt/python/cp311-cp311/bin/python"
    install = f"{python} -m pip install --quiet --pre -i file:///store/whl/nightly/cpu/ demo"
    arguments = [*old.pool["container-args"], f"--volume={store}:/store:ro", old.image]
    printed = old.call(
        "run", "--rm", *arguments, "sh", "-c", f'{install} && {python} -c "$0"', CALL
    )
    [wheel] = store.glob("files/*/*.whl")
    return wheel.name, printed.strip()


def test_cibuildwheel_gives_a_true_manylinux_2_28_wheel(tmp_path):
    recipe = f"""
        verify.glibc = "2.28"
        test.command = 'test "$(python {{source}}/tests/call.py)" = "42 2.28"'
        [build]
        builder = "cibuildwheel"
        image = "{old_glibc().image}"
        env.LDFLAGS = "-static-libstdc++"
    """

    job = night(tmp_path, old_glibc().site_file(), recipe)

    name, printed = on_old_glibc(tmp_path / "store")
    assert (job["state"], printed) == ("published", "42 2.28")
    assert name.endswith("-cp311-cp311-manylinux_2_28_x86_64.whl")


def test_the_manuals_compilers_give_the_same_without_a_container(tmp_path):
    old_glibc()
    for name, packages in re.findall(r"create -p /opt/portable/(\S+) -c conda-forge (.+)", MANUAL):
        assert (HOME / name / "installed").read_text().strip() == packages
    [site] = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)

    job = night(tmp_path, site.replace("/opt/portable", str(HOME)))

    name, printed = on_old_glibc(tmp_path / "store")
    assert job["findings"] == []
    assert (job["state"], printed) == ("published", "42 2.28")
    assert name.endswith("-cp311-cp311-manylinux_2_28_x86_64.whl")


def test_this_machines_compiler_does_not(tmp_path):
    need("g++")
    libc, version = platform.libc_ver()
    if libc != "glibc" or int(version.split(".")[1]) < 34:
        pytest.skip("it takes glibc 2.34 to give `pthread_create` a newer version")

    job = night(tmp_path, 'defaults.verify.glibc = "2.28"', code=1)

    assert job["state"] == "rejected"
    assert "found 2.34 (manylinux_2_34_x86_64), expected at most 2.28" in job["reason"]
