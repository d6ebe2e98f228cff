"""Many lives of a site, each from a seed. `make soak` runs a year of nights."""

import json
import os
import random
import sys
from contextlib import ExitStack

import pytest

from orchestrator.store.location import open_store
from tests.soak.promises import Promises
from tests.soak.year import Year as Y
from tests.support.fleet import Fleet, running_temporal

SEEDS = [int(seed) for seed in os.environ.get("SOAK_SEEDS", "1").split()]
NIGHTS = int(os.environ.get("SOAK_NIGHTS_EACH", "8"))
EVENTS = [
    *(Y.quiet_day, Y.busy_day, Y.red_night, Y.respin, Y.yank_and_quiet_days, Y.wrong_date),
    *(Y.damaged_document, Y.backup, Y.restored_backup, Y.outage_as_a_build_ends, Y.killed_run),
    *(Y.renamed_recipe, Y.axis_changed, Y.sdists_changed, Y.commit_run, Y.release),
    Y.cache_changed,
]


def events(chance):
    yield Y.busy_day
    while True:
        yield from chance.sample(EVENTS, len(EVENTS))


@pytest.mark.soak
@pytest.mark.skipif(sys.platform != "linux", reason="it builds manylinux wheels")
@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_after_every_command(tmp_path, minio, s3_location, seed):
    store, chance = open_store(s3_location), random.Random(seed)
    promises = Promises(store, tmp_path / "seen")
    with running_temporal(tmp_path / "temporal") as temporal, ExitStack() as processes:
        fleet = Fleet(tmp_path / "site", store, temporal.environment, processes)
        year = Y(fleet, chance, minio, promises)
        for event in events(chance):
            if year.counts["nights"] >= NIGHTS:
                break
            print(f"seed {seed}, after {year.day}: {event.__name__}", file=sys.stderr)
            year.live(event)
        fleet.call("fsck", "--public-url", store.url)
    print(json.dumps(dict(sorted((year.counts + promises.counts).items()))), file=sys.stderr)
