"""Real cibuildwheel, and what it may expect of either container engine."""

import json
import os
import platform
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.model.attempt import separate_tests
from orchestrator.model.site import PoolSettings
from orchestrator.model.target import Target
from orchestrator.runner.builders.cibuildwheel.options import read
from orchestrator.runner.capability import refusal
from orchestrator.runner.places.container import ContainerEngine
from tests.support.attempts import PYTHON, VERSION, Runner, target
from tests.support.cli import wait_until
from tests.support.containers import IMAGE, containers, docker_containers
from tests.support.dockerd import with_client
from tests.support.projects import quick_project, write_files

BUILD = f'[build]\nbuilder = "cibuildwheel"\nimage = "{IMAGE}"\n'
DUMP = """
    seen = {"env": dict(os.environ), "settings": config_settings, "host": os.path.exists("/host")}
    files["demo/seen.json"] = json.dumps(seen).encode()
"""
USES_NEED = "import iniconfig; assert iniconfig.answer() == 42"

#: For what is decided by cibuildwheel or in the image, and so is the same under docker.
any_engine = pytest.mark.parametrize("engine", ["podman"], indirect=True)


@pytest.fixture(scope="session")
def docker():
    with docker_containers() as made:
        yield made


@pytest.fixture(params=["podman", "docker"])
def engine(request, monkeypatch):
    if request.param == "podman":
        return containers()
    made = request.getfixturevalue("docker")
    monkeypatch.setenv("PATH", with_client(os.environ["PATH"]))
    return made


@pytest.fixture
def runner(tmp_path, engine):
    runner = Runner(tmp_path, **engine.pool)
    yield runner
    assert engine.made_from(runner.work) == []


