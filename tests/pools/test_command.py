"""Nights through a command pool: its faults with a plain launcher, then a real sshd and Slurm."""

import json
import tomllib

import psutil
import pytest
import yaml

from orchestrator import __version__
from orchestrator.model.settings import BuildSettings
from orchestrator.model.site import PoolSettings
from orchestrator.pools.base import Stop
from orchestrator.pools.command.launch import update_launch
from orchestrator.pools.command.pool import CommandPool, command_line
from orchestrator.store import layout, runs
from orchestrator.system import process
from orchestrator.system.threads import in_background
from tests.support.attempts import Runner
from tests.support.cli import wait_until
from tests.support.launchers import BIN, detached, running_cluster
from tests.support.nights import Project, job, posix_only
from tests.support.processes import wait_for_end_of
from tests.support.projects import quick_project
from tests.support.tools import ROOT

pytestmark = posix_only
DATE = ("--date", "2026-03-01")
DEVICE = '[test]\ndevice-command = "true"\ndevice-check = "true"\ndevice-pool = "far"\n'


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path / "it's a $site")
    project.add("core")
    return project


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


def use(project, launch, more="", top=""):
    pool = f'engine = "command"\nlaunch = {json.dumps(launch)}\nwork-dir = "../work"'
    project.site(f"retries.backoff = 0\n{top}\n[pools.far]\n{pool}\n{more}")


def outcome(project):
    (night,) = runs.run_ids(project.store)
    return runs.read_run(project.store, night).records[job("core")].last_outcome


def load(project):
    printed = project.call("status", "--json", code=None).stdout
    return json.loads(printed).get("pools", [{}])[0]


def runner_of(pid):
    return next(p for p in psutil.Process(pid).parents() if "--attempt" in p.cmdline())


def freeze(runner):
    """Stop it while it holds no lock of the store, for which the coordinator would wait."""

    def is_frozen_unlocked():
        runner.suspend()
        wait_until(lambda: runner.status() == psutil.STATUS_STOPPED, "the runner to stop")
        return not any("/locks/" in file.path for file in runner.open_files())

    wait_until(lambda: is_frozen_unlocked() or runner.resume(), "the runner to freeze")


def shown(project):
    night = json.loads(project.call("status", "--json", code=None).stdout)
    return (
        night.get("health"),
        night.get("counts"),
        {j["state"]: j["reason"] for j in night["jobs"]},
    )


def test_a_runner_refuses_settings_that_were_changed_in_the_store(project, tmp_path):
    change = 'sed -i.old \'s/"settings":{/&"sandbox":false,/\''
    launch = f'set -- {{command}}; {change} "$STORE/$4{layout.LAUNCH}"; {BIN}"$@"'
    use(project, launch, top="retries.attempts = 1")
    project.call("run", env={"STORE": project.store.location}, code=1)
    assert "are not the coordinator's" in outcome(project).reason
    assert project.builds() == []


def test_a_local_job_that_does_not_fit_is_shown_as_waiting(project):
    project.site("pools.local.slots = 2\ndefaults.build.cores = 1000")
    project.add("other")
    for build in ("core-cpu", "other-cpu"):
        project.hold(build)
    with project.started("run") as coordinator:
        coordinator.wait_for("waiting for cores or memory")
        expected = {"running": "", "pending": "it waits for its turn on local"}
        wait_until(lambda: shown(project)[2] == expected, "one job to wait")
        project.call("cancel")
        coordinator.finish(code=1)


def test_a_launcher_that_fails_is_quoted_as_infrastructure(project):
    use(project, "echo 'no route to {job}' >&2; exit 255; {command}")
    assert "Not your change: the machine or the network" in project.call("run", code=1).stdout

    (entry,) = project.jobs("status", code=1).values()
    assert (entry["attempts"], entry["diagnosis"]["kind"]) == (3, "runner")
    assert f"code 255: no route to {job('core')}" in entry["reason"]
    assert "no route" in project.call("logs", "core").stdout
    assert "no route to doctor" in project.call("doctor", code=1).stdout


def test_another_version_refuses_even_if_the_launcher_has_returned(project, tmp_path):
    other = "import orchestrator; orchestrator.__version__ = '9.9'; import orchestrator.__main__"
    launch = f'set -- {{command}}; shift; ({BIN}python -c "{other}" "$@" >/dev/null 2>&1 &)'
    use(project, launch, top="retries.attempts = 1")
    (entry,) = project.jobs("run", code=1).values()
    assert f"Nightwheel 9.9, and the job comes from Nightwheel {__version__}" in entry["reason"]


