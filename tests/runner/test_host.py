import hashlib
import json
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from orchestrator.model.attempt import Outcome
from orchestrator.model.target import Python, Target
from orchestrator.store import documents, layout
from tests.support.attempts import PYTHON, VERSION, target
from tests.support.projects import abi3_project, c_project, quick_project, write_files

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the projects are for Linux")

PURE = '[build]\nkind = "pure"\n'
QUICK = '[build]\nrepair = ""\n'


def test_a_c_extension_is_built_repaired_stamped_tested_and_staged(runner, source):
    settings = "[test]\ncommand = \"python -c 'import demo; print(demo.answer() * 2)'\""
    ran = runner.run(c_project(source), settings, build_number=2)

    wheel, staging = ran.staged.wheel, ran.assignment.staging
    assert wheel.filename.startswith(f"demo-{VERSION}-2-{PYTHON.tag}-{PYTHON.tag}-manylinux")
    assert hashlib.sha256(ran.file.read_bytes()).hexdigest() == wheel.sha256
    assert "\n84\n" in ran.log
    assert (ran.outcome.tested, ran.outcome.device_tests) == ("run", None)
    assert "setuptools" in ran.outcome.dependencies
    assert list(ran.outcome.steps) == [
        *("snapshot", "environment", "build", "repair", "stamp", "verify"),
        *("install", "import", "test", "upload"),
    ]
    assert documents.read(runner.store, staging + layout.OUTCOME, Outcome) == ran.outcome
    written = {entry.key.removeprefix(staging) for entry in runner.store.list(layout.STAGING)}
    assert written == {wheel.filename, f"{wheel.filename}.metadata", layout.LOG, layout.OUTCOME}
    assert list(runner.work.iterdir()) == []


def test_an_abi3_wheel_must_cover_the_targets_that_it_serves(runner, source):
    job = {"covers": (target(python=Python(14)),)}
    abi3 = runner.run(abi3_project(source), '[build]\nkind = "abi3"', job=job)
    native = runner.run(quick_project(source / "other"), QUICK + 'kind = "abi3"', job=job)

    assert "-cp39-abi3-" in abi3.staged.wheel.filename
    assert native.outcome.state == "rejected"


def test_a_library_is_copied_into_the_wheel_unless_users_provide_it(runner, source, tmp_path):
    write_files(tmp_path, {"extra.c": "int extra(void) { return 1; }"})
    subprocess.run(["cc", "-shared", "-fPIC", "extra.c", "-olibextra.so"], cwd=tmp_path, check=True)
    link = f"extra_link_args=['-L{tmp_path}', '-Wl,--no-as-needed', '-lextra']"
    c_project(source, extension=link)
    settings = f'[build]\nenv.LD_LIBRARY_PATH = "{tmp_path}"\n'

    copied = runner.run(source, settings)
    provided = runner.run(source, settings + '[verify]\nallow-libraries = "libextra.so*"')

    assert b"demo.libs/libextra-" in copied.file.read_bytes()
    assert b"demo.libs" not in provided.file.read_bytes()


WITHOUT_ELF = "tag = 'py3-none-linux_' + platform.machine(); files = {'demo.py': b''}"


@pytest.mark.parametrize("script", ["", WITHOUT_ELF], ids=["tagged manylinux", "without ELF"])
def test_unusual_wheels_get_through_repair(runner, source, script):
    ran = runner.run(quick_project(source, script=script))

    assert "stamp" in ran.outcome.steps, ran.log
    assert ("nothing to repair" in ran.log) == bool(script)


def test_own_commands_replace_the_build_and_the_repair(runner, tmp_path):
    runner.pool["work-dir"] = str(tmp_path / "it's a folder")
    quick_project(tmp_path / "root" / "python")
    settings = """
        [build]
        before = ["echo 'made = \\"{python} {variant} {date}\\"' > demo/made.py", "pip --version"]
        command = "python backend.py {out} && test {source}/python = \\"$PWD\\""
        repair = "cp {wheel} {out} && echo mended | awk '{print $1 $1}'"
    """
    ran = runner.run(tmp_path / "root", settings, subdirectory="python")

    assert ran.member("demo/made.py") == f'made = "{PYTHON} cpu 20260301"\n'
    assert "build-env/lib" in ran.log.partition("$ pip --version")[2].splitlines()[1]
    assert "\nmendedmended\n" in ran.log


