"""A month of nights, with faults, under the eyes of a reader. `make soak` runs all thirty."""

import json
import os
import random
import sys
from contextlib import ExitStack

import psutil
import pytest

from orchestrator.store import layout
from orchestrator.store.location import open_store
from orchestrator.system.interpreters import find_interpreters
from tests.soak.month import Month as M
from tests.soak.reader import Reader
from tests.support.containers import containers
from tests.support.fleet import Fleet, running_temporal
from tests.support.nights import PYTHON
from tests.support.tools import missing

SEED = int(os.environ.get("SOAK_SEED", "1"))

#: Everything happens once in these; they are the short form.
FIRST_NIGHTS = [
    (M.quiet_day, M.overlapping_runs),
    (M.commit_to_app, M.coordinator_killed),
    (M.target_dropped, M.rebuild),
    (M.breaking_commit, M.run_across_midnight),
    (M.fix, M.worker_killed),
    (M.python_added, M.store_faults),
    (M.quiet_day, M.plain_run),
    (M.quiet_day, M.plain_run),
]
NIGHTS = int(os.environ.get("SOAK_NIGHTS", len(FIRST_NIGHTS)))

_ANY_DAY = [M.plain_run, M.overlapping_runs, M.store_faults, M.rebuild, M.respin]
_AFTER_A_COMMIT = [*_ANY_DAY, M.coordinator_killed, M.worker_killed, M.run_across_midnight]


def script(chance):
    yield from FIRST_NIGHTS
    while True:
        change = chance.choice([M.quiet_day, M.commit_to_core, M.commit_to_app, M.breaking_commit])
        if change is M.breaking_commit:
            yield change, chance.choice([M.plain_run, M.overlapping_runs, M.store_faults])
            change = M.fix
        yield change, chance.choice(_ANY_DAY if change is M.quiet_day else _AFTER_A_COMMIT)


def builds_still_running(control):
    found = psutil.process_iter(["environ", "cmdline"])
    return [
        p.info["cmdline"] for p in found if (p.info["environ"] or {}).get("CONTROL") == str(control)
    ]


@pytest.mark.soak
@pytest.mark.skipif(sys.platform != "linux", reason="it builds manylinux wheels")
def test_the_promises_hold_through_a_month_of_faults(tmp_path, minio, s3_location):
    others = [str(python) for python in find_interpreters() if str(python) != PYTHON]
    other_python = others[-1] if others else missing("a second Python is not installed")
    boxes = containers() if len(FIRST_NIGHTS) < NIGHTS else None
    store = open_store(s3_location)
    reader = Reader(store.url, tmp_path / "reader")
    with running_temporal(tmp_path / "temporal") as temporal, ExitStack() as processes:
        processes.callback(reader.stop.set)
        fleet = Fleet(tmp_path / "site", store, temporal.environment, processes)
        month = M(fleet, random.Random(SEED), minio, other_python, boxes)
        for number, (change, run) in zip(range(NIGHTS), script(random.Random(SEED)), strict=False):
            print(f"night {number + 1}: {change.__name__}, {run.__name__}", file=sys.stderr)
            month.night(change, run)
            if not number:
                reader.start()
            assert not reader.broken
            assert not builds_still_running(fleet.control)
        reader.stop.set()
        reader.join()
        reader.read("xpu", "complete", "pip")
        fleet.call("fsck", "--public-url", store.url)

    kept = sum(entry.key.endswith(".whl") for entry in store.list(layout.FILES))
    counts = month.counts + reader.counts
    counts.update(
        {"wheels built": len(month.finished), "wheels pruned": len(month.finished) - kept}
    )
    print(json.dumps(dict(sorted(counts.items())), indent=2), file=sys.stderr)
    assert not reader.broken
    assert [keys for keys in month.finished.values() if len(keys) > 1] == []
    assert counts["wheels pruned"] > 0
    assert not list((fleet.folder / "work").glob("*/"))
    assert not (boxes and boxes.made_from(fleet.folder / "work"))