def test_waiting_has_a_limit_and_a_runner_that_comes_later_builds_nothing(project, tmp_path):
    use(project, f"echo {{command}} >{tmp_path}/queue; echo Submitted", 'wait = "3s"')
    (entry,) = project.jobs("run", code=1).values()
    assert entry["state"] == "unroutable"
    assert entry["reason"] == "pool 'far' started no runner within 3s: Submitted"

    project.call(*(tmp_path / "queue").read_text().split()[1:])
    assert project.builds() == []


def test_the_time_limit_begins_with_the_runner_and_ends_one_that_hangs(tmp_path, monkeypatch):
    monkeypatch.setattr("orchestrator.pools.base._GRACE_IN_HEARTBEATS", 0)
    runner = Runner(tmp_path, engine="command", launch="true {command}")
    assignment = runner.assign(quick_project(tmp_path / "demo"), "build.timeout = 0.1")
    pool = CommandPool("far", runner.settings, runner.store, 1)
    stop = Stop()
    running = in_background(lambda: pool.run(assignment, stop))
    wait_until(lambda: stop.queued_on, "it to wait for longer than it may build")

    def take(launch):
        return launch.replace(runner="1@far", state="running")

    update_launch(runner.store, assignment.staging, take)
    assert running.result(60).diagnosis.kind == "timeout"


def test_a_silent_runner_is_replaced_and_ends_its_build_when_it_wakes(project, tmp_path):
    use(project, detached(tmp_path), 'heartbeat = "5s"', "retries.attempts = 20")
    project.hold("core-cpu")
    with project.started("run") as coordinator:
        frozen = runner_of(build := project.pid_of("core-cpu"))
        freeze(frozen)
        try:
            coordinator.wait_for("its heartbeat stopped")
        finally:
            frozen.resume()
        wait_for_end_of(build)
        project.release("core-cpu")
        coordinator.finish()
    assert project.jobs("status")[job("core")]["attempts"] > 1


def test_a_wheel_that_is_built_here_is_tested_there(project):
    use(project, f"{BIN}{{command}}", "select = []\n[pools.local]")
    project.recipe("core", more=DEVICE)
    (entry,) = project.jobs("run").values()
    assert (entry["pool"], entry["device_tests"]) == ("local", "passed")


def test_launchers_get_no_signing_key_and_no_token_that_is_not_theirs(project, tmp_path):
    top = 'after-publish = "upload --key $MIRROR"\nretries.attempts = 1'
    use(
        project,
        f"env >{tmp_path}/env; false $QUEUE_TOKEN {{command}}",
        'pass-env = "HF_TOKEN"',
        top,
    )
    kept = {"QUEUE_TOKEN", "HF_TOKEN", "KUBECONFIG", "AWS_SECRET_ACCESS_KEY"}
    dropped = {"NIGHTWHEEL_SIGNING_KEY", "TWINE_PASSWORD", "UV_PUBLISH_TOKEN", "GH_TOKEN", "MIRROR"}
    project.call("run", env=dict.fromkeys(kept | dropped, "dummy-value"), code=1)

    names = {line.partition("=")[0] for line in (tmp_path / "env").read_text().splitlines()}
    assert names & (kept | dropped) == kept


@pytest.mark.parametrize(
    ("pool", "message"),
    [
        ('{engine = "command"}', "the engine 'command' needs it"),
        ('{launch = "ssh x {command}"}', "no other takes it"),
        ('{engine = "command", launch = "ssh x"}', "it must hold {command}"),
        ('{engine = "command", launch = "srun -c {core} {command}"}', "did you mean 'cores'?"),
    ],
)
def test_a_launcher_that_cannot_work_is_a_mistake(project, pool, message):
    project.site(f"pools.far = {pool}")
    assert message in project.call("matrix", code=2).stderr


@pytest.mark.parametrize(
    ("pool", "program", "script"),
    [("kubernetes", "kubectl", "cat"), ("batch", "aws", 'for last; do :; done; echo "$last"')],
)
def test_the_shipped_launchers_hand_over_a_well_formed_request(project, pool, program, script):
    pools = tomllib.loads((ROOT / "deploy/launchers.toml").read_text())["pools"]
    settings = PoolSettings.model_validate(pools[pool])
    build = BuildSettings(cores=7)
    line = command_line(settings, project.store, "state/staging/a/", "a/b", build, "0f")
    done = process.run(f"{program}() {{ {script}; }}\n{line}", timeout=60)

    request = json.dumps(yaml.safe_load(done.tail))
    assert '"7"' in request
    assert '["sh", "-c", "exec nightwheel worker --attempt state/staging/a/ --store' in request


