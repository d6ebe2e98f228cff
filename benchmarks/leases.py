"""2,000 running jobs under one coordinator, whose every request to MinIO takes 30 to 100 ms.

A record is written at each renewal, so its age, seen from outside, is how much of its lease has
passed. `python -m benchmarks.leases 300` tries a smaller night.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import date
from pathlib import Path

from botocore.httpsession import URLLib3Session

from benchmarks.fleet import PLATFORMS, PYTHONS, write_recipes
from benchmarks.measure import figure
from benchmarks.trivial_runner import nightwheel
from orchestrator.config.site import Site
from orchestrator.model.base import now
from orchestrator.model.run_id import RunId
from orchestrator.store import layout
from orchestrator.store.location import open_store
from tests.support.servers import aws_environment, public_bucket, running_minio

DAY = date(2026, 3, 1)
LEASE = Site().lease


def far_from_the_store() -> None:
    send = URLLib3Session.send

    def late(session, request):
        time.sleep(random.uniform(0.03, 0.1))
        return send(session, request)

    URLLib3Session.send = late
    nightwheel()


def oldest_record(location: str, jobs: int, run: subprocess.Popen, log: Path) -> float:
    """The greatest age of a record, from the first claim until all have run for two leases."""
    store, oldest, end = open_store(location), 0.0, float("inf")
    while time.monotonic() < end:
        if run.poll() is not None:
            sys.exit(f"the run ended with {run.returncode}:\n{log.read_text()[-5000:]}")
        asked = now()
        written = [entry.modified for entry in store.list(layout.records(RunId(DAY)))]
        oldest = max(oldest, (asked - min(written, default=asked)).total_seconds())
        if len(written) == jobs:
            end = min(end, time.monotonic() + 2 * LEASE)
        time.sleep(3)
    return oldest


def main(wanted: int = 2010) -> None:
    count = wanted // (len(PYTHONS) * len(PLATFORMS))
    jobs = count * len(PYTHONS) * len(PLATFORMS)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        minio = stack.enter_context(running_minio(folder / "minio"))
        os.environ.update(aws_environment(minio))
        # A pool has at most 1,000 slots, so each platform gets its own.
        slots = jobs // len(PLATFORMS)
        site = "".join(
            f'[pools.farm{number}]\nselect = "*-{platform}-*"\nslots = {slots}\n'
            for number, platform in enumerate(PLATFORMS)
        )
        site += '[defaults.build.env]\nSECONDS = "3000"'
        recipes, store = write_recipes(folder / "recipes", count, site), public_bucket(minio)
        flags = ["--date", str(DAY), "--recipes", str(recipes), "--store", store]
        command = [sys.executable, "-m", "benchmarks.leases", "run", *flags]
        log = folder / "run.log"
        run = stack.enter_context(
            subprocess.Popen(command, stderr=stack.enter_context(log.open("w")))
        )
        stack.callback(run.kill)
        oldest = oldest_record(store, jobs, run, log)
    what = f"The most of a lease that passed without renewal, of {jobs} jobs"
    figure(what, oldest / LEASE * 100, "%", at_most=100, detail=f"{oldest:.0f}s of {LEASE:.0f}s")


if __name__ == "__main__":
    far_from_the_store() if sys.argv[1:2] == ["run"] else main(*map(int, sys.argv[1:]))
