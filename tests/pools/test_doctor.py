import json

import pytest

from orchestrator import doctor
from orchestrator.store.folder import FolderStore
from tests.report.listener import SECRET
from tests.support.cli import nightwheel
from tests.support.nights import PYTHON, Project, job
from tests.support.roles import runner_credentials


def checks(project, *flags, code=0, **options):
    report = json.loads(project.call("doctor", "--json", *flags, code=code, **options).stdout)
    assert report["ok"] == (code == 0)
    return {check["name"]: (check["state"], check["detail"]) for check in report["checks"]}


def test_a_sound_machine_and_store_pass(tmp_path, store):
    project = Project(tmp_path, store)
    project.add("core")
    found = checks(project)

    for name in ("uv", "interpreters", "work-dir", "disk", "store", "conditional-writes"):
        assert found[name][0] == "ok"
    assert PYTHON in found["interpreters"][1]
    assert found["builder host"] == ("ok", "can build 1 job")


def test_it_works_without_recipes_and_prints_a_line_for_each_check(tmp_path):
    lines = nightwheel("doctor", cwd=tmp_path).stdout.splitlines()
    assert ["ok", "disk", "[local]"] in [line.split()[:3] for line in lines]


@pytest.mark.parametrize(
    ("setting", "state", "said"),
    [
        ('urls = "json://127.0.0.1:9"', "ok", "none was sent"),
        ('urls = "slak://secret"', "failed", "does not understand the URL"),
        ('heartbeat = "$NO_SUCH_HEARTBEAT"', "failed", "NO_SUCH_HEARTBEAT is not set"),
    ],
)
def test_alerts_that_could_never_be_sent_are_found(tmp_path, setting, state, said):
    project = Project(tmp_path)
    project.site(f"alerts.{setting}")
    found, detail = checks(project, code=int(state == "failed"))["alerts"]
    assert (found, said in detail, "secret" in detail) == (state, True, False)


def test_a_test_alert_is_sent_only_when_asked_for(tmp_path, listener):
    project = Project(tmp_path)
    assert "--alert needs `urls`" in project.call("doctor", "--alert", code=2).stderr
    project.site(f'alerts = {{ urls = "{listener.webhook}", heartbeat = "{listener.heartbeat}" }}')
    checks(project)
    assert checks(project, "--alert")["alerts"] == ("ok", "sent a test message to 1 URL")
    assert (listener.titles, listener.beats) == (["Nightwheel: a test"], 0)

    listener.status = 403
    state, detail = checks(project, "--alert", code=1)["alerts"]
    assert (state, "refused the message" in detail, SECRET in detail) == ("failed", True, False)


def test_everything_that_would_stop_a_job_is_named_at_once(tmp_path):
    project = Project(tmp_path)
    project.site('pools.here = {select = "future/*", min-free-disk = "900000TB"}')
    project.add("stray")
    future = 'source.path = "."\nmatrix = {python = "3.98", include = "*"}'
    (project.recipes / "future.toml").write_text(future)
    found = checks(project, code=1)

    assert {name for name, (state, _) in found.items() if state == "failed"} == {
        "disk",
        "routing",
        "builder host",
    }
    assert job("stray") in found["routing"][1]
    assert "Python 3.98 is not installed" in found["builder host"][1]


def test_a_store_that_ignores_conditional_writes_fails(tmp_path):
    class Careless(FolderStore):
        def put(self, key, data, *, expect=None):
            return super().put(key, data)

    _, verdict = doctor.coordinator_store(Careless(tmp_path))
    assert verdict.state == "failed"
    assert "ignores conditional writes" in verdict.detail


def test_a_store_out_of_reach_gives_exit_code_3(tmp_path, s3_location):
    found = checks(Project(tmp_path), "--store", "s3://no-such-bucket", code=3)
    assert found["store"][0] == "unreachable"
    assert found["disk"][0] == "ok"


def test_a_pool_needs_workers_unless_this_machine_is_to_be_one(fleet_on_s3):
    fleet = fleet_on_s3
    assert checks(fleet, code=1)["workers"][0] == "failed"
    as_worker = checks(fleet, "--pool", "farm", env=runner_credentials(fleet.store, hosted=False))
    assert (as_worker["workers"][0], as_worker["store"][0]) == ("warning", "ok")

    worker = fleet.worker()
    assert f"1 worker: {worker.process.pid}@" in checks(fleet)["workers"][1]


def test_an_unknown_namespace_is_named(fleet):
    state, detail = checks(fleet, code=3, env={"TEMPORAL_NAMESPACE": "nowhere"})["temporal"]
    assert state == "unreachable"
    assert "nowhere is not found" in detail


@pytest.mark.parametrize("silent", [False, True])
def test_a_server_that_refuses_or_is_silent_fails_doctor_but_not_status(
    fleet_without_server, silent
):
    fleet = fleet_without_server
    if silent:
        fleet.socket.listen()
    assert checks(fleet, code=3)["temporal"][0] == "unreachable"

    fleet.add("core")
    fleet.call("run", "--plan-only")
    [pool] = json.loads(fleet.call("status", "--json").stdout)["pools"]
    assert (pool["workers"], pool["waiting"]) == (None, [job("core")])
    assert "cannot use Temporal" in pool["error"]
