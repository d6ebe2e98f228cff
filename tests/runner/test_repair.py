"""What the `host` builder's repair leaves in a wheel and in the log."""

import sys
import zipfile
from pathlib import Path

import pytest

from orchestrator.runner.repair import leaving_out
from orchestrator.system.interpreters import find_interpreters
from orchestrator.verify.archive import Archive
from orchestrator.verify.members import scan
from tests.support.attempts import PYTHON
from tests.support.projects import quick_project

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="auditwheel is for Linux")


def relinked(source, *options, name='"/_native" + suffix'):
    script = f"""
        subprocess.run(["cc", "-shared", "native.o", "-o", "native.so", *{options!r}], check=True)
        del files[NAME + "/_native" + suffix]
        files[NAME + {name}] = Path("native.so").read_bytes()
        tag = tag.replace("manylinux_2_17", "linux")
    """
    return quick_project(source, script=script)


@on_linux
@pytest.mark.parametrize(
    ("others", "tags"), [((), "enable"), (("$ORIGIN/lib",), "enable"), (("$ORIGIN",), "disable")]
)
def test_the_interpreters_folder_leaves_the_search_path(runner, source, others, tags):
    folder = str(Path(find_interpreters()[PYTHON]).resolve().parents[1] / "lib")
    options = [f"-Wl,-rpath,{path}" for path in (folder, *others)]
    ran = runner.run(relinked(source, *options, f"-Wl,--{tags}-new-dtags"))
    assert (ran.staged.findings, ran.staged.tested) == ((), "run")
    with ran.file.open("rb") as file:
        (module,) = (member for member in scan(Archive(file), {}, {}) if member.binaries)
    assert module.binaries[0].rpaths == others
    assert not others or module.binaries[0].passes_rpaths_on == (tags == "disable")
    with zipfile.ZipFile(ran.file) as wheel:
        assert folder.encode() not in wheel.read(module.name)


@on_linux
def test_a_module_that_shows_no_c_library_leaves_no_traceback(runner, source):
    ran = runner.run(relinked(source, "-nostdlib", name='"/_native.abi3.so"'))
    assert "manylinux" in ran.staged.wheel.filename
    assert "Traceback" not in ran.log


@on_linux
def test_a_rejection_is_one_line_for_each_cause(runner, source):
    script = """
        subprocess.run(["cc", "-shared", "native.o", "-o", "x.so", "-Wl,-z,execstack"], check=True)
        files.update({"demo/%s.so" % n: Path("x.so").read_bytes() for n in "abc"})
    """
    ran = runner.run(quick_project(source, script=script), 'build.repair = ""')
    assert (ran.outcome.state, len(ran.outcome.findings)) == ("rejected", 3)
    assert ran.outcome.reason.startswith("[exec-stack] 3 times: demo/a.so asks for")
    assert ran.outcome.reason.endswith("Setting: verify.waive")
    assert ran.log.count("error: [exec-stack]") == 1


def test_delocate_may_miss_libraries_only_when_some_are_left_out():
    assert "--ignore-missing-dependencies" in leaving_out("delocate-wheel {wheel}", ["libk.dylib"])
    assert leaving_out("delocate-wheel {wheel}", []) == "delocate-wheel {wheel}"
