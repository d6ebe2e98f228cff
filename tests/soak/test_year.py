"""Many lives of a site, each from a seed. `make soak` runs a year of nights."""

import os
import random
import sys
from collections import Counter
from contextlib import ExitStack, closing

import pytest

from orchestrator.store.location import open_store
from tests.check.local_index import serving
from tests.compatibility.stored import old_site
from tests.soak.promises import Promises
from tests.soak.public import Public
from tests.soak.site import SECRETS, Site
from tests.soak.year import CHANGES, EFFECTS, STEPS, Year
from tests.support.fleet import Fleet, running_temporal

SEEDS = [int(seed) for seed in os.environ.get("SOAK_SEEDS", "1").split()]
NIGHTS = int(os.environ.get("SOAK_NIGHTS_EACH", "8"))
#: The names of the only steps to take, for a closer look at them.
ONLY = os.environ.get("SOAK_STEPS", "").split()
#: What a seed starts from, by its remainder. A night costs twice as much in a bucket.
STORES = ("format 2", "an empty bucket", "format 1", "an empty folder", "an empty folder")


def shuffled(chance, deck):
    while True:
        yield from chance.sample(deck, len(deck))


def nights(chance):
    yield Year.nothing, Year.first_night
    steps = [step for step in STEPS if step.__name__ in ONLY or not ONLY]
    changes = [*CHANGES, Year.pool_changed, Year.nothing, Year.nothing]
    yield from zip(shuffled(chance, changes), shuffled(chance, steps), strict=False)


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """The upstream's index, and the variables of a machine that has secrets."""
    with serving(tmp_path / "upstream") as index:
        index.as_json = False
        monkeypatch.delenv("NIGHTWHEEL_SANDBOX_OPEN")
        for name, value in {**SECRETS, "PIP_INDEX_URL": f"{index.root}/usual/"}.items():
            monkeypatch.setenv(name, value)
        yield index


@pytest.mark.soak
@pytest.mark.skipif(sys.platform != "linux", reason="it builds manylinux wheels")
@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold_after_every_command(tmp_path, request, monkeypatch, upstream, seed):
    start, location, endpoint = STORES[seed % len(STORES)], str(tmp_path / "old/store"), None
    if start == "an empty bucket":
        location, endpoint = map(request.getfixturevalue, ("s3_location", "minio"))
    elif start.startswith("format"):
        old_site(start[-1], tmp_path / "old")
    store, chance = open_store(location), random.Random(seed)
    with running_temporal(tmp_path / "temporal") as temporal, ExitStack() as stack:
        for name, value in temporal.environment.items():
            monkeypatch.setenv(name, value)
        site = Site(Fleet(tmp_path / "site", store, temporal.environment, stack), upstream)
        promises = Promises(stack.enter_context(closing(Public(store))), site, tmp_path / "seen")
        year = Year(site, chance, endpoint, promises)
        for change, step in nights(chance):
            if year.counts["nights"] >= NIGHTS:
                break
            where = f"night {year.counts['nights'] + 1}: {change.__name__}, {step.__name__}"
            print(f"seed {seed}, {where}", file=sys.stderr)
            try:
                year.live(change, step)
            except Exception as error:
                commands = (" ".join(map(str, command)) for command in year.commands)
                error.add_note("\n  ".join([f"Seed {seed}, {where}, after:", *commands]))
                raise
        site.fleet.call("fsck", "--public-url", store.url)

    names = [f"seeds from {each}" for each in STORES] + [f"step: {s.__name__}" for s in STEPS]
    names += [*EFFECTS, *(f"change: {change.__name__}" for change in CHANGES)]
    counts = Counter(dict.fromkeys(names, 0))
    for part in (year.counts, promises.counts, [f"seeds from {start}"]):
        counts.update(part)
    request.node.user_properties.append(("year", dict(counts)))
