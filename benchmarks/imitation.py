"""A night through the real planner, scheduler, store and index, in which a build is only a wait.

Run as `python -m benchmarks.imitation RECIPES`. A job's `build.env.SECONDS` is its length.
"""

import hashlib
import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock
from zipfile import ZipFile

from orchestrator.cli.context import Context
from orchestrator.logs import log
from orchestrator.model.attempt import Outcome, Wheel
from orchestrator.model.base import now
from orchestrator.night import routing
from orchestrator.night.run import RunRequest, run_night
from orchestrator.night.shift import Means
from orchestrator.pools.base import Pool
from tests.support.wheels import make_wheel

_PLATFORM_TAGS = {
    "manylinux": "manylinux_2_28",
    "musllinux": "musllinux_1_2",
    "macosx": "macosx_11_0",
}


class WaitingPool(Pool):
    def __init__(self, name, settings, store, expected):
        super().__init__(name, settings, settings.slots)
        self._store = store

    def run(self, assignment, stop):
        started, job = now(), assignment.job
        deadline = time.monotonic() + float(job.settings.build.env.get("SECONDS", 0))
        wheel = self._stage(assignment)
        time.sleep(max(0, deadline - time.monotonic()))
        return Outcome(state="staged", started=started, finished=now(), wheel=wheel)

    def _stage(self, assignment):
        job, target = assignment.job, assignment.job.target
        family = _PLATFORM_TAGS.get(target.platform.family, "win")
        tag = f"{target.python.interpreter}-{target.python.tag}-{family}_{target.platform.arch}"
        with tempfile.TemporaryDirectory() as folder:
            file = make_wheel(Path(folder), name=job.project, version=job.version, tag=tag)
            data, key = file.read_bytes(), assignment.staging + file.name
            with ZipFile(file) as archive:
                metadata = next(
                    archive.read(n) for n in archive.namelist() if n.endswith("METADATA")
                )
        self._store.put(key, data)
        self._store.put(f"{key}.metadata", metadata)
        return Wheel(
            filename=file.name, sha256=hashlib.sha256(data).hexdigest(), size=len(data), key=key
        )


def main() -> None:
    log.level = "error"
    context = Context(Path(sys.argv[1]), None)
    config, start = context.config, time.perf_counter()
    means = Means(store=context.store, site=context.site, pools=context.site.pools)
    request = RunRequest(day=now().date().replace(day=int(sys.argv[2])), force=True)
    with mock.patch.object(routing, "LocalPool", WaitingPool):
        night = run_night(means, config, request).night
    assert night.complete, {record.reason for record in night.records.values()}
    first = min(record.attempts[0].claimed for record in night.records.values())
    last = max(record.made.finished for record in night.records.values())
    result = {
        "jobs": len(night.records),
        "seconds": time.perf_counter() - start,
        "building": (last - first).total_seconds(),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