def test_the_projects_settings_are_kept_and_the_recipes_added(runner, source, monkeypatch):
    secret, odd = 'it\'s "secret" \\ text', "a 'b' \"c\" $(d) ${E} `f`;\n{project}"
    monkeypatch.setenv("LICENCE", secret)
    monkeypatch.setenv("CIBW_BEFORE_ALL", "exit 1")
    own = """
        [tool.cibuildwheel]
        enable = "a-group-of-another-version"
        environment = 'OWN=project BOTH=project LONGER=project CARGO_BUILD_JOBS=1'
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
    assert seen["env"]["CARGO_BUILD_JOBS"] == "1"
    assert not {"AWS_SECRET_ACCESS_KEY", *runner.pool["env"]} & seen["env"].keys()
    assert seen["settings"] == {"own": "project", "added": f"{VERSION} /project"}
    assert not seen["host"]
    assert ran.outcome.peak_memory > 10_000_000
    assert "secret" not in ran.log
    assert all(
        line in ran.log for line in ("before: ***\n", "test: ***\n", f"Version: {VERSION}\n")
    )
    assert ran.outcome.image.startswith(f"{IMAGE} (sha256:")


@any_engine
def test_no_audit_runs_outside_and_a_native_flag_is_seen_inside(runner, source, tmp_path):
    own = f"[tool.cibuildwheel]\naudit-requires = []\naudit-command = 'cp {{wheel}} {tmp_path}'"
    script = "subprocess.run(['cc', '-march=native', '-c', 'unit.c'], check=True)"
    quick_project(source, script=script, pyproject=own, files={"unit.c": "int n;"})

    ran = runner.run(source, BUILD + 'repair = ""')

    assert not list(tmp_path.glob("*.whl"))
    assert any("audit-command is left out" in each for each in ran.outcome.warnings)
    assert "-march=native among the build's flags" in ran.log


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


@any_engine
def test_further_wheels_are_repaired_in_the_container(runner, source):
    script = 'tag = tag.replace("manylinux_2_17", "linux"); name = os.environ.get("AS", name)'
    quick_project(source, script=script)
    with (source / "pyproject.toml").open("a") as file:
        file.write('\n[tool.cibuildwheel]\ntest-requires = "iniconfig"\n')
        file.write('test-command = "python {project}/check.py"\n')
    write_files(source, {"check.py": "import demo, iniconfig; print('its own test ran')"})
    command = "python backend.py {out} && AS=demo_more python backend.py {out}"
    ran = runner.run(source, f'{BUILD}command = "{command}"\nalso-makes = "demo-more"')
    outcome = ran.staged
    assert "its own test ran" in ran.log
    assert [wheel.project for wheel in outcome.wheel.files] == ["demo", "demo-more"]
    assert all("manylinux" in wheel.filename for wheel in outcome.wheel.files)


@any_engine
def test_without_isolation_the_build_sees_the_images_packages(runner, source):
    """This image also lacks uv."""
    runner.pool["container-args"] = [*runner.pool["container-args"], "--env=PATH=/bin:/usr/bin"]
    quick_project(source, requires=["not-installed-without-isolation"], script="import build")

    assert runner.run(source, BUILD + 'isolation = false\nrepair = ""').staged


@any_engine
def test_a_pure_wheel_is_built_only_for_a_pure_recipe(runner, source):
    quick_project(source, native=False)
    with (source / "pyproject.toml").open("a") as file:
        file.write('\n[tool.cibuildwheel]\ntest-command = "echo own $((6 * 7))"\n')

    pure, native = runner.run(source, BUILD + 'kind = "pure"'), runner.run(source, BUILD)

    assert "\nown 42\n" in pure.log
    assert pure.staged.wheel.filename == f"demo-{VERSION}-py3-none-any.whl"
    assert native.outcome.state == "rejected"
    assert "build.kind" in native.outcome.reason


@any_engine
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
    tested = runner.test_separately(built)

    assert (built.outcome.device_tests, tested.staged.device_tests) == ("not run", "passed")


def test_tests_get_the_variables_that_the_images_entrypoint_gave_the_build(
    runner, engine, source, tmp_path
):
    script = '#!/bin/sh\necho "A banner"\nexport STAGE="$1" PATH="/usr/bin:$PATH"\nshift\nexec "$@"'
    (write_files(tmp_path, {"enter": script}) / "enter").chmod(0o755)
    runner.pool["container-args"] = [*runner.pool["container-args"], f"-v={tmp_path}/enter:/enter"]
    engine.import_image(image := f"{IMAGE}-entered", 'ENTRYPOINT ["/enter", "two words"]')
    settings = """repair = ""
        before = 'echo "before: $STAGE"'
        [test]
        command = 'python -c "import demo" && echo "test: $STAGE"'
    """

    try:
        ran = runner.run(quick_project(source), BUILD.replace(IMAGE, image) + settings)
    finally:
        engine.call("rmi", image)

    assert ran.staged.tested == "run"
    assert all(f"\n{step}: two words\n" in ran.log for step in ("before", "test"))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="i686 needs an x86 kernel")
def test_the_tests_of_a_32_bit_target_see_a_32_bit_machine(runner, source):
    settings = """kind = "pure"
        [test]
        device-pool = "others"
        device-check = "true"
        device-command = 'echo "machine: $(uname -m)"'
    """
    quick_project(source, native=False)
    built = runner.run(source, f"[build]\n{settings}").staged
    job = {"target": Target.parse(f"{PYTHON.tag}-manylinux_i686")}

    assignment = runner.assign(source, BUILD + settings, job=job)
    (test,) = separate_tests(assignment.job)
    tested = runner.carry_out(test.assignment(assignment, built))

    assert tested.staged.device_tests == "passed"
    assert "\nmachine: i686\n" in tested.log


def test_cancelling_leaves_no_container(runner, engine, source):
    assignment = runner.assign(
        quick_project(source), BUILD + 'before = "echo $((6 * 7))!; sleep 600"'
    )

    def is_building():
        return any("42!" in log.read_text() for log in runner.work.glob("*.log"))

    with ThreadPoolExecutor() as threads:
        running = threads.submit(runner.carry_out, assignment)
        try:
            wait_until(is_building, "the build")
            assert len(engine.made_from(runner.work)) == 1
        finally:
            runner.cancel.set()

    assert running.result().outcome.state == "cancelled"


def test_a_container_is_found_by_its_owner_and_removed(runner, engine):
    found = ContainerEngine.find(runner.settings)
    engine.call("create", *engine.pool["container-args"], *found.labels("dead"), IMAGE, "true")

    assert engine.made_from(runner.work)
    assert ContainerEngine.left_containers(runner.settings) == [(found, "dead")]
    found.remove("dead")
    assert engine.made_from(runner.work) == ContainerEngine.left_containers(runner.settings) == []


def test_other_systems_are_refused(tmp_path, source):
    runner = Runner(tmp_path)
    job = {"target": Target.parse("cp313-win_amd64")}
    assignment = runner.assign(quick_project(source), BUILD, job=job)

    assert "only on that system" in refusal(assignment.job, PoolSettings())


def test_cibuildwheel_reads_the_options_as_they_are_meant_for_a_mac(source):
    own = '[tool.cibuildwheel.macos]\nrepair-wheel-command = "mine {wheel}"'
    quick_project(source, pyproject=own)

    options = read(source, Target.parse("cp313-macosx_arm64"), {})

    assert (options.repair, options.image) == ("mine {wheel}", "")


@any_engine
def test_pip_builds_against_a_need_without_isolation_by_another_config_file(
    runner, source, tmp_path
):
    project = quick_project(tmp_path / "need", "iniconfig", native=False)
    need = runner.run(project, '[build]\nkind = "pure"', name="iniconfig").as_need()
    own = '[tool.cibuildwheel]\nbuild-frontend = "pip"\nenvironment = { OWN = "elsewhere" }'
    script = f"{USES_NEED}; assert os.environ['OWN'] == 'elsewhere'"
    quick_project(source, script=script, files={"ci/wheels.toml": own})
    settings = BUILD + 'repair = ""\nisolation = false\ncibuildwheel-config = "ci/{}.toml"'

    test = '\n[test]\ncommand = "pip install --no-build-isolation iniconfig"'
    ran = runner.run(source, settings.format("wheels") + test, needs=(need,))

    assert ran.staged
    assert "pip wheel" in ran.log
    assert runner.run(source, settings.format("gone")).outcome.reason.endswith("'ci/gone.toml'")
