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
#: By the seed's remainder: the released format of the folder that it starts from, or a new bucket.
FORMATS = (2, None, 1, None)


def shuffled(chance, deck):
    while True:
        yield from chance.sample(deck, len(deck))


def nights(chance):
    yield Year.nothing, Year.first_night
    steps = [step for step in STEPS if step.__name__ in ONLY or not ONLY]
    changes = [*CHANGES, Year.pool_changed, Year.nothing, Year.nothing]
    yield from zip(shuffled(chance, changes), shuffled(chance, steps), strict=False)


def start(number):
    return f"seeds from a store of format {number}" if number else "seeds from an empty bucket"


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
    if number := FORMATS[seed % len(FORMATS)]:
        location, endpoint = str(old_site(number, tmp_path / "old") / "store"), None
    else:
        location, endpoint = map(request.getfixturevalue, ("s3_location", "minio"))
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

    names = [*EFFECTS, *map(start, FORMATS), *(f"step: {step.__name__}" for step in STEPS)]
    counts = Counter(dict.fromkeys([*names, *(f"change: {c.__name__}" for c in CHANGES)], 0))
    for part in (year.counts, promises.counts, [start(number)]):
        counts.update(part)
    request.node.user_properties.append(("year", dict(counts)))