def test_through_ssh_a_build_outlives_its_coordinator_and_its_connection(project, cluster):
    use(project, f"{cluster.ssh} mac-mini {BIN}{{command}}", "env.MARK = \"a 'b' $c\"")
    project.hold("core-cpu")
    with project.started("run", *DATE) as first:
        runner = runner_of(cluster.outside(project.pid_of("core-cpu")))
        children = psutil.Process(first.process.pid).children(recursive=True)
        (ssh,) = (
            p for p in psutil.process_iter(["name"]) if p in children and p.info["name"] == "ssh"
        )
        first.kill()
    ssh.kill()
    assert load(project)["running"] == [job("core")]
    with project.started("run", *DATE) as second:
        second.wait_for("taking over")
        project.release("core-cpu")
        second.finish()

    wait_for_end_of(runner.pid)
    assert project.builds() == ["core-cpu"]
    assert "files" in outcome(project).confined
    assert (
        project.install("core").run("import core.facts as f; print(f.FACTS['mark'])") == "a 'b' $c"
    )


def test_through_ssh_cancel_needs_no_coordinator_and_doctor_makes_a_round_trip(project, cluster):
    use(project, f"{cluster.ssh} mac-mini {BIN}{{command}}")
    project.hold("core-cpu")
    with project.started("run") as coordinator:
        build = cluster.outside(project.pid_of("core-cpu"))
        coordinator.kill()
    project.call("cancel")
    wait_for_end_of(build)

    checks = json.loads(project.call("doctor", "--json").stdout)["checks"]
    assert {"launcher", "sandbox", "interpreters"} < {c["name"] for c in checks if c["pool"]}
    use(project, f"{cluster.ssh} -p 23 mac-mini {{command}}")
    assert "port 23: Connection refused" in project.call("doctor", code=1).stdout


def test_through_slurm_a_job_is_queued_with_its_needs_and_shown_as_waiting(project, cluster):
    sbatch = "sbatch --hold -J {name} -c {cores} --mem {memory_mb} -t {minutes}"
    use(project, f'{cluster.enter} {sbatch} --wrap "{BIN}{{command}}"')
    recipe = project.recipes / "core.toml"
    recipe.write_text(recipe.read_text().replace("[build]", '[build]\ncores = 2\nmemory = "3GB"'))
    with project.started("run") as coordinator:
        queued = wait_until(lambda: cluster.ask("squeue -h -o '%i %c %m %l'").split(), "the job")
        assert queued[1:] == ["2", "3000M", "2:10:00"]
        waiting = "building", {"pending": 1}, {"pending": "it waits for its turn on far"}
        wait_until(lambda: shown(project) == waiting, "it to be shown as waiting")
        assert load(project)["waiting"] == [job("core")]
        cluster.ask(f"scontrol release {queued[0]}")
        coordinator.finish()
    assert (outcome(project).state, outcome(project).cores) == ("staged", 2)

    use(project, f"{cluster.enter} sbatch --mem 1T --wrap '{{command}}'")
    assert "Memory specification can not be satisfied" in project.call("doctor", code=1).stdout


def test_through_srun_a_night_is_published_and_cancel_clears_up(project, cluster):
    use(project, f"{cluster.enter} srun --mem 1G {BIN}{{command}}")
    assert project.states("run", *DATE) == {job("core"): "published"}

    project.hold("core-cpu")
    with project.started("rebuild", "core") as coordinator:
        build = cluster.outside(project.pid_of("core-cpu"))
        project.call("cancel")
        coordinator.finish(code=1)
    wait_for_end_of(build)
    wait_until(lambda: not cluster.ask("squeue -h"), "the allocation to end")
    assert not list(project.folder.glob("work/*/"))


@pytest.mark.parametrize(
    "line", ['HF_TOKEN = "dummy-value"', 'A = "http://me:dummy-value@a.example"']
)
def test_a_secret_may_not_go_through_the_store(project, line):
    project.add("core")
    use(project, "{command}", f'env.{line}\nenv.SSH_KEY = "/etc/far/key"')

    said = project.call("matrix", code=2).stderr

    assert said.count("name it in `pass-env`") == 1
    assert "dummy-value" not in said