def test_the_backend_gets_config_settings_and_added_requirements(runner, source):
    script = "import iniconfig; files['demo/seen.json'] = json.dumps(config_settings).encode()"
    settings = PURE + 'requires = "iniconfig"\nconfig-settings = {a = "{version}", b = ["1", "2"]}'
    ran = runner.run(quick_project(source, native=False, script=script), settings)

    assert json.loads(ran.member("demo/seen.json")) == {"a": VERSION, "b": ["1", "2"]}
    assert list(ran.outcome.dependencies) == ["iniconfig"]


def test_without_isolation_the_build_sees_the_interpreters_packages(runner, source, tmp_path):
    own = tmp_path / "own"
    subprocess.run([find_uv_bin(), "venv", "-q", "-p", sys.executable, own], check=True)
    write_files(next(own.glob("lib/*/site-packages")), {"preinstalled.py": ""})
    runner.pool["interpreters"] = [str(own)]
    script = "import preinstalled"

    isolated = runner.run(quick_project(source, native=False, script=script), PURE)
    quick_project(source, native=False, script=script, requires=["not-installed-without-isolation"])
    shared = runner.run(source, PURE + "isolation = false")

    assert "No module named 'preinstalled'" in isolated.outcome.reason
    assert shared.staged.tested == "run"


def test_the_backends_warnings_go_to_the_log_alone(runner, source):
    quick_project(source, native=False, script="import warnings; warnings.warn('old licence')")

    ran = runner.run(source, PURE)

    assert ran.staged
    assert "the backend warns: old licence" in ran.log


def test_a_project_without_pyproject_builds_with_setuptools(runner, source):
    setup = "from setuptools import setup; setup(name='demo', version='1', py_modules=['demo'])"
    ran = runner.run(write_files(source, {"setup.py": setup, "demo.py": ""}), PURE)

    assert ran.staged.wheel.filename == f"demo-{VERSION}-py3-none-any.whl"


def test_the_import_does_not_find_the_source(runner, source):
    script = "files = {'demo/other.py': b''}"
    ran = runner.run(
        quick_project(source, native=False, script=script),
        PURE + 'env.PYTHONPATH = "{source}"\n[test]\nimport = "demo.only_in_source"',
    )

    assert ran.outcome.state == "failed"
    assert ran.outcome.reason.startswith("import failed")
    assert not any(Path(runner.store.location).rglob("*.whl"))


@pytest.mark.parametrize("command", ["pytest {source}/tests", "cd {source} && python -m pytest"])
def test_the_tests_meet_the_wheel_and_not_the_source_beside_them(runner, source, command):
    test = """
        import sys, demo
        def test_where():
            assert demo.__file__.startswith(sys.prefix) and sys.prefix.endswith("test-env")
    """
    files = {"tests/__init__.py": "", "tests/test_where.py": test, "demo/__init__.py": ""}
    quick_project(source, native=False, files=files)

    ran = runner.run(source, PURE + f'[test]\ncommand = "{command}"')

    assert ran.staged
    assert "1 passed" in ran.log


def test_a_failing_line_of_a_test_publishes_nothing(runner, source):
    settings = "[test]\ncommand = '''\npython -c 'exit(5)' && echo passed\necho done\n'''"

    ran = runner.run(quick_project(source, native=False), PURE + settings)

    assert (ran.outcome.state, ran.outcome.reason) == ("failed", "test failed: exit code 5")


def test_importing_nothing_counts_as_inspected(runner, source):
    quick_project(source, native=False, files={"demo/__init__.py": "raise ImportError"})

    assert runner.run(source, PURE + "[test]\nimport = []").staged.tested == "inspected"


@pytest.mark.parametrize(
    ("wanted", "said"),
    [
        ("cp311-win_arm64", "not for win_arm64"),
        (f"cp399-{target().platform}", "Python 3.99 is not"),
    ],
)
def test_a_job_that_cannot_be_built_here_is_unroutable(runner, source, wanted, said):
    ran = runner.run(quick_project(source), job={"target": Target.parse(wanted)})

    assert ran.outcome.state == "unroutable"
    assert said in ran.outcome.reason


def test_a_password_in_a_recipes_command_is_masked_in_the_log(runner, source):
    before = 'before = "echo git clone https://me:first-half/second-half@example.org/a.git"'

    log = runner.run(quick_project(source, native=False), f'[build]\nkind = "pure"\n{before}').log

    assert "\ngit clone https://me:***@example.org/a.git\n" in log
    assert "-half" not in log
