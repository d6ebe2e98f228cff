"""Workers come, refuse and leave; pools without any do not hold up a night."""

import json
import signal

import psutil
import pytest

from orchestrator import __version__
from tests.support.cli import COMMAND, nightwheel, patched, wait_until
from tests.support.nights import job, labelled_variants, posix_only
from tests.support.processes import wait_for_end_of
from tests.support.projects import write_files
from tests.support.roles import runner_credentials

pytestmark = [posix_only, labelled_variants]

OTHER_FORMAT = "from orchestrator.pools.temporal import protocol; protocol.FORMAT += 1"


def test_pools_mix_and_status_and_logs_show_the_remote_builds(fleet_on_s3):
    fleet = fleet_on_s3.for_real()
    fleet.pool('wait = "1s"', before='pools.here.select = "core/*"')
    fleet.add("core", variants=["cpu", "xpu"])
    fleet.add("top", needs=["core"], variants=["cpu", "xpu"])
    fleet.hold("top-cpu"), fleet.hold("top-xpu")
    worker = fleet.worker(env=runner_credentials(fleet.store, hosted=False))
    run = fleet.start("run")
    worker.wait_for("building")
    wait_until(lambda: run.log.count("pool=farm") == 2, "both jobs to be sent")
    [building] = [job("top", v) for v in ("cpu", "xpu") if job("top", v) in worker.log]

    def farm():
        pools = json.loads(fleet.call("status", "--json").stdout)["pools"]
        return next((pool for pool in pools if pool["name"] == "farm" and pool["waiting"]), None)

    # The second job queues behind a busy worker for much longer than `wait`.
    pool = wait_until(farm, "the second job to queue")
    assert pool["running"] == [building] != pool["waiting"]
    [member] = pool["workers"]
    assert member == {"name": member["name"], "jobs": [building]}
    assert member["name"].startswith(f"{worker.process.pid}@")
    assert "1 waiting, 1 worker" in fleet.call("status").stdout

    following = fleet.start("logs", building, "--follow")
    wait_until(lambda: "==> build" in following.output, "the remote log")
    fleet.release("top-cpu"), fleet.release("top-xpu")
    assert "staged top-" in following.finish()
    run.finish()
    assert "no worker" not in run.log
    assert [fleet.record(job(name)).attempts[0].pool for name in ("core", "top")] == [
        "here",
        "farm",
    ]


def test_a_queue_without_workers_is_reported_and_waits_only_once(fleet, temporal):
    fleet.pool('wait = "1s"\nslots = 1')
    fleet.add("core", variants=["cpu", "xpu", "npu"])
    done = fleet.call("run", "--json", code=1)

    assert done.stderr.count("nightwheel worker --pool farm") == 1
    for entry in json.loads(done.stdout)["jobs"]:
        assert entry["state"] == "unroutable"
        assert "no worker is connected" in entry["reason"]
    query = f"TaskQueue = '{fleet.queue}'"
    [started] = wait_until(lambda: temporal.ask("workflow", "list", "--query", query), "the list")
    described = temporal.ask("workflow", "describe", "-w", started["execution"]["workflowId"])
    assert described["workflowExecutionInfo"]["status"].endswith("TERMINATED")


def test_a_worker_that_comes_after_the_warning_builds_the_job(fleet):
    fleet.pool('wait = "5m"')
    fleet.add("core")
    run = fleet.start("run")
    run.wait_for("no worker is connected")
    fleet.worker()
    run.finish()
    assert len(fleet.record(job("core")).attempts) == 1


def test_sigterm_drains_a_worker_and_a_second_one_hands_its_builds_over(fleet):
    fleet.add("core", variants=["cpu", "xpu"])
    fleet.add("top", needs=["core"], variants=["cpu"])
    fleet.hold("core-cpu"), fleet.hold("core-xpu")
    leaving, run = fleet.worker(slots=2), fleet.start("run")
    fleet.pid_of("core-cpu")
    unfinished = fleet.pid_of("core-xpu")
    leaving.signal(signal.SIGTERM)
    leaving.wait_for("draining")
    fleet.release("core-cpu")
    run.wait_for(f"building job={job('top')}")
    assert psutil.pid_exists(unfinished)

    leaving.signal(signal.SIGTERM)
    leaving.finish(130)
    wait_for_end_of(unfinished)
    assert "top-cpu" not in fleet.builds()
    fleet.release("core-xpu")
    successor = fleet.worker()
    run.finish()
    assert sorted(fleet.builds()) == ["core-cpu", "core-xpu", "core-xpu", "top-cpu"]
    successor.signal(signal.SIGTERM)
    successor.finish(0)


