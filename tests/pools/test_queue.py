"""What a Temporal pool hands to its queue, in which order, and what that would be billed."""

import time
from types import SimpleNamespace

from orchestrator.pools.fleet.order import ROLL_CALL
from orchestrator.pools.fleet.uptake import Uptake
from tests.support.cli import wait_until
from tests.support.nights import job, labelled_variants, posix_only

pytestmark = [posix_only, labelled_variants]


def test_the_longest_chain_goes_first_although_nobody_counted_the_slots(fleet):
    variants = ["cpu", "xpu", "npu", "tpu"]
    fleet.add("alone", variants=variants)
    fleet.add("base")
    fleet.add("middle", needs=["base"])
    fleet.add("top", needs=["middle"])
    for build in ("base-cpu", *(f"alone-{variant}" for variant in variants)):
        fleet.hold(build)
    run = fleet.start("run")
    fleet.worker()
    fleet.pid_of("base-cpu")
    run.wait_for(f"building job={job('alone')}")
    assert (fleet.builds(), run.log.count("building job=")) == (["base-cpu"], 2)

    fleet.release("base-cpu")
    run.wait_for(f"staged job={job('base')}")
    fleet.release("alone-cpu")
    run.wait_for(f"building job={job('middle')}")

    # On a busy machine another may have been handed out before `base` was staged.
    assert job("alone", "tpu") not in run.log.partition(f"building job={job('middle')}")[0]
    for variant in variants[1:]:
        fleet.release(f"alone-{variant}")
    run.finish()


def test_every_slot_is_used_also_of_a_worker_that_comes_later(fleet):
    variants = ["cpu", "xpu", "npu", "tpu", "vpu"]
    fleet.add("core", variants=variants)
    for variant in variants:
        fleet.hold(f"core-{variant}")
    fleet.worker()
    run = fleet.start("run")
    wait_until(lambda: run.log.count("building job=") == 2, "one job to queue")

    fleet.worker(slots=2)
    wait_until(lambda: len(fleet.builds()) == 3, "three builds at once")
    wait_until(lambda: run.log.count("building job=") == 4, "one job to queue again")
    assert job("core", "vpu") not in run.log

    for variant in variants:
        fleet.release(f"core-{variant}")
    run.finish()


def test_room_follows_a_fleet_that_grows_and_shrinks():
    uptake = Uptake()
    with uptake.following("waits", inherited=True):
        assert uptake.room == 2
    with uptake.following("lasts", inherited=False):
        uptake.note_taken("lasts")
        with uptake.following("ends", inherited=False):
            uptake.note_taken("ends")
        assert uptake.room == 3
        uptake.note_full()
        assert uptake.room == 2


def test_a_long_build_keeps_its_room_until_its_dependents_are_ready(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: moment)
    monkeypatch.setattr("orchestrator.pools.fleet.uptake.time", clock)
    uptake, moment = Uptake(), 0
    with uptake.following("long", inherited=False):
        uptake.note_taken("long")
        moment = 600
    assert uptake.room == 1
    moment = 601
    assert uptake.room == 2


def test_brief_jobs_are_handed_out_ahead_until_one_has_to_wait():
    uptake = Uptake()
    for name in map(str, range(100)):
        with uptake.following(name, inherited=False):
            uptake.note_taken(name)
    assert uptake.room == 1 + 1 + 16
    uptake.note_full()
    assert uptake.room == 1


def test_a_build_and_a_waiting_job_are_billed_nothing_between_heartbeats(fleet_with_own_server):
    fleet = fleet_with_own_server
    fleet.add("core", variants=["cpu", "xpu"])
    fleet.hold("core-cpu"), fleet.hold("core-xpu")
    fleet.worker()
    began, run = time.monotonic(), fleet.start("run")
    fleet.pid_of("core-cpu")
    run.wait_for(f"building job={job('core', 'xpu')}")
    # A query of our own shows that queries are counted.
    [workflow, *_] = wait_until(lambda: fleet.server.ask("workflow", "list"), "the list")
    fleet.server.ask(
        "workflow", "query", "-w", workflow["execution"]["workflowId"], "--name", ROLL_CALL
    )
    asked = wait_until(lambda: fleet.server.actions()["grpc_QueryWorkflow"], "the count")
    time.sleep(7)
    billed = fleet.server.actions()
    seconds = time.monotonic() - began

    assert 1 <= billed["grpc_RecordActivityTaskHeartbeat"] <= 1 + seconds * 150 / 3600
    assert billed["grpc_QueryWorkflow"] == asked
