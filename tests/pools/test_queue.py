"""What a Temporal pool hands to its queue, in which order, and what that would be billed."""

import time

from orchestrator.pools.temporal.protocol import ROLL_CALL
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