def test_a_drain_has_a_limit(fleet):
    fleet.add("core")
    fleet.hold("core-cpu")
    worker, run = fleet.worker("", "--drain", "1s"), fleet.start("run")
    build = fleet.pid_of("core-cpu")
    worker.signal(signal.SIGTERM)
    worker.finish(130)
    wait_for_end_of(build)
    run.wait_for("was stopped")


def test_a_worker_of_another_version_builds_what_it_can_read(fleet):
    fleet.add("core")
    fleet.worker(command=patched("import orchestrator; orchestrator.__version__ = '9.1'"))
    assert list(fleet.states("run").values()) == ["published"]


def test_a_worker_of_another_format_refuses_the_job_and_names_both_versions(fleet):
    fleet.add("core")
    worker = fleet.worker(command=patched(OTHER_FORMAT))
    [entry] = fleet.jobs("run", code=1).values()

    assert (entry["state"], fleet.builds()) == ("unroutable", [])
    for said in (entry["reason"], worker.log):
        assert f"the job comes from Nightwheel {__version__}" in said
        assert "run one version on every machine" in said


def test_a_worker_of_another_store_says_so(fleet, tmp_path):
    fleet.add("core")
    fleet.worker("", "--store", tmp_path / "other")
    [entry] = fleet.jobs("run", code=1).values()
    assert entry["state"] == "unroutable"
    assert f"not in its store, {tmp_path / 'other'}" in entry["reason"]


def test_a_worker_takes_no_job_while_it_is_short_of_disk(fleet, tmp_path):
    fleet.pool('wait = "1s"')
    fleet.add("core")
    (full := tmp_path / "full").touch()
    disk = f"""import os, shutil; real = shutil.disk_usage
shutil.disk_usage = lambda p: real(p)._replace(free=5e6) if os.path.exists("{full}") else real(p)"""
    worker = fleet.worker(command=patched(disk))
    [entry] = fleet.jobs("run", code=1).values()
    assert (entry["state"], fleet.builds()) == ("unroutable", [])
    assert "has only 5.0 MB free" in entry["reason"]

    full.unlink()
    worker.wait_for("taking jobs again")
    assert fleet.states("run") == {job("core"): "published"}


def test_a_worker_that_hangs_past_the_time_out_fails_the_job(fleet):
    fleet.pool('heartbeat = "2s"')
    fleet.add("core", more='[[override]]\nselect = "*"\nbuild.timeout = "1s"')
    hang = """import time; from orchestrator.runner import attempt
attempt.run_assignment = lambda *_, **__: time.sleep(600)"""
    fleet.worker(command=patched(hang))
    [entry] = fleet.jobs("run", code=1).values()
    assert entry["state"] == "failed"
    assert "hung past build.timeout" in entry["reason"]


def test_device_and_further_tests_go_to_another_pool_which_compiles_nothing(fleet, tmp_path):
    fleet.pool("select = []", after="[pools.here]")
    mark = tmp_path / "tested"
    tests = f"""
        [test]
        device-pool = "farm"
        device-check = 'test -n "$GPU"'
        device-command = 'python -c "import core" && echo "$GPU" >> {mark}'
    """
    tests += """
        [[test.also]]
        name = "far"
        select = "*-cpu"
        pool = "farm"
        command = 'python -c "import core" && test -n "$GPU"'
    """
    fleet.add("core", variants=["cpu", "xpu"], more=tests)
    fleet.worker('env.GPU = "the farm\'s"')
    assert set(fleet.states("run").values()) == {"published"}

    assert mark.read_text() == "the farm's\n"
    assert sorted(fleet.builds()) == ["core-cpu", "core-xpu"]
    assert fleet.record(job("core", "xpu")).made.device_tests == "passed"
    (far,) = fleet.record(job("core")).made.further_tests
    assert (far.result, far.pool) == ("passed", "farm")


@pytest.mark.parametrize(
    ("site", "code", "message"),
    [
        ('pools.farms.engine = "temporal"', 2, "no pool 'farm'; did you mean 'farms'?"),
        ('pools.farm.engine = "external"', 2, "a worker needs engine 'temporal'"),
        ('pools.farm = {engine = "temporal", work-dir = "nightwheel.toml/x"}', 3, "be written"),
    ],
)
def test_a_worker_that_could_not_build_does_not_join(fleet_without_server, site, code, message):
    fleet_without_server.site(site)
    assert message in fleet_without_server.call("worker", "--pool", "farm", code=code).stderr


def test_without_the_extra_the_message_names_it(tmp_path, monkeypatch):
    write_files(tmp_path, {"sitecustomize.py": "import sys; sys.modules['temporalio'] = None"})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    done = nightwheel("worker", "--pool", "farm", code=2, cwd=tmp_path, command=COMMAND)
    assert "needs the extra 'fleet'" in done.stderr
