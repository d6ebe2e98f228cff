"""Real cibuildwheel, under real podman."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.model.site import PoolSettings
from orchestrator.model.target import Target
from orchestrator.runner.capability import refusal
from orchestrator.runner.cibuildwheel.options import read
from tests.support.attempts import VERSION, Runner, target
from tests.support.cli import wait_until
from tests.support.containers import IMAGE, containers
from tests.support.projects import quick_project

BUILD = f'[build]\nbuilder = "cibuildwheel"\nimage = "{IMAGE}"\n'
DUMP = """
    seen = {"env": dict(os.environ), "settings": config_settings, "host": os.path.exists("/host")}
    files["demo/seen.json"] = json.dumps(seen).encode()
"""
USES_NEED = "import iniconfig; assert iniconfig.answer() == 42"


@pytest.fixture
def runner(tmp_path):
    runner = Runner(tmp_path, **containers().pool)
    yield runner
    assert containers().made_from(runner.work) == []


def test_the_projects_settings_are_kept_and_the_recipes_added(runner, source, monkeypatch):
    secret, odd = 'it\'s "secret" \\ text', "a 'b' \"c\" $(d) ${E} `f`;\n{project}"
    monkeypatch.setenv("LICENCE", secret)
    monkeypatch.setenv("CIBW_BEFORE_ALL", "exit 1")
    own = """
        [tool.cibuildwheel]
        enable = "a-group-of-another-version"
        environment = { OWN = "project", BOTH = "project", LONGER = "project" }
        config-settings = { own = "project" }
        before-all = "touch /tmp/before-all"
        before-build = "test -f /tmp/before-all && touch /tmp/before-build # a comment\\n"
        container-engine = { name = "docker", create-args = ["--env=CREATED=project"] }
    """
    quick_project(source / "python", script=DUMP, pyproject=own)
    settings = f"""
        secrets = "LICENCE"
        env = {{ BOTH = "recipe", LONGER = "$LONGER+", ODD = {json.dumps(odd)} }}
        config-settings.added = "{{version}} {{source}}"
        before = 'test -f /tmp/before-build && test -f native.c && echo "before: $LICENCE"'
        [test]
        command = 'test -f /tmp/before-all && echo "test: $LICENCE" && pip show demo'
    """

    ran = runner.run(source, BUILD + settings, subdirectory="python")

    seen = json.loads(ran.member("demo/seen.json"))
    expected = {"OWN": "project", "BOTH": "recipe", "LONGER": "project+", "CREATED": "project"}
    assert (
        seen["env"].items() >= (expected | {"LICENCE": secret, "ODD": odd, "MAX_JOBS": "2"}).items()
    )
    assert not {"AWS_SECRET_ACCESS_KEY", "CONTAINERS_CONF"} & seen["env"].keys()
    assert seen["settings"] == {"own": "project", "added": f"{VERSION} /project"}
    assert not seen["host"]
    assert "secret" not in ran.log
    assert all(
        line in ran.log for line in ("before: ***\n", "test: ***\n", f"Version: {VERSION}\n")
    )
    assert ran.outcome.image.startswith(f"{IMAGE} (sha256:")


@pytest.mark.parametrize("with_tests", [False, True], ids=["build with pip", "uv and own tests"])
def test_a_need_reaches_the_isolated_build_and_the_tests(runner, source, tmp_path, with_tests):
    project = quick_project(tmp_path / "need", "iniconfig", native=False)
    need = runner.run(project, '[build]\nkind = "pure"', name="iniconfig").as_need()
    own = f"""
        [tool.cibuildwheel]
        build-frontend = "uv"
        test-command = "python -c '{USES_NEED}; print(6 * 7, \\"tested\\")'"
    """
    bound = ["iniconfig>=2"]
    quick_project(
        source, requires=bound, dependencies=bound, script=USES_NEED, pyproject=own * with_tests
    )

    ran = runner.run(source, BUILD + 'repair = ""', needs=(need,))

    assert ran.requires == [f"iniconfig=={VERSION}"]
    assert ("\n42 tested\n" in ran.log) == with_tests
    assert ran.outcome.dependencies["iniconfig"] == VERSION


def test_own_commands_run_in_the_container(runner, source):
    quick_project(source, script="import iniconfig; assert os.getcwd() == '/project'")
    settings = """
        requires = "iniconfig"
        command = "python backend.py {out}"
        repair = "cd /project && grep -q demo pyproject.toml && cp {wheel} {out}"
    """

    assert "iniconfig" in runner.run(source, BUILD + settings).staged.dependencies


def test_without_isolation_the_build_sees_the_images_packages(runner, source):
    """This image also lacks uv."""
    runner.pool["container-args"] = [*runner.pool["container-args"], "--env=PATH=/bin:/usr/bin"]
    quick_project(source, requires=["not-installed-without-isolation"], script="import build")

    assert runner.run(source, BUILD + 'isolation = false\nrepair = ""').staged


def test_a_pure_wheel_is_built_only_for_a_pure_recipe(runner, source):
    quick_project(source, native=False)

    pure, native = runner.run(source, BUILD + 'kind = "pure"'), runner.run(source, BUILD)

    assert pure.staged.wheel.filename == f"demo-{VERSION}-py3-none-any.whl"
    assert native.outcome.state == "rejected"
    assert "build.kind" in native.outcome.reason


def test_the_toolkit_is_confirmed_in_the_container(runner, source):
    outcome = runner.run(quick_project(source), BUILD, job={"target": target("cu118")}).outcome

    assert (outcome.state, outcome.diagnosis.kind) == ("failed", "toolchain")
    assert "needs CUDA 11.8" in outcome.reason


def test_device_tests_get_a_container_of_their_own(runner, source):
    settings = """repair = ""
        [test]
        device-pool = "gpus"
        device-check = "true"
        device-command = "test -f /project/native.c && python -c 'import demo'"
    """
    built = runner.run(quick_project(source), BUILD + settings)
    tested = runner.run(source, BUILD + settings, device_test=built.staged.wheel)

    assert (built.outcome.device_tests, tested.staged.device_tests) == ("not run", "passed")


def test_cancelling_leaves_no_container(runner, source):
    assignment = runner.assign(
        quick_project(source), BUILD + 'before = "echo $((6 * 7))!; sleep 600"'
    )

    def is_building():
        return any("42!" in log.read_text() for log in runner.work.glob("*/build.log"))

    with ThreadPoolExecutor() as threads:
        running = threads.submit(runner.carry_out, assignment)
        try:
            wait_until(is_building, "the build")
            assert len(containers().made_from(runner.work)) == 1
        finally:
            runner.cancel.set()

    assert running.result().outcome.state == "cancelled"


def test_other_systems_are_refused(runner, source):
    job = {"target": Target.parse("cp313-win_amd64")}
    assignment = runner.assign(quick_project(source), BUILD, job=job)

    assert "only on that system" in refusal(assignment.job, PoolSettings())


def test_cibuildwheel_reads_the_options_as_they_are_meant_for_a_mac(source):
    own = '[tool.cibuildwheel.macos]\nrepair-wheel-command = "mine {wheel}"'
    quick_project(source, pyproject=own)

    options = read(source, Target.parse("cp313-macosx_arm64"), {})

    assert (options.repair, options.image) == ("mine {wheel}", "")
