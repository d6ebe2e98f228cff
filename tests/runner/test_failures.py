import io
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.errors import UnreachableError
from orchestrator.store import layout
from tests.support.cli import wait_until
from tests.support.processes import has_ended
from tests.support.projects import quick_project

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the projects are for Linux")

PURE = '[build]\nkind = "pure"\n'


def daemon_script(pid_file):
    return f"""
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        Path({str(pid_file)!r}).write_text(str(child.pid))
        print("still compiling")
        time.sleep(600)
    """


def test_a_compile_error_is_diagnosed(runner, source):
    ran = runner.run(quick_project(source, files={"native.c": "int f(void) { return nope; }"}))

    assert (ran.outcome.state, ran.outcome.diagnosis.kind) == ("failed", "compile")
    assert ran.outcome.reason.startswith("build failed: native.c:1")
    assert "nope" in ran.log.splitlines()[ran.outcome.diagnosis.line - 1]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('command = "true"', "build.command ended without an error but left no wheel"),
        ('command = "touch {out}/a.whl {out}/b.whl"', "left 2 wheels, not one: a.whl, b.whl"),
        ('repair = "true"', "build.repair ended without an error but left no wheel"),
        ('before = "exit 7"', "before failed: exit code 7"),
        ('[test]\ncommand = "exit 3"', "test failed: exit code 3"),
        ('requires = "iniconfig==0.0.0.1"', "environment failed"),
    ],
)
def test_a_failed_step_says_why(runner, source, settings, said):
    outcome = runner.run(quick_project(source, native=False), PURE + settings).outcome

    assert (outcome.state, outcome.wheel, outcome.diagnosis.transient) == ("failed", None, False)
    assert said in outcome.reason


@pytest.mark.parametrize(
    ("pyproject", "said"),
    [
        ("[build-system", "pyproject.toml cannot be read"),
        ("[build-system]\nrequires = 'x'", "not a list of strings"),
        ("build-system = 1", "build-system"),
        ("[build-system]\nrequires = []\nbuild-backend = 'absent'", "absent"),
    ],
)
def test_a_broken_pyproject_is_named(runner, source, pyproject, said):
    ran = runner.run(quick_project(source, files={"pyproject.toml": pyproject}))

    assert ran.outcome.state == "failed"
    assert said in ran.outcome.reason


@pytest.mark.parametrize(
    ("script", "settings", "said"),
    [
        ("", "", "kind"),
        ("name = 'other'", PURE, "other"),
        ("", PURE + 'command = "echo text > {out}/demo-1-py3-none-any.whl"', "cannot stamp"),
        ("", '[build]\ncommand = "echo text > {out}/demo-1-py3-none-linux.whl"', "not a wheel"),
    ],
)
def test_the_wrong_wheel_is_rejected(runner, source, script, settings, said):
    ran = runner.run(quick_project(source, native=False, script=script), settings)

    assert (ran.outcome.state, ran.outcome.wheel) == ("rejected", None)
    assert said in ran.outcome.reason
    assert ran.outcome.diagnosis.cause == ran.outcome.reason
    assert all(finding.message in ran.log for finding in ran.outcome.findings)


def test_a_backend_that_just_exits_has_failed(runner, source):
    outcome = runner.run(quick_project(source, script="sys.exit(0)")).outcome

    assert (outcome.state, outcome.diagnosis.transient) == ("failed", False)
    assert "without an answer" in outcome.reason


def test_a_time_out_ends_the_whole_tree(runner, source, tmp_path):
    quick_project(source, native=False, script=daemon_script(tmp_path / "pid"))

    outcome = runner.run(source, PURE + 'timeout = "8s"').outcome

    assert (outcome.state, outcome.diagnosis.kind) == ("failed", "timeout")
    assert outcome.reason == "timed out during build: build.timeout is 8s"
    assert has_ended(int((tmp_path / "pid").read_text()))


def test_the_log_can_be_followed_and_the_build_cancelled(runner, source, tmp_path):
    quick_project(source, native=False, script=daemon_script(tmp_path / "pid"))
    assignment = runner.assign(source, PURE)

    def log_has_grown():
        blob = runner.store.get(assignment.staging + layout.LOG)
        return blob and b"still compiling" in blob.data

    with ThreadPoolExecutor() as threads:
        running = threads.submit(runner.carry_out, assignment)
        try:
            wait_until(log_has_grown, "the log")
        finally:
            runner.cancel.set()

    assert running.result().outcome.state == "cancelled"
    assert has_ended(int((tmp_path / "pid").read_text()))
    assert list(runner.work.iterdir()) == []


def test_a_store_fault_before_the_build_is_a_transient_failure(runner, source, monkeypatch):
    assignment = runner.assign(quick_project(source, native=False), PURE)

    def unreachable(*_):
        raise UnreachableError("the store did not answer")

    monkeypatch.setattr(runner.store, "stream", unreachable)
    outcome = runner.carry_out(assignment).outcome

    assert (outcome.state, outcome.diagnosis.transient) == ("failed", True)
    assert "the store did not answer" in outcome.reason


def test_an_unusable_work_folder_is_an_outcome(runner, source):
    runner.work.write_text("a file")

    outcome = runner.run(quick_project(source)).outcome

    assert outcome.state == "failed"
    assert str(runner.work) in outcome.reason


def test_a_snapshot_cannot_write_outside_its_folder(runner, source, tmp_path):
    assignment = runner.assign(quick_project(source))
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as tar:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("link/escaped"))
    runner.store.put(assignment.source.snapshot, content.getvalue())

    assert "link/escaped lies outside" in runner.carry_out(assignment).outcome.reason
    assert not (tmp_path / "escaped").exists()
