"""`nightwheel` with the stand-in runner, whose builds end in rounds that are five minutes apart.

The file that `ROUNDS` names lists the job ids of each round. Nobody waits for those minutes: the
publisher gets a clock that jumps, and the run's periodic work is done in turn, before and after.
After each round a line is printed, and the next begins when one is read.
"""

import json
import os
import sys
import threading
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

from benchmarks import trivial_runner
from orchestrator.runs import stages
from orchestrator.runs.publishing import publisher
from orchestrator.runs.scheduling import scheduler

ROUNDS = json.loads(Path(os.environ["ROUNDS"]).read_text())
gates = {job_id: threading.Event() for job_ids in ROUNDS for job_id in job_ids}
build, periodic, clock = trivial_runner.run_assignment, [], SimpleNamespace(now=0)


def gated_build(store, assignment, pool, **options):
    gates[assignment.job.id].wait()
    return build(store, assignment, pool, **options)


def settle(run):
    """Wait until each job has come as far as its gate and its needs allow."""

    def is_moving(job):
        has_needs = all(gates[need].is_set() for need in job.needs)
        states = ("pending", "running") if gates[job.id].is_set() else ("pending",) * has_needs
        return run.ledger[job.id].state in states

    while any(map(is_moving, run.plan.jobs)):
        time.sleep(0.2)


def lead(run):
    for job_ids in ROUNDS:
        settle(run)
        for jump in (0, 0, 300, 0):
            clock.now += jump
            for work in reversed(periodic):
                work()
        print("round", flush=True)
        sys.stdin.readline()
        for job_id in job_ids:
            gates[job_id].set()


def schedule(run, scope):
    threading.Thread(target=lead, args=(run,), daemon=True).start()
    scheduler.schedule(run, scope)


if __name__ == "__main__":
    trivial_runner.run_assignment, stages.schedule = gated_build, schedule
    stages.Periodic = lambda what, work, every: nullcontext(periodic.append(work))
    scheduler.Periodic = lambda *_, **__: nullcontext()
    publisher.time = SimpleNamespace(monotonic=lambda: clock.now)
    trivial_runner.nightwheel()
