"""Nights on Temporal and MinIO in which a worker, the coordinator or the server fails."""

import json
import signal

import psutil
import pytest

from tests.support.cli import wait_until
from tests.support.nights import job, labelled_variants, posix_only
from tests.support.processes import wait_for_end_of

pytestmark = [posix_only, labelled_variants]

QUICK_HEARTBEAT = 'heartbeat = "4s"'


@pytest.fixture
def fleet(fleet_on_s3):
    return fleet_on_s3


def states(output):
    return {
        entry["id"]: (entry["state"], entry["attempts"]) for entry in json.loads(output)["jobs"]
    }


def test_another_worker_finishes_the_job_of_a_killed_one_and_clears_after_it(fleet):
    fleet.pool(QUICK_HEARTBEAT)
    fleet.add("core")
    fleet.hold("core-cpu")
    first, run = fleet.worker(), fleet.start("run", "--json")
    orphan = fleet.pid_of("core-cpu")
    first.kill()
    assert psutil.pid_exists(orphan)
    [left] = (fleet.folder / "work").glob("*/")

    fleet.worker()
    wait_for_end_of(orphan)
    assert not left.exists()
    fleet.release("core-cpu")

    assert states(run.finish()) == {job("core"): ("published", 2)}
    assert len(fleet.published()) == 1
    lost = fleet.record(job("core")).attempts[0].outcome
    assert f"worker {first.process.pid}@" in lost.reason
    assert (lost.diagnosis.kind, lost.diagnosis.transient) == ("runner", True)


def test_a_frozen_worker_stops_its_build_when_it_wakes(fleet):
    fleet.pool(QUICK_HEARTBEAT)
    fleet.add("core")
    fleet.hold("core-cpu")
    frozen, run = fleet.worker(), fleet.start("run", "--json")
    build = fleet.pid_of("core-cpu")
    frozen.signal(signal.SIGSTOP)
    run.wait_for("its heartbeat stopped")
    assert psutil.pid_exists(build)

    frozen.signal(signal.SIGCONT)
    wait_for_end_of(build)
    fleet.release("core-cpu")
    assert states(run.finish()) == {job("core"): ("published", 2)}


def test_the_late_result_of_a_frozen_worker_is_ignored(fleet):
    fleet.pool(QUICK_HEARTBEAT)
    fleet.add("core")
    fleet.hold("core-cpu")
    frozen, run = fleet.worker('env.MARK = "late"'), fleet.start("run", "--json")
    fleet.pid_of("core-cpu")
    frozen.signal(signal.SIGSTOP)
    fleet.release("core-cpu")
    fleet.worker('env.MARK = "on time"')
    assert states(run.finish()) == {job("core"): ("published", 2)}
    accepted = fleet.record(job("core"))

    frozen.signal(signal.SIGCONT)
    late = accepted.attempts[0].staging + "outcome.json"
    wait_until(lambda: fleet.store.stat(late), "the late outcome")
    assert fleet.states("run") == {job("core"): "published"}
    assert fleet.record(job("core")).wheel == accepted.wheel
    assert accepted.wheel.key.startswith(accepted.attempts[1].staging)
    assert len(fleet.published()) == 1


@pytest.mark.parametrize("ending", [signal.SIGTERM, getattr(signal, "SIGKILL", None)])
def test_builds_outlive_their_coordinator_and_the_next_one_repeats_none(fleet, tmp_path, ending):
    fleet.add("core", variants=["cpu", "xpu"])
    fleet.add("top", needs=["core"], variants=["cpu"])
    fleet.hold("core-cpu"), fleet.hold("core-xpu")
    worker, first = fleet.worker(slots=2), fleet.start("run")
    still_building, _ = fleet.pid_of("core-cpu"), fleet.pid_of("core-xpu")
    first.signal(ending)
    first.finish(130 if ending == signal.SIGTERM else -ending)
    fleet.release("core-xpu")
    worker.wait_for("staged")

    (elsewhere := tmp_path / "elsewhere").mkdir()
    second = fleet.start("run", "--recipes", fleet.recipes, "--json", cwd=elsewhere)
    second.wait_for("published")
    assert psutil.pid_exists(still_building)
    fleet.release("core-cpu")

    assert set(states(second.finish()).values()) == {("published", 1)}
    assert sorted(fleet.builds()) == ["core-cpu", "core-xpu", "top-cpu"]


def test_two_runs_at_once_build_each_job_once(fleet):
    fleet.add("core", variants=["cpu", "xpu", "npu"])
    fleet.add("top", needs=["core"], variants=["cpu", "xpu"])
    fleet.hold("core-cpu")
    fleet.worker(slots=3)
    runs = [fleet.start("run", "--json") for _ in range(2)]
    for run in runs:
        run.wait_for("jobs=5")
    fleet.release("core-cpu")

    for run in runs:
        assert set(states(run.finish()).values()) == {("published", 1)}
    assert len(fleet.builds()) == len(fleet.published()) == 5


@pytest.mark.parametrize("watched", [True, False])
def test_cancel_ends_the_remote_build(fleet, watched):
    fleet.add("core")
    fleet.hold("core-cpu")
    fleet.worker()
    run = fleet.start("run", "--json")
    build = fleet.pid_of("core-cpu")
    if not watched:
        run.kill()
    fleet.call("cancel")

    wait_for_end_of(build)
    if watched:
        assert states(run.finish(1)) == {job("core"): ("cancelled", 1)}
    assert fleet.record(job("core")).state == "cancelled"


def test_the_night_finishes_after_a_restart_of_the_server(fleet_with_own_server):
    fleet = fleet_with_own_server
    fleet.add("core", variants=["cpu", "xpu"])
    fleet.add("top", needs=["core"], variants=["cpu"])
    fleet.hold("core-cpu"), fleet.hold("core-xpu")
    worker, run = fleet.worker(slots=2), fleet.start("run", "--json")
    fleet.pid_of("core-cpu"), fleet.pid_of("core-xpu")
    fleet.server.stop()
    fleet.release("core-xpu")
    worker.wait_for("staged")
    fleet.server.start()
    fleet.release("core-cpu")

    assert set(states(run.finish()).values()) == {("published", 1)}
    assert len(fleet.builds()) == 3


def test_a_server_that_stays_away_holds_up_neither_the_run_nor_a_worker(fleet_with_own_server):
    fleet = fleet_with_own_server
    fleet.pool(f'wait = "2s"\n{QUICK_HEARTBEAT}')
    fleet.add("core", variants=["cpu", "xpu"])
    fleet.hold("core-cpu"), fleet.hold("core-xpu")
    worker, run = fleet.worker(slots=2), fleet.start("run")
    _, unfinished = fleet.pid_of("core-cpu"), fleet.pid_of("core-xpu")
    fleet.server.stop()
    fleet.release("core-cpu")
    worker.signal(signal.SIGTERM)

    run.finish(3)
    assert f"cannot use Temporal at {fleet.server.address}" in run.log
    assert fleet.record(job("core")).state == "published"
    assert fleet.record(job("core", "xpu")).open_attempt
    worker.finish()
    wait_for_end_of(unfinished)


def test_without_a_server_local_jobs_are_published_and_the_exit_code_is_3(fleet_without_server):
    fleet = fleet_without_server
    fleet.pool(before='pools.here.select = "*-cpu"')
    fleet.add("core", variants=["cpu", "xpu"])
    done = fleet.call("run", code=3)

    assert "Connection refused" in done.stderr.splitlines()[-1]
    assert fleet.record(job("core")).state == "published"
    remote = fleet.record(job("core", "xpu"))
    assert (remote.state, remote.attempts) == ("unroutable", ())
